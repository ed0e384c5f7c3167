import sys

import pytest

from support.site import until
from turnout.attempt import traffic
from turnout.base import guard
from turnout.base.process import Child


@pytest.mark.parametrize("prompt", [b"", b"Write the parser"])
def test_the_prompt_arrives_while_the_caller_is_busy_with_something_else(site, prompt):
    with Child(["cat"], site.env, site.project, prompt) as child:
        until(lambda: child.exit_code == 0, seconds=10)
        assert b"".join(chunk for _, chunk in child.drain()) == prompt


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a socket's traffic")
def test_traffic_is_looked_for_in_every_descendant_whichever_thread_started_it(site):
    script = """import subprocess, threading
threading.Thread(target=subprocess.run, args=[["sh", "-c", "setsid sleep 600 & echo >ready; wait"]]).start()"""
    with Child([sys.executable, "-c", script], site.env, site.project, b"") as child:
        until((site.project / "ready").exists)
        family = traffic._family_of(child.pid)
        assert (len(family), set(family)) == (3, set(guard.strays(child.pid, child.mark)))
