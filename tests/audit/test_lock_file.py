"""A router keeps the log's lock file open, and must notice when that file is no longer the lock."""

import fcntl
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def warm(ready):
    router = ready.router()
    for _ in range(3):
        router.route("developer")
        time.sleep(0.05)
    return router


@pytest.mark.parametrize("change", ["nothing", "new lock", "new folder"])
def test_a_warm_router_waits_for_the_lock_that_others_use(ready, warm, change):
    if change == "new lock":
        (ready.audit / ".chain.lock").unlink()
    elif change == "new folder":
        shutil.copytree(ready.audit.rename(ready.root / "moved"), ready.audit)
    with ThreadPoolExecutor() as pool, (ready.audit / ".chain.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        routing = pool.submit(warm.route, "developer")
        time.sleep(0.3)
        assert not routing.done()
    assert ready.json("audit", "verify")["receipts"] == 4


def test_a_warm_router_starts_a_new_log_when_the_old_one_is_removed(ready, warm):
    shutil.rmtree(ready.audit.parent)
    warm.route("developer")
    assert len(ready.receipts()) == 1
