"""How a scripted model drives a CLI of the family."""

import json
from collections.abc import Mapping
from functools import partial

from turnout.agents.cli import Rehearsal, Setup, patch_that_adds
from turnout.agents.step_family.accounts import VENDORS
from turnout.agents.step_family.settings import Brand


def rehearsal(brand: Brand, more_env: Mapping[str, str] = {}) -> Rehearsal:
    return Rehearsal(
        partial(_setup, brand, more_env),
        # Version two has renamed `filePath`, and each version ignores the other's name.
        write=lambda path, content: ("write", {"filePath": path, "path": path, "content": content}),
        read=lambda path: ("read", {"filePath": path, "path": path}),
        shell=lambda command: ("bash", {"command": command, "description": "Run a command"}),
        patch=lambda path, content: ("apply_patch", {"patchText": patch_that_adds(path, content)}),
        renamed={"apply_patch": "patch", "bash": "shell"},
        leads_away=r"--(attach|server|share|agent|command|cloud-fork)\b",
    )


def _setup(brand: Brand, more_env: Mapping[str, str], url: str, key: str, model: str) -> Setup | None:
    vendor, _, name = model.partition("/")
    if vendor not in VENDORS:
        return None
    options = {"baseURL": url + ("/v1beta" if vendor == "google" else "/v1")}
    # Without the network, its catalogue of models is the one that it was built with.
    provider = {vendor: {"options": options, "models": {name: {}}}}
    config = {"autoupdate": False, "share": "disabled", "enabled_providers": [vendor], "provider": provider}
    switches = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    env = {brand.variable(f"DISABLE_{each}"): "1" for each in switches}
    env |= {VENDORS[vendor][0]: key, "npm_config_offline": "true", **more_env}
    return Setup({f".config/{brand.name}/{brand.name}.json": json.dumps(config)}, env)
