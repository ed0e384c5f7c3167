"""The `model_lookup` probe: ask the vendor's API about the model, to check key and model without spending tokens."""

import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from turnout.agents import fields
from turnout.agents.adapters import Adapter
from turnout.agents.cli import Account
from turnout.agents.failures import AUTH, FAILURES, TIMEOUT, UNREACHABLE
from turnout.agents.models import leaves_the_choice
from turnout.agents.rules import by_status
from turnout.base import descriptors
from turnout.health.checks import PROBE_FAILED, Finding


class _Api(NamedTuple):
    """How to ask one vendor's API about a model.

    The variables are used only if the adapter is not a built-in CLI, or the policy overrides what its module says.
    """

    root: str | None
    version: str  # added to an address that lacks it
    base_url_env: str
    key_env: tuple[str, ...]
    key_header: str | None = None  # None for a bearer token
    headers: Mapping[str, str] = {}


_APIS = {
    "anthropic": _Api(
        "https://api.anthropic.com/v1",
        "/v1",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        "x-api-key",
        {"anthropic-version": "2023-06-01"},
    ),
    "google": _Api(
        "https://generativelanguage.googleapis.com/v1beta",
        "/v1beta",
        "GOOGLE_GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
        "x-goog-api-key",
    ),
    "openai": _Api("https://api.openai.com/v1", "", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
    # With no default address: another vendor's key must not go to OpenAI.
    "openai_compatible": _Api(None, "", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
}
_LONGEST_BODY = 8 * 1024 * 1024
_NO_SUCH_ROUTE = (400, 404, 405, 501)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects, because urllib would send the key on to the new address."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def look_up(adapter: Adapter, model: str, environ: Mapping[str, str], project: Path, timeout: float) -> Finding:
    account = _account(adapter, model, environ, project)
    if account.opaque:
        return Finding(None, f"model lookup was skipped, as {account.opaque}")
    if (api := _APIS.get(account.api or "")) is None:
        return Finding(PROBE_FAILED, f"model_lookup knows no API for it: set turnout.adapters.{adapter.name}.api")
    root = account.endpoint.rstrip("/") + account.version if account.endpoint else api.root
    if declared := adapter.probe.get("base_url"):
        root = declared.rstrip("/").removesuffix(api.version) + api.version
    if not root or not root.startswith(("https://", "http://")):
        return Finding(PROBE_FAILED, f"model_lookup needs a URL in {api.base_url_env} or probe.base_url")
    if not (key := account.key.strip()):
        return Finding(AUTH, f"model lookup has no key: {' or '.join(account.key_names)} is not set")
    credential = {api.key_header: key} if api.key_header and not account.bearer else {"Authorization": f"Bearer {key}"}
    name = model.removeprefix(f"{adapter.vendor(model)}/").removeprefix("models/")
    name = name.removesuffix(adapter.cli.model_suffix if adapter.cli else "")
    get = partial(_get, headers={**api.headers, **credential}, timeout=timeout)
    is_an_alias = name in adapter.aliases or leaves_the_choice(adapter.cli, model)
    try:
        status, body = get(f"{root}/models") if is_an_alias else _ask(get, root, name)
    except (OSError, http.client.HTTPException, ValueError) as error:
        descriptors.raise_if_out(error)
        reason = getattr(error, "reason", error)
        if isinstance(reason, TimeoutError):
            return Finding(TIMEOUT, f"model lookup timed out after {timeout:g} s")
        return Finding(
            UNREACHABLE, f"model lookup failed: {getattr(reason, 'strerror', None) or type(reason).__name__}"
        )
    if is_an_alias and status in (200, *_NO_SUCH_ROUTE) and b"API_KEY_INVALID" not in body:
        return Finding(None, "model lookup accepted the key; only the CLI can resolve this alias")
    if status == 200:
        return Finding(None, "model lookup passed")
    cause = AUTH if b"API_KEY_INVALID" in body else by_status(status)
    if cause not in FAILURES:
        return Finding(PROBE_FAILED, f"model lookup: (HTTP {status})")
    return Finding(cause, f"model lookup: {FAILURES[cause].summary} (HTTP {status})")


def _account(adapter: Adapter, model: str, environ: Mapping[str, str], project: Path) -> Account:
    account = adapter.account(model, environ, project)
    declared = adapter.api or adapter.vendor(model)
    # If the policy names both the address and the key, or another API, it overrides what the CLI's module says.
    is_spelt_out = declared in _APIS and adapter.key_env and "base_url" in adapter.probe
    if adapter.cli and not is_spelt_out and (adapter.api is None or adapter.api == account.api or account.opaque):
        return account
    if (api := _APIS.get(declared or "")) is None:
        return Account()
    names = adapter.key_env or api.key_env
    key = next(filter(None, map(environ.get, names)), "")
    endpoint = account.endpoint if adapter.cli else environ.get(api.base_url_env, "")
    return Account(endpoint.rstrip("/").removesuffix(api.version), key, "", declared, names, version=api.version)


def _ask(get: Callable[[str], tuple[int, bytes]], root: str, name: str) -> tuple[int, bytes]:
    """Ask for the one model. If the server seems to have no such route, look in its list of models instead.

    An error that names the model, and does not just echo the path, shows that the route exists.
    """
    path = f"/models/{quote(name, safe='')}"
    status, body = get(root + path)
    names_the_model = name.encode() in body and path.encode() not in body and f"/models/{name}".encode() not in body
    if status not in _NO_SUCH_ROUTE or names_the_model or b"API_KEY_INVALID" in body:
        return status, body
    list_status, listing = get(f"{root}/models")
    if list_status != 200:
        return (status, body) if list_status in _NO_SUCH_ROUTE else (list_status, listing)
    return (200 if _may_hold(listing, name) else 404), b""


def _may_hold(listing: bytes, name: str) -> bool:
    document = json.loads(listing)
    models = (
        document if isinstance(document, list) else fields.items(document, "data") + fields.items(document, "models")
    )
    names = {fields.text(each, key).removeprefix("models/") for each in models for key in ("id", "name")}
    has_more = fields.get(document, "has_more") or fields.get(document, "nextPageToken")
    return bool(has_more or {name, f"{name}:latest"} & names)


def _get(url: str, headers: dict[str, str], timeout: float) -> tuple[int, bytes]:
    request = urllib.request.Request(url, headers={**headers, "User-Agent": "turnout"})
    try:
        with urllib.request.build_opener(_NoRedirects).open(request, timeout=timeout) as response:
            return response.status, response.read(_LONGEST_BODY)
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read(65536)
