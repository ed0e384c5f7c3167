"""Which model `init` writes for this CLI."""

from turnout.clis.step_family import models
from turnout.clis.step_family.settings import Brand

MODELS = models.of(Brand("opencode", ["opencode.jsonc", "opencode.json"], [".opencode"]))
