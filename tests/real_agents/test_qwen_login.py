"""Qwen Code logs in as the user chose, and its vendor never sees a key that was set for another program."""

import json

import pytest

from support.cli_table import CLIS
from support.mock_provider import Say
from support.real_cli import IsolatedSite

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("place", [".env", "modelProviders"])
def test_its_own_login_wins_over_an_inherited_key(tmp_path, place):
    with IsolatedSite(tmp_path / "isolated") as site:
        provider, file = site.serve("qwen", [Say("Done.")]), site.home / ".qwen/settings.json"
        url = site.env.pop("OPENAI_BASE_URL")
        site.env["OPENAI_API_KEY"] = "the-key-for-codex"
        if place == ".env":
            file.with_name(".env").write_text(f"OPENAI_API_KEY=its-own-key\nOPENAI_BASE_URL={url}\n")
        else:
            entry = {"id": CLIS["qwen"].model, "envKey": "ITS_KEY", "baseUrl": provider.url}
            own = {"modelProviders": {"anthropic": [entry]}, "env": {"ITS_KEY": "its-own-key"}}
            own["security"] = {"auth": {"selectedType": "anthropic"}}
            file.write_text(json.dumps(json.loads(file.read_text()) | own))
        site.write_chain("qwen")
        assert site.job().classes == ["ok"]
    sent = {each.headers.get("x-api-key") or each.headers["authorization"].split()[-1] for each in provider.requests}
    assert sent == {"its-own-key"}
