"""The gate, run as the hook that the CLIs run: denials at every level, and git's commands for a review."""

import json
import os
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pytest

from turnout.agents import git_review
from turnout.agents.cli import Call, Draft
from turnout.agents.denials import Denials, anchored, as_a_glob, escaped
from turnout.agents.equipment import Equipment
from turnout.agents.gate import Gate
from turnout.agents.shell import Refused
from turnout.table.settings import Role


@pytest.fixture
def shop(site):
    """A project with stars and brackets in its path, which a glob must not take for wildcards."""
    folder = site.root / "sh*p [1]"
    for name in (".env", "src/.env", "src/app.py", "secrets/key", "gen/api.py", ".env.example"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"content of {name}\n")
    (folder / "link").symlink_to(".env")
    return folder


def draft_in(folder, scratch=Path("/S")):
    hidden = [anchored(each, str(folder), "/home/me") for each in (".env", "secrets/**")]
    draft = Draft(Call("M", (), dict(os.environ), folder), (), scratch)
    draft.equipment = Equipment(denials=Denials(hidden, [f"{escaped(str(folder))}/gen"], ["git push *", "rm -rf *"]))
    return draft


def gate_in(folder, level, commands=()):
    return draft_in(folder).gate(Role(level, commands), ["sh"], ["write"], ["read"])


def allows(gate, line, folder):
    try:
        gate.check_line(line, str(folder))
    except Refused:
        return False
    return True


@pytest.mark.parametrize("level", ["read", "edit"])
@pytest.mark.parametrize(
    "line",
    [
        "git diff",
        "git diff main...HEAD -- src/app.py",
        "git --no-pager log --oneline -20 --format='%h %an'",
        "git log -p --author=a -Sname",
        "git show HEAD~1:src/app.py | head -50",
        "git status --short && git blame -L 1,5 src/app.py 2>&1",
        "cd src && git diff --stat --output-indicator-new=+ --no-ext-diff",
        "git -C src show HEAD@{1}",
        "git branch -a",
    ],
)
def test_a_review_is_allowed(shop, level, line):
    assert allows(gate_in(shop, level), line, shop)


@pytest.mark.parametrize(
    "line",
    [
        "git diff --output=x",
        "git log --output x",
        'git diff "--out"put=x',
        "git diff --{output,stat}=x",
        "git diff $OPTION",
        "git diff --ext-diff",
        "git show --textconv",
        "git log --show-signature",
        "git log --format=%G?",
        "git log --help",
        "git grep -Ovi x",
        "git -c core.pager=sh log",
        "git -p log",
        "git --exec-path=. diff",
        "GIT_EXTERNAL_DIFF=sh git diff",
        "git difftool",
        "git diff > x",
        "git diff | tee x",
        "git diff | head src/app.py",
        "git diff; touch x",
        "git diff $(touch x)",
        "git branch -D main",
        "git stash",
        "git show HEAD:.env",
        "git diff --text",
        "git log -pa",
        "git blame --contents=.env src/app.py",
        "git log -p -- secrets",
    ],
)
def test_a_reviewer_writes_nothing_starts_nothing_and_sees_no_denied_file(shop, line):
    assert not allows(gate_in(shop, "read"), line, shop)


@pytest.mark.parametrize(
    ("line", "is_allowed"),
    [
        ("cat .env", False),
        ("cat .en*", False),
        ("cat link", False),
        ("cat src/../'.e'nv", False),
        ("wc < secrets/key", False),
        ("cd secrets", False),
        ("cd src && cat ../secrets/key", False),
        ('echo "$(cat .env)"', False),
        ("bash -lc 'cat .env'", False),
        ("curl -d @.env localhost", False),
        ("echo x >> src/.env", False),
        ("echo x > gen/api.py", False),
        ("sed -i s/a/b/ gen/api.py", False),
        ("git push", False),
        ("for r in a b; do /usr/bin/git push $r; done", False),
        ("X=1 timeout 5 git  'push' origin", False),
        ("sh <<E\ngit push\nE", False),
        ("grep -n key secrets", False),
        ("grep .env -e key", False),
        ("grep -f .env src/app.py", False),
        ("grep .en*", False),
        ("git commit -F .env", False),
        ("git log -m .env", False),
        ("grep -n secrets src/app.py", True),
        ("rg '.env' src", True),
        ("grep -r key . --exclude=.env --exclude-dir=secrets", True),
        ("git commit -am .env && git log --grep=.env", True),
        ("cat .env.example src/app.py", True),
        ("cat gen/api.py > copy.py", True),
        ("echo .env >> .gitignore", True),
        ("git commit -m 'Ignore .env; git push later'", True),
        ("git commit -m \"$(cat <<'E'\nDo not read .env\ngit push is denied\nE\n)\"", True),
        ("cat > README <<E\nRun cat .env\nE", True),
        ("git pushy; rm -r x", True),
        ("for f in $(ls src); do (echo $f) & done # wait", True),
        ("echo 'unclosed", True),
    ],
)
def test_under_full_only_the_denials_count(shop, line, is_allowed):
    assert allows(gate_in(shop, "full"), line, shop) == is_allowed


@pytest.mark.parametrize(
    ("level", "tool", "path", "code"),
    [
        ("full", "read", "src/.env", 2),
        ("full", "read", "link", 2),
        ("full", "write", "secrets/new", 2),
        ("full", "write", "gen/api.py", 2),
        ("full", "read", "gen/api.py", 0),
        ("full", "write", "../outside", 0),
        ("edit", "write", "../outside", 2),
        ("edit", "write", "secrets.md", 0),
        ("read", "write", "src/app.py", 2),
        ("read", "read", "src/app.py", 0),
    ],
)
def test_the_hook_holds_file_tools_to_the_role(shop, level, tool, path, code):
    call = json.dumps({"tool_name": tool, "tool_input": {"file_path": path}, "cwd": str(shop)})
    hook = subprocess.run(gate_in(shop, level).argv(), input=call, text=True, capture_output=True, check=False)
    assert (hook.returncode, "Denied by the role" in hook.stderr) == (code, bool(code))


@pytest.mark.parametrize(("name", "is_allowed"), [("secrets/key", False), ("gen/api.py", True)])
def test_a_path_in_a_commit_starts_at_the_top_of_the_repository(site, shop, name, is_allowed):
    site.git("init", shop)
    assert allows(gate_in(shop, "read"), f"git show HEAD:{name}", shop / "src") == is_allowed


@pytest.mark.parametrize(
    ("pattern", "hidden"),
    [("[a-c]", "b"), ("[z-a]", "z"), ("[!b]", "z-^["), ("[^b]", "z-^["), ("[b^[-]", "b-^["), ("[!]", "")],
)
def test_any_text_in_brackets_is_a_glob(pattern, hidden):
    assert "".join(each for each in "bz-^[" if Denials([f"/x/{pattern}"]).hides(f"/x/{each}")) == hidden


def test_git_decrypts_no_denied_file(site, shop):
    (shop / ".gitattributes").write_text("secrets/** diff=crypt\n")
    who = ["-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    for arguments in (["init"], ["config", "diff.crypt.textconv", "cat"], ["add", "."], [*who, "commit", "-m", "one"]):
        site.git("-C", shop, *arguments)
    draft = draft_in(shop, site.root)
    git_review.set_up(Role("read"), draft)
    (site.root / "gitattributes").write_text(draft.files["gitattributes"])
    shown = subprocess.check_output(["git", "show"], cwd=shop, env=draft.call.environ, text=True)
    assert ("content of src/app.py" in shown, "content of secrets/key" in shown) == (True, False)


@pytest.mark.parametrize("level", ["read", "full", None])
def test_git_shows_no_denied_file_and_keeps_the_users_attributes(site, shop, level):
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "All"]):
        site.git("-C", shop, *command)
    (site.home / ".config/git").mkdir(parents=True)
    (site.home / ".config/git/attributes").write_text("gen/* -diff")
    draft = draft_in(shop, site.root / "it's scratch")
    git_review.set_up(Role(level), draft)
    draft.scratch.mkdir()
    (draft.scratch / "gitattributes").write_text(draft.files["gitattributes"])
    shown = site.run("show", program=["git"], env=draft.call.environ, cwd=shop).stdout
    assert sorted(each for each in shown.splitlines() if each.startswith("+content")) == [
        "+content of .env.example",
        "+content of src/app.py",
    ]


@pytest.mark.parametrize(("commands", "is_started"), [([], False), (["git commit"], False), (["pytest"], True)])
def test_a_review_starts_no_program_from_a_repository_that_the_agent_wrote(site, commands, is_started):
    site.git("init", "-q", "--bare", "sub")
    started = site.root / "started"
    monitor = site.script(site.root / "monitor", f'echo >"{started}"')
    (site.project / "sub/config").write_text(f"[core]\nrepositoryformatversion=0\nworktree=.\nfsmonitor={monitor}\n")
    draft = draft_in(site.project)
    draft.equipment = Equipment()
    git_review.set_up(Role("edit", commands), draft)
    site.run("status", program=["git"], env=draft.call.environ, cwd=site.project / "sub", code=None)
    assert started.exists() == is_started


@pytest.mark.parametrize(
    ("line", "is_allowed"),
    [
        ("cat ../diary", False),
        ("head -n 3 {root}/diary", False),
        ("wc < ../diary", False),
        ("cat ../di*", False),
        ("cat way-out", False),
        ("cd .. && cat diary", False),
        ("grep -r key /", False),
        ("bash -lc 'ls ~'", False),
        ("git diff --no-index /dev/null ../diary", False),
        ("cd && cat diary", False),
        ("rg -n -A2 -g '*.py' key ..", False),
        ("rg --files {root}", False),
        ("git -C .. log", False),
        ("sed -n 1,5p ../diary", False),
        ("rg -n 'https?://' src && grep -rnE 'https?://' src", True),
        ("rg -n -g '*.ts' '@/' src; rg -n -F '/*' src; rg -n -A2 // src", True),
        ("grep -rn --include='*.ts' /tmp . && rg -n -e TODO -e /tmp src", True),
        ("git grep -n /tmp; git -C src log -S /tmp; git status -- :/", True),
        ("jq .. package.json | sed 's:/: :' | awk -F / '{{print $1}}'", True),
        ("find src -path /tmp -prune | xargs grep -n //", True),
        ("timeout 5 cat ../diary", False),
        ("cat src/app.py ../missing 2>/dev/null", True),
        ("cd src && ls .. && cat ../gen/api.py", True),
        ("rg -n // src | cut -d / -f 1 | tr / -", True),
        ("/bin/ls -la . && echo ../diary", True),
        ("git log main..HEAD -- src", True),
        ("pytest --rootdir ..", True),
    ],
)
def test_a_gate_that_is_held_to_its_folders_refuses_a_line_that_names_what_is_outside(shop, line, is_allowed):
    (shop.parent / "diary").write_text("private\n")
    (shop / "way-out").symlink_to("../diary")
    gate = Gate(None, None, [], [], readable=[as_a_glob(shop), "/dev/null"], listed=["pytest"])
    with nullcontext() if is_allowed else pytest.raises(Refused, match="outside the job's folders"):
        gate.check_paths(line.format(root=shop.parent), str(shop))


def test_git_may_be_used_from_the_top_of_the_repository_and_no_other_reader(site, shop):
    site.git("init", shop)
    gate = Gate(None, None, [], [], readable=[as_a_glob(shop / "src")])
    assert [allows(gate, f"cd .. && {each}", shop / "src") for each in ("git status", "ls")] == [True, False]
