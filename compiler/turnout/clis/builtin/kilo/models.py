"""Which model `init` writes for this CLI."""

from turnout.clis.models import Models

MODELS = Models([("anthropic/claude-sonnet-4-6", "advanced")])
