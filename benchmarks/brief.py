"""The size of a brief, against the transcript that it stands for: `make bench-brief`.

The real Claude Code works on a copy of Turnout's source until it meets a quota. The brief is what the next agent gets
beyond the prompt. The transcript is what the CLI's last request to its provider holds beyond its first.
"""

import json
import shutil
import tempfile
from pathlib import Path

from support.cli_table import CLIS
from support.mock_provider import Fail
from support.real_cli import PROMPT, SPARE, IsolatedSite
from support.site import REPOSITORY

CLI = CLIS["claude"]
TOOL_CALLS = (6, 30, 150)


def work_on(file):
    """Three tool calls: read a module, search it, and write a note."""
    return [
        CLI.read(str(file)),
        CLI.shell(f"grep -n return {file.name}"),
        CLI.write(str(file.with_suffix(".md")), f"Notes on {file.name}.\n" * 10),
    ]


def sizes(calls):
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as scratch, IsolatedSite(Path(scratch)) as site:
        modules = [path for path in sorted(REPOSITORY.glob("compiler/turnout/*/*.py")) if path.name != "__init__.py"]
        files = [Path(shutil.copy(each, site.project / f"{each.parent.name}_{each.name}")) for each in modules]
        script = [call for file in files[: calls // 3] for call in work_on(file)]
        provider = site.serve(CLI.name, [*script, Fail("quota")], allow_commands=True)
        site.write_chain(CLI.name, SPARE)
        assert site.job().classes == ["quota_exhausted", "ok"]
        brief = site.prompt_of(SPARE).removeprefix(PROMPT)
    requests = [each for each in provider.requests if each.step]
    assert len(requests) > len(script) == calls
    first, last = (len(json.dumps(each.body, ensure_ascii=False).encode()) for each in (requests[0], requests[-1]))
    return last - first, len(brief.encode()), brief.count("\nIt ran: grep")


def main():
    print("| Tool calls | Transcript | Brief | Share | Commands that it lists |\n|---|---|---|---|---|")
    for calls in TOOL_CALLS:
        transcript, brief, commands = sizes(calls)
        print(
            f"| {calls} | {transcript / 1024:.0f} KiB | {brief / 1024:.1f} KiB | {brief / transcript:.0%} "
            f"| {commands} of {calls // 3} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
