"""Which model `init` writes for this CLI."""

from turnout.clis.step_family import models
from turnout.clis.step_family.settings import Brand

MODELS = models.of(
    Brand("kilo", ["opencode.jsonc", "opencode.json", "kilo.jsonc", "kilo.json"], [".kilo", ".kilocode"]),
    always_lists_its_own=True,
)
