"""Finds the key that a launch of pi uses, and the endpoint to which the key is sent."""

import json
import re

from turnout.agents import config_files
from turnout.agents.builtin.pi import settings
from turnout.agents.cli import Account, Call
from turnout.agents.fields import get, items, text

# The variables for each vendor's key, of which the first that is set counts. Other vendors use <VENDOR>_API_KEY.
_KEY_NAMES = {
    "anthropic": ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_OAUTH_TOKEN", "ANTHROPIC_API_KEY"],
    "amazon-bedrock": ["AWS_BEARER_TOKEN_BEDROCK"],
    "azure": ["AZURE_OPENAI_API_KEY"],
    "cloudflare-ai-gateway": ["CLOUDFLARE_API_KEY"],
    "cloudflare-workers-ai": ["CLOUDFLARE_API_KEY"],
    "github-copilot": ["COPILOT_GITHUB_TOKEN"],
    "google": ["GEMINI_API_KEY"],
    "google-vertex": ["GOOGLE_CLOUD_API_KEY"],
    "huggingface": ["HF_TOKEN"],
    "kimi-coding": ["KIMI_API_KEY"],
    "moonshotai": ["MOONSHOT_API_KEY"],
    "moonshotai-cn": ["MOONSHOT_API_KEY"],
    "opencode-go": ["OPENCODE_API_KEY"],
    "vercel-ai-gateway": ["AI_GATEWAY_API_KEY"],
}
# Maps pi's name for a vendor, or for the protocol of a user's own provider, to model_lookup's name for the API.
_APIS = {
    "anthropic": "anthropic",
    "google": "google",
    "openai": "openai",
    "anthropic-messages": "anthropic",
    "google-generative-ai": "google",
    "openai-completions": "openai_compatible",
    "openai-responses": "openai_compatible",
}


def key_names(vendor: str) -> list[str]:
    return _KEY_NAMES.get(vendor, [f"{vendor.upper().replace('-', '_')}_API_KEY"])


def keys(call: Call) -> list[str]:
    vendor, _ = _vendor_and_model(call)
    folder = settings.agent_folder(call)
    providers, stored = (
        get(config_files.read(folder / "models.json"), "providers"),
        config_files.read(folder / "auth.json"),
    )
    if vendor:
        return [
            *key_names(vendor),
            *config_files.keys_named_in(json.dumps([get(providers, vendor), get(stored, vendor)])),
        ]
    # pi then looks for the model at every vendor for which it has a key.
    usual = [name for each in (*_KEY_NAMES, "openai", "openrouter") for name in key_names(each)]
    return [*usual, *config_files.keys_named_in(json.dumps([providers, stored]))]


def account(call: Call) -> Account:
    vendor, name = _vendor_and_model(call)
    if not vendor:
        return Account(login=settings.login(call), opaque="its model's name does not say the vendor")
    folder, names = settings.agent_folder(call), key_names(vendor)
    provider = get(config_files.read(folder / "models.json"), "providers", vendor)
    model = next((each for each in items(provider, "models") if text(each, "id") == name), None)
    endpoint = text(model, "baseUrl") or text(provider, "baseUrl")
    # Use the protocol only with an endpoint. Otherwise the probe would send the key to the protocol's vendor.
    protocol = (text(model, "api") or text(provider, "api")) if endpoint else ""
    api = _APIS.get(protocol or vendor)
    found = Account(endpoint, "", settings.login(call), api, names, version="/v1" * (api == "anthropic"))
    if key := settings.last_value(call, "--api-key"):
        return found._replace(key=key)
    stored = get(config_files.read(folder / "auth.json"), vendor)
    if text(stored, "type") == "oauth":
        return found._replace(opaque="it has a login, not a key")
    if written := text(stored, "key") or text(provider, "apiKey"):
        opaque = "its key comes from a command" * written.startswith("!")
        return found._replace(key=_expanded(written, call), opaque=opaque)
    variable = next(filter(call.environ.get, names), "")
    opaque = "it has a login, not a key" * variable.endswith("_OAUTH_TOKEN")
    return found._replace(key=call.environ.get(variable, ""), bearer=variable.endswith("_AUTH_TOKEN"), opaque=opaque)


def _vendor_and_model(call: Call) -> tuple[str, str]:
    if vendor := settings.last_value(call, "--provider"):
        return vendor, call.model.removeprefix(f"{vendor}/")
    vendor, slash, name = call.model.partition("/")
    return (vendor, name) if slash else ("", call.model)


def _expanded(value: str, call: Call) -> str:
    """`$NAME` and `${NAME}` are variables, and `$$` and `$!` are escapes."""
    return re.sub(
        r"\$(?:([$!])|\{(\w+)\}|([A-Za-z_]\w*))",
        lambda each: each[1] or call.environ.get(each[2] or each[3], ""),
        value,
    )
