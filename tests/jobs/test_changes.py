"""Which files each attempt changed. A look at the tree is used again only while it is still true."""

import pytest

from support.site import QUOTA, policy
from turnout.jobs.changes import Tree


def changed_files(site):
    router = site.router()
    return [each["changed_files"] for each in router.show(router.run("developer", "hello").job_id)["attempts"]]


def commit(site, *names):
    for name in names:
        (site.project / name).write_text("as committed")
    for command in ("init", "add .", "commit --message start"):
        site.git(*command.split())


def test_after_a_failover_each_attempt_has_its_own_changes(ready):
    commit(ready, "kept", "undone", "twice")
    ready.install_failing("claude", QUOTA, before="echo 1 >kept; echo 1 >undone; echo 1 >twice")
    ready.install("codex", script="git checkout -q undone; echo 2 >>twice; echo done")
    assert changed_files(ready) == [["kept", "twice", "undone"], ["twice", "undone"]]


def test_what_a_check_writes_is_not_the_next_attempts_work(ready):
    ready.write_policy(policy(roles={"developer": {"check": ["sh", "-c", "echo >>report; test -e second"]}}))
    commit(ready)
    ready.install("claude", script="if [ -e first ]; then echo >second; else echo >first; fi; echo done")
    assert changed_files(ready) == [["first"], ["second"]]


def test_a_file_that_the_agent_hides_from_git_status_is_seen(ready):
    commit(ready, "hidden")
    ready.install("claude", script="git update-index --assume-unchanged hidden; echo 1 >hidden; echo done")
    assert changed_files(ready) == [["hidden"]]


@pytest.mark.parametrize("name", ["plain", "two\nlines"])
@pytest.mark.parametrize("has_a_commit", [False, True])
def test_git_is_asked_whatever_the_repositorys_name_and_age(site, name, has_a_commit):
    (folder := site.project / name).mkdir()
    (folder / ".gitignore").write_text("built")
    site.git("-C", name, "init")
    if has_a_commit:
        site.git("-C", name, "commit", "--allow-empty", "--message", "start")
    tree = Tree(folder, [], site.env)
    before = tree.snapshot()
    for each in ("built", "written"):
        (folder / each).touch()
    assert (tree.changes(before).changed_files, bool(before.head)) == (["written"], has_a_commit)
