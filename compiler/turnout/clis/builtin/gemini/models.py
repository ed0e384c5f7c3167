"""Which model `init` writes for this CLI."""

from turnout.clis.models import Models

MODELS = Models([("gemini-2.5-pro", "advanced")])
