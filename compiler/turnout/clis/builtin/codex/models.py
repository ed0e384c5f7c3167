"""Which model `init` writes for this CLI."""

from turnout.clis.models import Models

MODELS = Models([("gpt-5.5", "advanced")])
