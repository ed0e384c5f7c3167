"""Which model `init` writes for this CLI."""

from turnout.clis.models import Models

MODELS = Models([("opus", "expert"), ("sonnet", "advanced")])
