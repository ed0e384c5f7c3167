"""Seconds to failover for each real CLI and cause, with Turnout's defaults: `make bench-failover`.

Counted from the provider's first failing answer (for a refused connection, from the launch) to the switch.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.mock_provider import Fail, Hang
from support.real_cli import ELEMENTS, SPARE, IsolatedSite

CAUSES = {
    "auth": "Bad key",
    "model_not_found": "Missing model",
    "quota": "Quota",
    "midtask_quota": "Quota after an edit",
    "rate_limit": "Rate limit",
    "overloaded": "Overload",
    "refused": "Refused connection",
    "stream_cut": "Cut stream",
    "hang": "Silence",
}


def seconds(cli, scenario):
    with tempfile.TemporaryDirectory(prefix="turnout-bench-") as scratch, IsolatedSite(Path(scratch)) as site:
        provider = site.serve_outage(cli, scenario)
        site.write_chain(cli, SPARE)
        run = site.job()
    launched, switched = (next(at for at, line in run.progress if word in line) for word in ("running", "switching"))
    failing = [each.at for each in provider.requests if isinstance(each.step, Fail | Hang)]
    silent = run.classes[0] == "timeout" and scenario != "hang"
    return f"{switched - (failing[0] if failing else launched):.1f}" + " (as `timeout`)" * silent


if __name__ == "__main__":
    clis = sys.argv[1:] or list(ELEMENTS)
    with ThreadPoolExecutor(3) as pool:
        cells = {(cli, cause): pool.submit(seconds, cli, cause) for cause in CAUSES for cli in clis}
        print(f"| Cause | {' | '.join(clis)} |\n|---{'|---' * len(clis)}|")
        for cause, title in CAUSES.items():
            print(f"| {title} | {' | '.join(cells[cli, cause].result() for cli in clis)} |", flush=True)
