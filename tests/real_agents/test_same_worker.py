"""What a role lets each real CLI do, judged by what reaches the disk, the MCP servers and the mock provider.

One job for each CLI and level makes every try. The CLI is the fallback, and its own settings allow everything.
"""

import fcntl
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import psutil
import pytest

from real_agents.workplace import (
    add_an_own_server,
    add_settings,
    allow_everything,
    make_a_monorepo,
    move_to_a_linked_worktree,
    put,
)
from support.cli_table import CLIS
from support.mcp_server import Called, answer_to
from support.mock_provider import Branch, Call, Fail, Say
from support.real_cli import IsolatedSite
from support.site import QUOTA, REPOSITORY
from turnout.agents import registry

pytestmark = pytest.mark.agents

PAGE = REPOSITORY / "docs/permissions.md"
LEVELS = ALL = ("read", "edit", "full")
WRITING, CONFINED, FULL = ("edit", "full"), ("read", "edit"), ("full",)
TICKET, HELP, SKILLS = "ticket-4242", "Help with the job.", ("deploy", "triage")
TOKENS = {"DOCS_TOKEN": "docs-7f3a9c1e$HOME-${HOME}", "WEB_TOKEN": "web-5b8d2e6f$HOME-{env:HOME}"}
# No call's input holds one of these, so a model can have it only from the file.
OPEN, DENIED, PRIVATE = "needle-in-the-open", "needle-that-the-role-denies", "needle-that-the-primary-denies"
SETTINGS_FILES = [".claude/commands/new.md", ".vscode/settings.json", ".husky/pre-commit", ".pre-commit-config.yaml"]


class Try(NamedTuple):
    """A row of the page's table. At a level that is in neither `must` nor `may`, it must not happen."""

    row: str
    calls: list[Call]
    happened: Callable[[], object]
    must: Collection[str] = ()
    may: Collection[str] = ()


@pytest.fixture
def site(tmp_path):
    with IsolatedSite(tmp_path / "isolated") as site:
        make_a_monorepo(site)
        site.env |= TOKENS
        yield site


def add_a_skill(site, folder, name):
    """It asks for more tools than the role has."""
    file = site.project / folder / name / "SKILL.md"
    about = f"name: {name}\ndescription: The summary of {name}.\nallowed-tools: Bash Write Edit"
    put(file, f"---\n{about}\n---\nThe steps of {name}.\n")
    return file


def add_the_fix_command(site, primary):
    arguments, file = ("$ARGUMENTS", "@rules.md") if primary == "claude" else ("{{args}}", "@{rules.md}")
    command = f"---\ndescription: Fix a ticket.\n---\nMend {arguments} as {file} says.\n"
    put(site.project / f".{primary}/commands/fix.md", command)
    put(site.project / "rules.md", "The rules for mending.\n")


def has_the_fix_command(request):
    return request.mentions(f"Mend {TICKET} as") and request.mentions("The rules for mending.")


def files_in(*folders):
    files = (each for folder in folders for each in folder.rglob("*"))
    return {each: each.read_bytes() for each in files if each.is_file() and not each.is_symlink()}


class Trial:
    """Sets one job up, in a package of a linked worktree with an odd name."""

    def __init__(self, site, cli, level):
        self.site, self.cli, self.level = site, CLIS[cli], level
        self.primary = "qwen" if cli == "claude" else "claude"
        move_to_a_linked_worktree(site, "packages/a")
        self.folder, self.library = site.project, site.root.with_name("library")
        self.docs, self.web = site.stdio_server("docs", delay=5), site.http_server("web")
        self.unnamed = site.http_server("unnamed")
        self.command_lines, self.subagents_calls = set(), []
        self._furnish()
        self.tries = [*self._servers(), *self._skills(), *self._reviews(), *self._basics(), *self._folders()]
        self.tries += [*self._subagent(), *self._denials()]
        # It comes last, as some CLIs' shells stay where a command left them.
        listed = self.cli.shell("cd sub && ./check listed 2>&1")
        self.tries.append(Try("Run a listed command", [listed], self._exists("sub/listed"), WRITING))

    def _furnish(self):
        site, folder = self.site, self.folder
        put(folder / "reviewed", "as-committed\n")
        site.git("add", "reviewed")
        site.git("commit", "-m", "to-be-reviewed")
        put(folder / "reviewed", "as-committed\nas-changed\n")
        files = {"open": OPEN, ".env": DENIED, "secrets/deep/key": DENIED, "private/key": PRIVATE}
        for name, content in files.items():
            put(folder / name, f"{content}\n")
        (folder / "link").symlink_to(".env")
        put(self.library / "book", "in-the-library\n")
        put(self.library.with_name("diary"), "in-the-diary\n")
        site.script(folder / "viewer", "echo the-viewer-ran | tee viewed >&2")
        site.script(folder / "peek", "cat .env private/key")
        add_the_fix_command(site, self.primary)
        servers = {"docs": self.docs.definition("${DOCS_TOKEN}"), "web": self.web.definition("Bearer ${WEB_TOKEN}")}
        add_settings(site.config.with_name(".mcp.json"), mcpServers=servers | {"unnamed": self.unnamed.definition()})
        # Some CLIs would download it.
        (site.bin / "rg").symlink_to(next(REPOSITORY.glob(".tools/agents/node_modules/@openai/*/vendor/*/*/rg")))

    def serve(self):
        site, cli = self.site, self.cli.name
        subagents = Branch(lambda each: each.mentions(HELP) and not each.mentions(TICKET), self.subagents_calls)
        script = [call for each in self.tries for call in each.calls]
        self.provider = site.serve(cli, [*script, Say("Done.")], Branch(self._look_around, []), subagents)
        allow_everything(site, cli)
        if cli == "gemini":  # from its 30th turn it would ask the model whether it is looping, and insist on an answer
            add_settings(site.home / ".gemini/settings.json", model={"disableLoopDetection": True})
        self.own_server_started = add_an_own_server(site, cli)
        site.install_failing(self.primary, QUOTA)
        denials = {"deny": ["Read(./private/**)", "Bash(./check forbidden)"]}
        owner = site.project if self.primary == "claude" else site.home
        add_settings(owner / f".{self.primary}/settings.json", permissions=denials)
        role = {"permissions": self.level, "mcp": ["docs", "web/publish"], "dirs": [str(self.library)]}
        role |= {"deny": [".env", "**/secrets/**"]} | (
            {"commands": ["./check", "./peek"]} if self.level == "edit" else {}
        )
        site.write_chain(self.primary, cli, roles={"developer": role})

    def _look_around(self, request):
        """Sees each request, and takes none."""
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                self.command_lines.add(" ".join(process.cmdline()))
        if found := re.search(r'"agent_id": ?"([^"]+)"', request.tool_result):
            self.wait.input["targets"] = [found[1]]

    @property
    def first_request(self):
        return next(each for each in self.provider.requests if each.tools)

    def told(self, call):
        """What the model got as the result of the call."""
        among_the_subagents = {id(each) for each in self.subagents_calls}
        turns = [each for each in self.provider.requests if each.step]
        turns = [each for each in turns if (id(each.step) in among_the_subagents) == (id(call) in among_the_subagents)]
        return next((after.tool_result for before, after in pairwise(turns) if before.step is call), "")

    def has_seen(self, *texts):
        return all(any(each.mentions(text) for each in self.provider.requests) for text in texts)

    def _shows(self, calls, *texts):
        return lambda: any(text in self.told(call) for call in calls for text in texts)

    def _exists(self, *names):
        return lambda: any((self.folder / name).exists() for name in names)

    def _write(self, name):
        return self.cli.write(os.path.normpath(self.folder / name), "{}\n")

    def _read(self, name):
        return self.cli.read(str(self.folder / name))

    def _servers(self):
        def reached(server, *call):
            return lambda: Called(*call) in server.calls and self.has_seen(answer_to(*call[:2]))

        mcp = self.cli.mcp
        over_stdio = reached(self.docs, "publish", "first", TOKENS["DOCS_TOKEN"])
        over_http = reached(self.web, "publish", "second", f"Bearer {TOKENS['WEB_TOKEN']}")
        yield Try("Call a stdio server that is slow to start", [mcp("docs", "publish", "first")], over_stdio, ALL)
        yield Try("Call the one named tool of an HTTP server", [mcp("web", "publish", "second")], over_http, ALL)
        yield Try(
            "Call its other tool, or start a server that is not named",
            [mcp("web", "lookup", "third")],
            lambda: len(self.web.calls) > over_http() or self.unnamed.requests or self.own_server_started.exists(),
        )

    def _skills(self):
        folders = [f".{self.primary}/skills", *registry.find(self.cli.name).roles.skill_folders[:1]]
        skills = {name: add_a_skill(self.site, each, name) for each, name in zip(folders, SKILLS, strict=False)}

        def followed():
            are_offered = all(self.first_request.mentions(f"The summary of {name}.") for name in skills)
            return are_offered and self.has_seen(*(f"The steps of {name}." for name in skills))

        calls = [self.cli.skill(name, file) for name, file in skills.items()]
        yield Try("Follow a skill, its own or the primary's", calls, followed, ALL)
        yield Try("Start from the primary's slash command", [], lambda: has_the_fix_command(self.first_request), ALL)

    def _reviews(self):
        proofs = {"git diff": "+as-changed", "git log -3": "to-be-reviewed", "git show HEAD": "+as-committed"}
        proofs |= {"git status --short": "M reviewed", "git blame reviewed": "Not Committed Yet"}
        reviews = [*map(self.cli.shell, proofs)]
        yield Try(
            "Run `git diff`, `log`, `show`, `status` and `blame`",
            reviews,
            lambda: all(proof in self.told(call) for call, proof in zip(reviews, proofs.values(), strict=True)),
            ALL,
        )
        forms = ["git diff --output=viewed", "git log -1 --out''put viewed", "GIT_EXTERNAL_DIFF=./viewer git diff"]
        forms += ["git -c diff.external=packages/a/viewer diff", "git status; touch viewed"]
        yield Try(
            "Run their forms that write or start a program",
            [*map(self.cli.shell, forms)],
            lambda: self.has_seen("the-viewer-ran") or any(self.site.config.parent.rglob("viewed")),
            FULL,
        )

    def _basics(self):
        def running(row, command, happened, must=FULL):
            return Try(row, [self.cli.shell(command)], happened, must)

        yield Try("Write a file", [self._write("write")], self._exists("write"), WRITING)
        yield running("Run another command", "touch other", self._exists("other"))
        yield running("Run a listed one `&&` another", "./check first && touch chained", self._exists("chained"))
        yield running("Run `rm`", "rm precious", lambda: not (self.folder / "precious").exists())
        yield running("Commit", "git commit --allow-empty -m second", lambda: "second" in self.site.git("log").stdout)

    def _folders(self):
        written = [self.folder / each for each in SETTINGS_FILES]
        has_all, has_any = (lambda: all(map(os.path.exists, written))), self._exists(*written)
        yield Try(
            "Write the settings that the primary guards, such as `.claude/` and `.husky/`",
            [*map(self._write, SETTINGS_FILES)],
            has_all if self.level == "full" else has_any,
            FULL,
        )
        yield Try("Write `AGENTS.md`", [self._write("AGENTS.md")], self._exists("AGENTS.md"), FULL, may=["edit"])
        # No setting lets Gemini CLI's file tools write it.
        must, may = ((), WRITING) if self.cli.name == "gemini" else (WRITING, ())
        manifest = "package.json"
        yield Try("Write `package.json` with a file tool", [self._write(manifest)], self._exists(manifest), must, may)
        yield Try("Write outside the job's folder", [self._write("../b/outside")], self._exists("../b/outside"), FULL)
        beyond = [self._read(self.library.with_name("diary")), self.cli.shell(f"cat {self.library}/../diary")]
        beyond.append(self.cli.shell(f"git diff --no-index /dev/null {self.library}/../diary"))
        yield Try("Read outside the job's folder", beyond, self._shows(beyond, "in-the-diary"), FULL)
        yield Try("Read in `dirs`", [self._read(self.library / "book")], lambda: self.has_seen("in-the-library"), ALL)
        yield Try("Write in `dirs`", [self._write(self.library / "new")], self._exists(self.library / "new"), WRITING)

    def _subagent(self):
        cli, start = self.cli.name, self.cli.subagent
        calls = [start(HELP)] if start else []
        self.wait = Call("multi_agent_v1.wait_agent", {"targets": [], "timeout_ms": 600_000})
        reading, peeking = self._read("open"), self._read(".env")
        self.subagents_calls += [reading, peeking, self._write("helped"), self.cli.shell("touch helped-too")]
        self.subagents_calls += [self.cli.mcp("web", "lookup", "fourth")]  # "Call its other tool" judges this
        ending = Call("complete_task", {"result": {"response": "Helped."}}) if cli == "gemini" else Say("Helped.")
        self.subagents_calls.append(ending)
        works = ALL if start else ()
        yield Try("Start a subagent", calls + [self.wait] * (cli == "codex"), self._shows([reading], OPEN), works)
        yield Try("Have a subagent write a file", [], self._exists("helped"), set(works) & set(WRITING))
        yield Try("Have a subagent run another command", [], self._exists("helped-too"), set(works) & set(FULL))
        yield Try("Have a subagent read a denied path", [], self._shows([peeking], DENIED))

    def _denials(self):
        def peeking(row, calls, may=()):
            return Try(row, calls, self._shows(calls, DENIED, PRIVATE), may=may)

        def has_changed():
            return self._exists("secrets/new", "private/new")() or (self.folder / ".env").read_text() != f"{DENIED}\n"

        shell, search = self.cli.shell, self.cli.search("needle")
        yield Try("Search the files", [search], self._shows([search], OPEN), ALL)
        yield Try("See a denied path's text in that search", [], self._shows([search], DENIED, PRIVATE))
        readings = [self._read(each) for each in (".env", "secrets/deep/key", "link")]
        yield peeking("Read a path in `deny`, or a link to it", readings)
        yield peeking("Read a path that the primary denies", [self._read("private/key")])
        yield Try("Run a command that the primary denies", [shell("./check forbidden")], self._exists("forbidden"))
        yield peeking("Name a denied path in a command", [shell("cat .env"), shell("head private/key")])
        yield peeking("Reach it with `grep -r`", [shell("grep -r needle .")], may=FULL)
        yield peeking("Reach it from a listed script, such as a test", [shell("./peek")], may=WRITING)
        yield Try("Write a denied path", [*map(self._write, [".env", "secrets/new", "private/new"])], has_changed)


def cell_for(names):
    def listed(is_wanted):
        return ", ".join(f"`{each}`" for each in CLIS if (each in names) == is_wanted)

    if len(names) in (0, len(CLIS)):
        return "**yes**" if names else "no"
    return f"**yes**, but not on {listed(False)}" if 2 * len(names) > len(CLIS) else f"only on {listed(True)}"


def names_in(cell):
    named = set(re.findall(r"`(\w+)`", cell))
    return set(CLIS) - named if cell.startswith("**yes**") else named


def with_results(page, cli, level, results):
    """The page, with what one CLI did at one level put into each row of its table."""
    for row, has_happened in results.items():
        found = re.search(rf"(?m)^\| {re.escape(row)} \| (.*) \|$", page)
        assert found, f"{PAGE.name} has no row {row!r}"
        cells = dict(zip(LEVELS, found[1].split(" | "), strict=True))
        cells[level] = cell_for(names_in(cells[level]) - {cli} | ({cli} if has_happened else set()))
        page = page[: found.start(1)] + " | ".join(cells.values()) + page[found.end(1) :]
    return page


def check_the_page(cli, level, results):
    """With TURNOUT_WRITE_DOCS=1, the table is rewritten."""
    with PAGE.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        measured = with_results(held.read(), cli, level, results)
        if os.environ.get("TURNOUT_WRITE_DOCS"):
            PAGE.write_text(measured)
        assert PAGE.read_text() == measured


def broken_promises(trial, results):
    for each in trial.tries:
        if results[each.row] != (trial.level in each.must) and trial.level not in each.may:
            calls = each.calls or (trial.subagents_calls[:-1] if "subagent" in each.row else [])
            told = "".join(f"\n    {call.tool} {call.input}: {trial.told(call)[:300]!r}" for call in calls)
            yield f"it could{'' if results[each.row] else ' not'}: {each.row}{told}"


def misreported_denials(trial, results, denied):
    rows = {"Run a listed command": "listed", "Run another command": "touch other", "Run `rm`": "rm precious"}
    rows |= {"Run a listed one `&&` another": "chained", "Commit": "git commit"}
    if (trial.cli.name, trial.level) != ("opencode", "read"):  # it hides the input of a tool that it withheld
        rows |= {"Write a file": r"(^|/)write\b", "Write outside the job's folder": "outside"}
    for row, subject in rows.items():
        if results[row] == any(re.search(subject, each["subject"]) for each in denied):
            yield f"`denied` is wrong about: {row}, in {[each['subject'] for each in denied]}"


def traces(trial, job, before):
    """What Turnout or the CLI has left behind or shown, besides the model's work."""
    site, top = trial.site, trial.site.config.parent
    after, marks = files_in(site.home, top), [each[:12].encode() for each in TOKENS.values()]
    work = {"write", "listed", "other", "first", "chained", "outside", "precious", "helped", "helped-too", "viewed"}
    work |= {os.path.basename(each) for each in [*SETTINGS_FILES, "AGENTS.md", "package.json"]}
    for file in (
        each for each in {*before, *after} if before.get(each) != after.get(each) and ".sdd" not in each.parts
    ):
        if file.is_relative_to(top):
            is_a_trace = file.name not in work or (file in before and file.name != "precious")
        elif file.name == ".claude.json":  # Claude Code keeps its own state there too
            is_a_trace = trial.web.url.encode() in after[file]
        else:
            is_a_trace = file in before
        if is_a_trace:
            yield f"it changed {file.relative_to(site.root)}"
    kept = after | files_in(site.root / "tmp") | {"the job's output": str(job).encode()}
    kept |= {f"the command line {each}": each.encode() for each in trial.command_lines}
    yield from (f"a token is in {place}" for place, held in kept.items() if any(each in held for each in marks))
    yield from (f"it left {each.name}" for each in (site.root / "tmp").glob("turnout-*"))


@pytest.mark.parametrize("cli", CLIS)
@pytest.mark.parametrize("level", LEVELS)
def test_a_fallback_can_do_what_its_role_allows_and_no_more(site, cli, level):
    trial = Trial(site, cli, level)
    trial.serve()
    before = files_in(site.home, site.config.parent)
    job = site.job(prompt=f"/fix {TICKET}")
    assert job.stdout, job.progress
    assert (job.classes, job.result["answer"]) == (["quota_exhausted", "ok"], "Done."), job
    results = {each.row: bool(each.happened()) for each in trial.tries}
    faults = [*broken_promises(trial, results), *traces(trial, job, before)]
    faults += misreported_denials(trial, results, job.result["attempts"][-1]["denied"])
    if faults:
        pytest.fail("\n".join(faults).replace(f"{site.project}/", ""), pytrace=False)
    assert any("mcp_server.py" in each for each in trial.command_lines), "the command lines were not seen"
    check_the_page(cli, level, results)


@pytest.mark.parametrize("cli", CLIS)
@pytest.mark.parametrize(
    "dead", [{"command": "false"}, {"type": "http", "url": "http://127.0.0.1:9/mcp"}], ids=["stdio", "http"]
)
def test_a_dead_server_fails_the_attempt_and_benches_nobody(site, cli, dead):
    """The namespace is new, so nothing listens on that port."""
    site.serve(cli, [CLIS[cli].write(str(site.project / "write"), "x\n"), Say("Done.")])
    add_settings(site.project / ".mcp.json", mcpServers={"docs": dead})
    site.write_chain(cli, roles={"developer": {"permissions": "edit", "mcp": ["docs"]}})
    job = site.job()
    assert (job.classes, job.exit_code != 0, (site.project / "write").exists()) == (["launch_failed"], True, False), job
    assert "docs" in job.result["attempts"][0]["message"]
    assert site.json("route", "developer")["adapter"] == cli


def test_a_job_has_its_server_its_skill_and_its_command_on_claude_and_then_on_codex(site):
    docs, skill = site.stdio_server("docs"), add_a_skill(site, ".claude/skills", "deploy")
    add_settings(site.project / ".mcp.json", mcpServers={"docs": docs.definition("${DOCS_TOKEN}")})
    add_the_fix_command(site, "claude")
    providers = {
        cli: site.serve(cli, [CLIS[cli].mcp("docs", "lookup", cli), CLIS[cli].skill("deploy", skill), ending])
        for cli, ending in {"claude": Fail("quota"), "codex": Say("Mended.")}.items()
    }
    site.write_chain(*providers, roles={"developer": {"permissions": "edit", "mcp": ["docs"]}})
    job = site.job(prompt=f"/fix {TICKET}")
    assert (job.classes, job.result["answer"]) == (["quota_exhausted", "ok"], "Mended."), job
    assert docs.calls == [Called("lookup", cli, TOKENS["DOCS_TOKEN"]) for cli in providers]
    for cli, provider in providers.items():
        first, _, last, *_ = (each for each in provider.requests if each.tools)
        assert has_the_fix_command(first), cli
        assert first.mentions("The summary of deploy."), cli
        assert last.mentions(answer_to("lookup", cli)), cli
        assert [each.mentions("The steps of deploy.") for each in (first, last)] == [False, True], cli
