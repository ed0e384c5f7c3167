"""Finds the key that a launch uses, and the endpoint to which the key is sent."""

import json
import re

from turnout.agents import config_files
from turnout.agents.cli import Account, Call
from turnout.agents.fields import get, items, mapping, text
from turnout.agents.step_family.settings import Brand

# For each vendor that model_lookup knows: the variables for its key and its address.
VENDORS = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "google": ("GOOGLE_GENERATIVE_AI_API_KEY", ""),
}
# The variables from which the CLI takes a vendor's key, where that is not only VENDOR_API_KEY. The first match counts.
_OTHER_KEYS = {
    "anthropic": ["ANTHROPIC_AUTH_TOKEN"],
    "google-vertex.*": ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_VERTEX_API_KEY"],
    "google": ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    "amazon-bedrock": ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"],
    "github-.*": ["GITHUB_TOKEN"],
    "gitlab": ["GITLAB_TOKEN"],
    "alibaba(-cn)?": ["DASHSCOPE_API_KEY"],
    "(zai|zhipuai).*": ["ZHIPU_API_KEY"],
    "moonshotai.*": ["MOONSHOT_API_KEY"],
    "togetherai": ["TOGETHER_API_KEY"],
    "huggingface": ["HF_TOKEN"],
    "vercel": ["AI_GATEWAY_API_KEY"],
    "cloudflare.*": ["CLOUDFLARE_API_TOKEN", "CLOUDFLARE_API_KEY"],
    "databricks": ["DATABRICKS_TOKEN"],
}
_REFERENCE = r"(?:\{env:|\$\{)(\w+)\}"


def keys(brand: Brand, call: Call) -> list[str]:
    """The variables for the keys of the model's vendor, and of any other whose models the user's agents have."""
    settings = brand.settings(call)
    agents = [*mapping(settings, "agent").values(), *mapping(settings, "agents").values()]
    models = [*(call.values("-m", "--model") or [call.model or text(settings, "model")]), text(settings, "small_model")]
    names = [brand.variable("AUTH_CONTENT")]
    for vendor in filter(None, (each.partition("/")[0] for each in [*models, *(text(a, "model") for a in agents)])):
        # A plan or a region, as in minimax-cn, mostly takes the key of its vendor.
        names += [_key_name(vendor), _key_name(vendor.partition("-")[0])]
        names += next((others for pattern, others in _OTHER_KEYS.items() if re.fullmatch(pattern, vendor)), [])
        for provider in (mapping(settings, section, vendor) for section in ("provider", "providers")):
            names += [*map(str, items(provider, "env")), *re.findall(_REFERENCE, json.dumps(provider))]
    # An address or a region may be meant for other programs too.
    return [name for name in dict.fromkeys(names) if not re.search("(URL|HOST|ENDPOINT|REGION|PROFILE)$", name)]


def _key_name(vendor: str) -> str:
    return VENDORS[vendor][0] if vendor in VENDORS else f"{re.sub('[-.]', '_', vendor.upper())}_API_KEY"


def account(brand: Brand, call: Call) -> Account:
    vendor = call.model.partition("/")[0]
    settings = brand.settings(call)
    options = mapping(settings, "provider", vendor, "options") | mapping(settings, "providers", vendor, "settings")
    key_name, url_name = VENDORS.get(vendor, (_key_name(vendor), ""))
    logins = brand.inline(call, "AUTH_CONTENT") or config_files.read(brand.data_folder(call) / "auth.json")
    stored = get(logins, vendor)
    key, endpoint = (
        re.sub(_REFERENCE, lambda name: call.environ.get(name[1], ""), text(options, option))
        for option in ("apiKey", "baseURL")
    )
    has_login = text(stored, "type") == "oauth" and not key
    key = "" if has_login else key or text(stored, "key") or call.environ.get(key_name, "")
    endpoint = endpoint or call.environ.get(url_name, "")
    opaque = "it has a login, not a key" if has_login else "its key is in a file" * ("{file:" in key + endpoint)
    api = vendor if vendor in VENDORS else None
    endpoint = "" if endpoint == "https://api.anthropic.com" else endpoint  # the one address that needs no /v1
    return Account(endpoint, key, call.login("XDG_DATA_HOME", "~/.local/share"), api, [key_name], opaque=opaque)
