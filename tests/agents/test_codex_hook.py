"""Which calls Codex's hook lets through under `edit`. A stand-in runs the hook that its command line names."""

import json
import sys

import pytest

from support.site import policy

ALLOWED = [
    "pytest -q 2>&1 | tail -n 20",
    "cd inner && pytest >out.txt",
    "git add . && git commit -m 'Fix #1; $(not run)'",
    "git commit -F - <<'END'\nUse `x` and $(y)\nEND",
    "cat <<'END' >new.txt\n$(not run)\nEND\npytest",
    "rg -n 'a|b$' -g '*.{py,md}' src/{a,b} | sort -u | uniq -c | head",
    'rg --pretty "end$" notes',
    "sed -n '1,200p;/^def /,+5p' notes | sed 's/^/  /' | nl -ba",
    "find . -name '*.py' -not -path './.git/*' -print",
    "git --no-pager -C inner log --oneline -5 HEAD@{1}; git branch -a; git stash list",
    "apply_patch <<'END'\n*** Begin Patch\n*** Add File: .github/x\n+`y`\n*** End Patch\nEND",
    "cd inner && apply_patch <<END\n*** Begin Patch\n*** Delete File: x\n*** End Patch\nEND\n",
]
REFUSED = [
    *("rm notes", "pytest; rm notes", "pytest $(rm notes)", "bash -c ls", "PATH=. ls", "env rm notes", "pytests"),
    *("git stash", "git branch -D other", "git branch new", "git tag v1", "git -c core.pager=x log", "git remote rm x"),
    *("git diff --output=x", "git diff '--output'=x", "git grep -Orm x", "git diff $OPTION", "git diff {--output=x,}"),
    *("find . -delete", "find . -exec rm {} +", "find . -de'lete'", "rg --pre rm x", "sort -o notes", "uniq a b"),
    *("sed -i 1d notes", "sed -n 1p notes -i", "sed -n '1w x' notes", "sed 's/a/b/e' notes", "sed '1e rm x' notes"),
    *("echo x >.git/HEAD", "cd .git && echo x >HEAD", "git commit -m x >link/config"),
    "cat <<END\n$(rm notes)\nEND",
    "cat <<'END'\nx\nEND\nrm notes\nEND",
    'echo "<<\'END\'\n"; rm notes; echo "\nEND\n"',
    "cat <<'END' | sh\nrm notes\nEND",
    "cat patch | apply_patch",
    "apply_patch <<'END'\n*** Begin Patch\n*** Add File: inner/.git/config\n+x\n*** End Patch\nEND",
    "apply_patch <<'END'\n*** Begin Patch\n*** Update File: a\n*** Move to: link/HEAD\n*** End Patch\nEND",
]
CODEX = """import json, os, subprocess, sys, tomllib
hooks = tomllib.loads(next(each for each in sys.argv if each.startswith("hooks=")))["hooks"]
codes = {}
for line in json.load(open("../lines")):
    event = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": line}, "cwd": os.getcwd()}
    command = ["sh", "-c", hooks["PreToolUse"][-1]["hooks"][0]["command"]]
    ran = subprocess.run(command, input=json.dumps(event), text=True, capture_output=True)
    codes[line] = [ran.returncode, ran.stderr.partition(" ")[0]]
print(json.dumps(codes))
"""


def test_only_listed_commands_and_those_that_read_get_through(site):
    role = {"permissions": "edit", "commands": ["pytest", "git add", "git commit"]}
    site.write_policy(policy({"developer": ["codex/gpt-5.2"]}, roles={"developer": role}))
    site.git("init")
    (site.project / "link").symlink_to(".git")
    (site.root / "lines").write_text(json.dumps(ALLOWED + REFUSED))
    (site.root / "codex.py").write_text(CODEX)
    site.install("codex", script=f'"{sys.executable}" ../codex.py "$@" >../codes; echo done')
    site.run("run", "developer", "hello")
    expected = dict.fromkeys(ALLOWED, [0, ""]) | dict.fromkeys(REFUSED, [2, "Turnout"])  # noqa: RUF024
    assert json.loads((site.root / "codes").read_text()) == expected


@pytest.mark.parametrize("accept", [{}, {"accept": {"codex": ["permissions"]}}])
def test_edit_needs_no_accept_and_an_old_one_does_no_harm(site, accept):
    site.write_policy(policy(roles={"developer": {"permissions": "edit", "commands": ["git commit"], **accept}}))
    validated = site.run("validate")
    assert "permissions" not in validated.stdout + validated.stderr


@pytest.mark.parametrize("args", [["--disable", "hooks"], ["-c", "features.hooks=false"]])
def test_args_that_turn_hooks_off_are_an_error_under_edit_only(site, args):
    for level, code in (("edit", 2), ("read", 0)):
        site.write_policy(policy(roles={"developer": {"permissions": level, "args": {"codex": args}}}))
        site.run("validate", code=code)
