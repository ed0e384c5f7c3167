"""What a program can rely on, as lines of text: one for each name, parameter, flag and JSON key."""

import inspect
import json

import turnout
from support.site import EXAMPLE_POLICY, QUOTA
from turnout.cli.main import cli


def python_lines():
    for name in turnout.__all__:
        thing = getattr(turnout, name)
        yield f"python {name}"
        if not inspect.isclass(thing):
            yield from _parameters(name, thing)
            continue
        yield from (f"python {name} is a {base.__name__}" for base in thing.__mro__[1:-1])
        if issubclass(thing, Exception):
            yield f"python {name} exits {thing.exit_code}"
        yield from (f"python {name}.{field}" for field in getattr(thing, "__dataclass_fields__", ()))
        for member, value in vars(thing).items():
            if not member.startswith("_"):
                yield f"python {name}.{member}"
            if (member == "__init__" or not member.startswith("_")) and inspect.isroutine(value):
                yield from _parameters(f"{name}.{member}", getattr(thing, member))


def _parameters(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if each.kind == each.KEYWORD_ONLY else f"position {position}"
        default = "is required" if each.default is each.empty else f"defaults to {each.default!r}"
        if each.name != "self":
            yield f"python {name}({each.name}) at {place} {default}"


def flag_lines():
    groups = [cli.get_command(None, name) for name in cli.list_commands(None)]
    commands = {
        f"{group.name} {name}".strip(): command
        for group in groups
        for name, command in getattr(group, "commands", {"": group}).items()
    }
    for name, command in commands.items():
        for each in command.params:
            kind = "switch" if getattr(each, "is_flag", False) else "value"
            need = "is required" if each.required else "is optional"
            yield from (f"flag {name} {spelling} is a {kind} that {need}" for spelling in each.opts)
            yield from (f"flag {name} {each.opts[0]} takes {choice}" for choice in getattr(each.type, "choices", ()))


def json_lines(site):
    """From a short story in which every command prints its JSON."""
    site.install("claude", "codex", "gemini", "qwen")
    site.install_failing("claude", QUOTA)
    yield from _keys("init", site.json("init"))
    (site.project / "old.yaml").write_text(site.config.read_text())
    site.write_policy(EXAMPLE_POLICY)
    decision = site.router().peek("developer").decision_hash
    for command in (
        "validate",
        "compile",
        "doctor --failover-drill",
        "run developer hello",
        "route developer",
        "classify claude --exit-code 1",
        "hold codex --for 1h --reason incident",
        "hold gemini --for 1h --reason incident",
        "hold qwen --for 1h --reason incident",
        "status",
        "route developer",
        "route developer --config missing.yaml",
        "release codex",
        "diff old.yaml bernstein.yaml",
        "whatif --down claude",
        f"explain {decision}",
        "audit verify",
        "audit head",
        "audit outages",
        "run developer hello --task-id T-1",
        "release gemini",
        "resume T-1 --offline",
        "jobs",
        "show T-1",
    ):
        done = site.run(*command.split(), "--json", code=None)
        name = " ".join(command.split()[: 1 + command.startswith("audit")])
        yield from _keys(f"{name}, exit {done.returncode},", json.loads(done.stdout))
    for record in site.records():
        yield from _keys(f"log {record['event_type']}", record)


def _keys(name, value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _keys(name, item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"json {name} {path}.{key}"
            yield from _keys(name, item, f"{path}.{key}")
