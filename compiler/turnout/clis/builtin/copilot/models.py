"""Which model `init` writes for this CLI."""

from turnout.clis.models import Models

MODELS = Models([("claude-sonnet-4.6", "advanced")])
