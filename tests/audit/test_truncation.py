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


def test_a_fresh_checkout_starts_a_new_chain_with_no_alarm(ready):
    router = ready.router()
    router.route("developer")
    shutil.rmtree(ready.project / ".sdd")
    router.route("developer")
    assert ready.json("audit", "verify")["records"] == 1
