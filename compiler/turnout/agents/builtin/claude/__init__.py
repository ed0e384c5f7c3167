"""Claude Code: its command line."""

from turnout.agents import vendors
from turnout.agents.builtin.claude import roles, sessions, settings
from turnout.agents.builtin.claude.models import MODELS
from turnout.agents.builtin.claude.reader import RULES, ClaudeReader
from turnout.agents.cli import Cli, Flag, Rehearsal, Setup


def _setup(url: str, key: str, model: str) -> Setup:
    env = {"ANTHROPIC_API_KEY": key, "ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return Setup({}, env)


CLI = Cli(
    program="claude",
    package="@anthropic-ai/claude-code",
    oldest="2.1.308",
    models=MODELS,
    args=[
        *["-p", "--model", "{model}", "--permission-mode", "acceptEdits"],
        *["--output-format", "stream-json", "--verbose", "--include-partial-messages"],
    ],
    flags=[
        Flag(["--model"]),
        roles.MODE,
        Flag(["--output-format"]),
        Flag(["--include-partial-messages"], False, yields_to="--output-format[ =](?!stream-json)"),
    ],
    asks_for_events="stream-json",
    env={
        "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
        "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
        "CLAUDECODE": None,  # some releases refuse to start inside another session
    },
    aliases=["best", "default", "fable", "haiku", "opus", "opusplan", "sonnet"],
    model_suffix="[1m]",
    account=settings.account,
    keys=settings.keys,
    reader=ClaudeReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("Write", {"file_path": path, "content": content}),
        read=lambda path: ("Read", {"file_path": path}),
        shell=lambda command: ("Bash", {"command": command}),
        leads_away=r"--(settings|mcp-config|plugin-\w+|agents?|remote\S*|cloud|teleport|chrome|ide)\b",
    ),
    roles=roles.TRANSLATION,
    sessions=sessions.SESSIONS,
    rules=RULES,
    session_file=lambda call, session: (sessions.home(call), sessions.PATTERN.format(session)),
    reports_headroom=True,
    vendors=[*vendors.ANTHROPIC, *vendors.ALIBABA, *vendors.AMAZON, *vendors.GOOGLE, *vendors.COMPATIBLE],
)
