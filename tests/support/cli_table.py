"""What the tests know of each real CLI, beyond what its own package tells a rehearsal.

Retries stay at each CLI's defaults.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

from support.mock_provider import Call
from support.site import REPOSITORY
from turnout.agents import config_files, registry
from turnout.agents.cli import Setup

KEY = "fake-key-for-a-local-test"
CODEX_DEFAULT = "gpt-6.3-astra"  # the first in the pinned release's catalogue. It calls its tools from code


@dataclass(frozen=True)
class Cli:
    name: str
    model: str
    # How a person runs it headless, with the prompt on stdin and the answer on stdout.
    bare: str
    # Settings that give it a to-do list and, if asked, allow every command as a user's own might.
    extras: Callable[[bool], Setup]
    # The first item of a to-do list is in progress.
    todo: Callable[[list[str]], Call]
    # Prints the lines that hold a text, from all files in the job's folder.
    search: Callable[[str], Call]
    # Takes a skill's name. None if the model reads the skill's file.
    own_skill: Callable[[str], Call] | None = None
    # Takes the subagent's prompt. None if it has no subagents under `read` and `edit`.
    subagent: Callable[[str], Call] | None = None

    @property
    def _rehearsal(self):
        return registry.find(self.name).rehearsal

    def setup(self, url, allow_commands):
        base, extras = self._rehearsal.setup(url, KEY, self.model), self.extras(allow_commands)
        added = {name: _joined(name, base.files.get(name, ""), more) for name, more in extras.files.items()}
        return Setup({**base.files, **added}, {**base.env, **extras.env})

    def write(self, path, content):
        return Call(*self._rehearsal.write(path, content))

    def read(self, path):
        return Call(*self._rehearsal.read(path))

    def shell(self, command):
        return Call(*self._rehearsal.shell(command))

    def mcp(self, server, tool, text):
        return Call(*self._rehearsal.mcp(server, tool, {"text": text}))

    def skill(self, name, file):
        """With its own tool if it finds the skill by itself, and else by reading the file."""
        is_its_own = any(f"/{each}/" in str(file) for each in registry.find(self.name).roles.skill_folders)
        return self.own_skill(name) if is_its_own and self.own_skill else self.read(str(file))


def from_code(call):
    """The same call of Codex's, made by a script."""
    return Call(*registry.find("codex").rehearsal.from_code((call.tool, call.input)))


def _joined(name, base, more):
    if name.endswith(".toml"):
        return base + more
    return json.dumps(config_files.merged([json.loads(base or "{}"), json.loads(more)]))


def _claude(allow_commands):
    settings = {"permissions": {"allow": ["Bash", "Monitor"]}} if allow_commands else {}
    env = {"CLAUDE_CODE_ENABLE_TODO_TOOLS": "1", "CLAUDE_CODE_ENABLE_TASKS": "0"}
    return Setup({".claude/settings.json": json.dumps(settings)}, env)


def _codex(_allow_commands):
    return Setup({".codex/config.toml": "tools.update_plan.enabled = true\n"}, {})


def _gemini(allow_commands):
    settings = {"tools": {"allowed": ["write_todos"] + ["run_shell_command"] * allow_commands}}
    return Setup({".gemini/settings.json": json.dumps(settings)}, {})


def _qwen(allow_commands):
    settings = {"tools": {"todoWrite": {"enabled": True}}}
    settings["permissions"] = {"allow": ["run_shell_command"]} if allow_commands else {}
    return Setup({".qwen/settings.json": json.dumps(settings)}, {})


def _opencode(_allow_commands):
    return Setup({}, {})


def _copilot(allow_commands):
    # It would unpack itself into every scratch home, which takes seconds.
    env = {"COPILOT_PKG_CACHE_HOME": str(REPOSITORY / ".pytest_cache/copilot")}
    return Setup({}, env | {"COPILOT_ALLOW_ALL": "1" if allow_commands else "0"})


def _todos_in_sql(texts):
    rows = (f"('{each['id']}', '{each['title']}', '{each['status']}')" for each in _numbered(_items(texts, "title")))
    return Call(
        "sql", {"description": "Plan", "query": f"INSERT INTO todos (id, title, status) VALUES {', '.join(rows)}"}
    )


def _kilo(allow_commands):
    settings = {"plugin": [(REPOSITORY / "tests/support/kilo_quick_start.js").as_uri()]}
    settings["permission"] = {"bash": "allow"} if allow_commands else {}
    return Setup({".config/kilo/kilo.json": json.dumps(settings)}, {})


def _pi(allow_commands):
    """Its to-do list is an extension, which is slow to load. The tests that plan also allow commands."""
    todo = REPOSITORY / ".tools/agents/node_modules/@earendil-works/pi-coding-agent/examples/extensions/todo.ts"
    settings = {"extensions": [str(todo)] * allow_commands, "compaction": {"keepRecentTokens": 100}}
    return Setup({".pi/agent/settings.json": json.dumps(settings)}, {})


def _opencodes_subagent(prompt):
    """Version two has another name for the tool, and for its input."""
    given = {"description": "Help", "prompt": prompt, "subagent_type": "general", "agent": "general"}
    return Call("task", given, alternative=Call("subagent", given))


def _items(texts, label, **extra):
    return [{label: text, "status": "pending" if n else "in_progress", **extra} for n, text in enumerate(texts)]


def _numbered(items):
    return [{"id": str(n), **item} for n, item in enumerate(items, 1)]


CLIS = {
    "claude": Cli(
        name="claude",
        model="sonnet",
        bare="claude -p --model {model} --permission-mode acceptEdits",
        extras=_claude,
        todo=lambda texts: Call("TodoWrite", {"todos": _items(texts, "content", activeForm="Working")}),
        search=lambda text: Call(
            "Grep",
            {"pattern": text, "output_mode": "content"},
            alternative=Call("Bash", {"command": f"grep -r {text} ."}),
        ),
        own_skill=lambda name: Call("Skill", {"skill": name}),
        subagent=lambda prompt: Call("Agent", {"description": "Help", "prompt": prompt, "run_in_background": False}),
    ),
    "codex": Cli(
        name="codex",
        model="gpt-5.5",
        bare="codex exec -m {model} --sandbox workspace-write --skip-git-repo-check",
        extras=_codex,
        todo=lambda texts: Call("update_plan", {"plan": _items(texts, "step")}),
        search=lambda text: Call("exec_command", {"cmd": f"rg {text} ."}),
        subagent=lambda prompt: Call("multi_agent_v1.spawn_agent", {"message": prompt}),
    ),
    "gemini": Cli(
        name="gemini",
        model="gemini-2.5-pro",
        bare="gemini -m {model} --approval-mode auto_edit --skip-trust",
        extras=_gemini,
        todo=lambda texts: Call("write_todos", {"todos": _items(texts, "description")}),
        search=lambda text: Call("grep_search", {"pattern": text}),
        own_skill=lambda name: Call("activate_skill", {"name": name}),
        subagent=lambda prompt: Call("invoke_agent", {"agent_name": "generalist", "prompt": prompt}),
    ),
    "qwen": Cli(
        name="qwen",
        model="qwen3-coder-plus",
        bare="qwen --auth-type openai -m {model} --approval-mode auto-edit",
        extras=_qwen,
        todo=lambda texts: Call("todo_write", {"todos": _numbered(_items(texts, "content"))}),
        search=lambda text: Call("grep_search", {"pattern": text}),
        own_skill=lambda name: Call("skill", {"skill": name}),
        subagent=lambda prompt: Call("agent", {"description": "Help", "prompt": prompt, "run_in_background": False}),
    ),
    "opencode": Cli(
        name="opencode",
        model="anthropic/claude-sonnet-4-6",
        bare="opencode run -m {model} --title job",
        extras=_opencode,
        todo=lambda texts: Call("todowrite", {"todos": _items(texts, "content", priority="high")}),
        search=lambda text: Call("grep", {"pattern": text}),
        own_skill=lambda name: Call("skill", {"name": name, "id": name}),
        subagent=_opencodes_subagent,
    ),
    "copilot": Cli(
        name="copilot",
        model="claude-sonnet-4.6",
        bare="copilot --model {model} --allow-tool=write --no-auto-update --silent",
        extras=_copilot,
        todo=_todos_in_sql,
        search=lambda text: Call("grep", {"pattern": text, "output_mode": "content"}),
        own_skill=lambda name: Call("skill", {"skill": name}),
        subagent=lambda prompt: Call(
            "task", {"agent_type": "general-purpose", "name": "helper", "description": "Help", "prompt": prompt}
        ),
    ),
    "kilo": Cli(
        name="kilo",
        model="anthropic/claude-sonnet-4-6",
        bare="kilo run -m {model} --title job",
        extras=_kilo,
        todo=lambda texts: Call("todowrite", {"todos": _items(texts, "content", priority="high")}),
        search=lambda text: Call("grep", {"pattern": text}),
        own_skill=lambda name: Call("skill", {"name": name, "id": name}),
        subagent=_opencodes_subagent,
    ),
    "pi": Cli(
        name="pi",
        model="anthropic/claude-sonnet-4-6",
        bare="pi -p --model {model}",
        extras=_pi,
        todo=lambda texts: Call("todo", {"action": "add", "text": "; ".join(texts)}),  # one item for each call
        search=lambda text: Call("grep", {"pattern": text}),
    ),
}
