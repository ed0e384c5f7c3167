"""Which model `init` writes for Gemini CLI. Its list of models is built in and says nothing of retirement."""

import re
from collections.abc import Mapping

from turnout.agents import config_files
from turnout.agents.cli import Call
from turnout.agents.fields import Document, text
from turnout.agents.models import NO_LOGIN, Inquiry, Models, Offer, Unusable

_GOOGLE_LOGIN = "oauth-personal"
_NOT_SERVED = (
    "it has only a personal Google login, and Gemini CLI no longer serves free, Pro or Ultra logins. "
    "Choose an API key or Vertex AI with its /auth, or set GOOGLE_CLOUD_PROJECT for a Workspace account"
)


def _configured(call: Call) -> str:
    chosen = _settings(call)
    model = _variables(call).get("GEMINI_MODEL") or text(chosen, "model", "name") or text(chosen, "model")
    return re.sub(r"^auto-gemini-.*", "auto", model)  # older spellings of the alias, each tied to one generation


def _offer(inquiry: Inquiry) -> Offer:
    call, variables = inquiry.call, _variables(inquiry.call)
    chosen = _settings(call)
    kind = text(chosen, "security", "auth", "selectedType") or text(chosen, "selectedAuthType")
    has_other_means = any(map(variables.get, ["GEMINI_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GEMINI_BASE_URL"]))
    has_logged_in = (call.place("GEMINI_CLI_HOME", "~") / ".gemini/oauth_creds.json").is_file()
    if not kind and (variables.get("GOOGLE_GENAI_USE_GCA") == "true" or (has_logged_in and not has_other_means)):
        kind = _GOOGLE_LOGIN
    if kind == _GOOGLE_LOGIN and not any(map(variables.get, ["GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID"])):
        raise Unusable(_NOT_SERVED)
    return Offer(doubt="" if kind or has_other_means else NO_LOGIN)


def _settings(call: Call) -> Document:
    folders = (call.place("GEMINI_CLI_HOME", "~"), call.folder)
    files = [each / ".gemini/settings.json" for each in folders]
    system = call.place("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "/etc/gemini-cli/settings.json")
    return config_files.merged(map(config_files.read, [*files, system]))


def _variables(call: Call) -> Mapping[str, str]:
    home = call.place("GEMINI_CLI_HOME", "~")
    files = [*config_files.upwards(call.folder, ".gemini/.env", ".env"), home / ".gemini/.env", home / ".env"]
    return {**config_files.first_dotenv(files), **call.environ}


MODELS = Models(_configured, _offer, aliases=["pro"], maker="gemini")
