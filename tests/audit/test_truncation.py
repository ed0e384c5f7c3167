import gzip
import shutil

import pytest

from support.logs import dispatch, kinds


@pytest.fixture
def cut(ready):
    """A log that has lost its last two records. Returns its head from before."""
    head = dispatch(ready, 4)[-1].receipt
    assert ready.run("audit", "head").stdout.strip() == head
    ready.segment().write_bytes(b"".join(ready.segment().read_bytes().splitlines(keepends=True)[:2]))
    return head


def test_the_next_append_cannot_hide_a_cut(site, cut):
    assert kinds(site) == ["truncation"]
    dispatch(site, 5)
    assert [each["details"]["expected_head"] for each in site.records("chain.truncation_detected")] == [cut]
    assert kinds(site) == ["truncation"]
    assert site.json("audit", "ack", "--reason", "restored from a backup")["acknowledged"] == 1
    assert kinds(site, code=0) == []


def test_a_writer_that_was_already_running_notices_too(ready):
    router = ready.router()
    for _ in range(50):
        router.route("developer")
    ready.segment().write_bytes(ready.segment().read_bytes().splitlines(keepends=True)[0])
    router.route("developer")
    assert len(ready.records("chain.truncation_detected")) == 1


def test_elsewhere_only_an_expected_head_shows_it(site, cut):
    shutil.rmtree(site.state / "anchors")
    assert "no anchor" in site.run("audit", "verify").stderr
    assert kinds(site, "--expect-head", cut) == ["truncation"]
    assert kinds(site, "--expect-head", site.records()[0]["hmac"], code=0) == []


def test_an_anchor_cannot_be_moved_back_without_the_key(site, cut):
    (anchor,) = site.state.glob("anchors/*/*")
    anchor.write_text(anchor.read_text().replace(cut, site.records()[-1]["hmac"]))
    assert kinds(site) == ["anchor"]


@pytest.mark.parametrize("loss", ["deleted", "emptied"])
def test_a_new_chain_cannot_hide_the_loss_of_the_whole_log(ready, loss):
    router = ready.router()
    head = router.route("developer").receipt
    if loss == "deleted":
        shutil.rmtree(ready.project / ".sdd")
    else:
        ready.segment().write_bytes(b"")
    assert kinds(ready) == ["empty"]
    router.route("developer")
    assert [each["details"]["expected_head"] for each in ready.records("chain.truncation_detected")] == [head]
    assert kinds(ready) == ["truncation"]
    assert ready.json("audit", "ack", "--reason", "a fresh checkout")["ok"]


def test_nor_can_a_chain_that_another_program_began(ready):
    ready.run("route", "developer")
    shutil.rmtree(ready.audit)
    ready.run("route", "developer", env={"TURNOUT_AUDIT_DIR": str(ready.root / "other")})
    (ready.root / "other").rename(ready.audit)
    assert kinds(ready) == ["truncation"]
    assert ready.json("audit", "ack")["acknowledged"] == 1


def test_archiving_a_cut_day_does_not_hide_the_cut(site, cut):
    day = site.segment()
    (site.audit / "archive").mkdir()
    (site.audit / f"archive/{day.name}.gz").write_bytes(gzip.compress(day.read_bytes()))
    day.unlink()
    assert "torn or cut" in site.run("audit", "head").stderr
    dispatch(site, 1)
    assert kinds(site) == ["truncation"]


def test_nor_does_spoiling_the_anchor(site, cut):
    (anchor,) = site.state.glob("anchors/*/*")
    anchor.write_text("junk")
    dispatch(site, 1)
    assert "anchor damaged" in site.run("audit", "verify", code=1).stdout


def test_edited_last_records_do_not_pass_for_a_crash(ready):
    dispatch(ready, 3)
    ready.segment().write_text(ready.segment().read_text().replace("T-1", "X-1").replace("T-2", "X-2") + "{torn")
    assert "needs --reason" in ready.run("audit", "ack", code=2).stderr
    assert kinds(ready) == ["tear", "truncation"]


def test_a_signed_off_edit_passes_with_the_key_and_without(ready):
    dispatch(ready, 2)
    ready.segment().write_text(ready.segment().read_text().replace("T-1", "X-1"))
    ready.run("audit", "ack", "--reason", "a careless search and replace")
    assert kinds(ready, "--no-key", code=0) == []
