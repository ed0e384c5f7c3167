"""Which login a launch of Qwen Code uses.

Qwen Code reads other vendors' variables, such as OPENAI_API_KEY, whatever its endpoint is, and prefers them to its own
settings. They are often set for another program, so Turnout decides whether they are meant for Qwen Code.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from turnout.agents import config_files
from turnout.agents.builtin.qwen import settings
from turnout.agents.cli import Account, Call, Draft
from turnout.agents.fields import Document, items, mapping, text

_KIND, _OPENAI, _OAUTH = "--auth-type", "openai", "qwen-oauth"
_PREFIXES = {"anthropic": "ANTHROPIC", "gemini": "GEMINI", "vertex-ai": "GOOGLE"}
# If no kind of login is chosen, Qwen Code takes the first of these whose variables are all set.
_INFERRED = {
    "gemini": ["GEMINI_API_KEY", "GEMINI_MODEL"],
    "vertex-ai": ["GOOGLE_MODEL"],
    "anthropic": ["ANTHROPIC_API_KEY", "ANTHROPIC_MODEL", "ANTHROPIC_BASE_URL"],
}


class _Login(NamedTuple):
    kind: str  # empty if Qwen Code has no login
    key: str = ""
    endpoint: str = ""
    variable: str = ""  # the one from which the key may be inherited
    foreign: Sequence[str] = ()  # the inherited variables that Qwen Code would use, though they are not meant for it


def choose(draft: Draft) -> None:
    """Makes the launch use the login that is meant for it."""
    with suppress(config_files.Unreadable):  # Qwen Code reports that itself
        login = _login(draft.call)
        kept = {name: value for name, value in draft.call.environ.items() if name not in login.foreign}
        draft.call = draft.call._replace(environ=kept)
        if login.kind and not draft.call.values(_KIND):
            draft.add(_KIND, login.kind)


def account(call: Call) -> Account:
    login = _login(call)
    opaque = "" if login.kind.startswith(_OPENAI) else f"it logs in by {login.kind or 'no means that Turnout knows'}"
    folder = call.login("QWEN_HOME", "~/.qwen")
    names = [login.variable] if login.variable else []
    return Account(login.endpoint, login.key, folder, "openai_compatible", names, opaque=opaque)


def keys(call: Call) -> list[str]:
    """The variable from which it inherits its key, if any."""
    return [each for each in [_login(call).variable] if each and each not in call.declared]


def _login(call: Call) -> _Login:
    chosen = config_files.merged(settings.layers(call))
    own, shared = _variables_in_files(call, chosen)
    kind = _kind(call, chosen, own, {**shared, **call.environ})
    if kind in ("", _OAUTH):
        return _Login(kind)
    key_name, url_name = (f"{_PREFIXES.get(kind, 'OPENAI')}_{each}" for each in ("API_KEY", "BASE_URL"))
    auth, model = mapping(chosen, "security", "auth"), _entries(call, chosen).get(kind)
    variable = text(model, "envKey") or key_name
    own_key = own.get(key_name) or text(auth, "apiKey") or call.values("--openai-api-key")
    own_endpoint = text(model, "baseUrl") or own.get(url_name) or text(auth, "baseUrl")
    # A key with no endpoint gives way to a pair in a `.env`, and to providers that only lack this model.
    has_providers = kind.startswith(_OPENAI) and mapping(chosen, "modelProviders") and not (model or own_endpoint)
    has_a_better_one = shared.get(key_name) if shared.get(url_name) else has_providers
    foreign = []
    if key_name not in call.declared and (
        variable != key_name or own_key or (has_a_better_one and not call.environ.get(url_name))
    ):
        # The inherited endpoint goes with the inherited key.
        names = [key_name, url_name] if own_endpoint or call.environ.get(key_name) else [key_name]
        foreign = [name for name in names if name not in call.declared]
    environ = {
        **own,
        **shared,
        **{name: value for name, value in call.environ.items() if value and name not in foreign},
    }
    # Qwen Code's settings for one model outrank its flags and the environment.
    found = [text(environ, text(model, "envKey")), *call.values("--openai-api-key"), text(environ, key_name)]
    urls = [text(model, "baseUrl"), *call.values("--openai-base-url"), text(environ, url_name)]
    key, endpoint = next(filter(None, found), text(auth, "apiKey")), next(filter(None, urls), text(auth, "baseUrl"))
    return _Login(kind, key, endpoint, "" if variable in foreign else variable, foreign)


def _kind(call: Call, chosen: Document, own: Document, environ: Document) -> str:
    if given := call.values(_KIND):
        return given[-1]
    if "OPENAI_API_KEY" in call.declared and "OPENAI_BASE_URL" in call.declared:
        return _OPENAI
    auth, environ = mapping(chosen, "security", "auth"), {**own, **environ}
    if kind := text(auth, "selectedType") or next(iter(_entries(call, chosen)), ""):
        return kind
    if environ.get("QWEN_OAUTH"):
        return _OAUTH
    # With no endpoint, Qwen Code sends the key to its own vendor. So a key alone counts only if it was given to it.
    has_a_key = "OPENAI_API_KEY" in (*own, *call.declared) or text(auth, "apiKey") or call.values("--openai-api-key")
    if has_a_key or environ.get("OPENAI_BASE_URL") or text(auth, "baseUrl") or call.values("--openai-base-url"):
        return _OPENAI
    return next((kind for kind, names in _INFERRED.items() if all(map(environ.get, names))), "")


def _entries(call: Call, chosen: Document) -> Document:
    """The model's entry in `modelProviders`, for each kind of login that has one."""
    found: Document = {}
    for provider in mapping(chosen, "modelProviders"):
        for entry in items(chosen, "modelProviders", provider):
            if text(entry, "id") == call.model:
                found.setdefault(text(chosen, "providerProtocol", provider) or provider, entry)
    return found


def _variables_in_files(call: Call, chosen: Document) -> tuple[Document, Document]:
    """Those in Qwen Code's own files, and those in a `.env` that other programs read too."""
    nearest = config_files.upwards(call.folder, ".qwen/.env", ".env")
    in_the_project = [each for each in nearest if not call.place("", "~").is_relative_to(each.parent)]
    files = [*[each for each in in_the_project if each.is_file()][:1], settings.home(call) / ".env"]
    own: Document = {}
    shared: Document = {}
    for file in (*files, call.place("", "~/.qwen/.env"), call.place("", "~/.env")):
        is_own = file.parent.name == ".qwen" or file.parent == settings.home(call)
        for name, value in config_files.read(file, config_files.dotenv).items():
            if is_own:
                own.setdefault(name, value)
            elif name not in own:
                shared.setdefault(name, value)
    return {**mapping(chosen, "env"), **own}, shared
