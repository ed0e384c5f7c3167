"""Which model `init` writes for Copilot. Its help lists models that are retired, so it is not asked."""

from turnout.agents import config_files
from turnout.agents.cli import Call
from turnout.agents.fields import text
from turnout.agents.models import Inquiry, Models, Offer, Unusable
from turnout.base.checkouts import up_to_the_top

_AUTO = "auto"


def _configured(call: Call) -> str:
    home, project = call.place("COPILOT_HOME", "~/.copilot"), up_to_the_top(call.folder)[-1] / ".github/copilot"
    files = [home / "config.json", home / "settings.json", project / "settings.json", project / "settings.local.json"]
    variables = ["COPILOT_MODEL", "COPILOT_PROVIDER_MODEL_ID"] if _has_own_provider(call) else ["COPILOT_MODEL"]
    given = next(filter(None, map(call.environ.get, variables)), "")
    return given or text(config_files.merged(map(config_files.read, files)), "model")


def _offer(inquiry: Inquiry) -> Offer:
    if _has_own_provider(inquiry.call) and inquiry.call.model in ("", _AUTO):
        raise Unusable("it has a provider of your own, but no model. Set COPILOT_MODEL")
    return Offer()


def _has_own_provider(call: Call) -> bool:
    return bool(call.environ.get("COPILOT_PROVIDER_BASE_URL"))


MODELS = Models(_configured, _offer, aliases=[_AUTO])
