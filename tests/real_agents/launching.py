"""One launch of a real CLI inside an `IsolatedSite`, with its ending and every event."""

import pickle
import sys
import time
from pathlib import Path
from typing import NamedTuple

from support.cli_table import CLIS
from support.site import REPOSITORY
from turnout.attempt.context import Ending, Hooks, Job
from turnout.attempt.launch import launch
from turnout.clis.adapters import Adapters
from turnout.table.settings import Limits, Role


class Launched(NamedTuple):
    ending: Ending
    events: list

    def each(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


def launched(site, cli, role=None, *, model=None, prompt="Do the job.", adapter=None, **options):
    file = site.root / "launch.pickle"
    file.write_bytes(pickle.dumps((cli, adapter or {}, model or CLIS[cli].model, role or Role(), prompt, options)))
    source = f"import sys; sys.path.append({str(REPOSITORY / 'tests')!r}); import {__name__} as m; m.main()"
    site.python(source, file)
    return pickle.loads(file.read_bytes())


def main():
    file, events = Path(sys.argv[1]), []
    cli, definition, model, role, prompt, options = pickle.loads(file.read_bytes())
    adapter = Adapters({cli: {"output": cli, **definition}})[cli]
    with file.with_name("stdout").open("ab", buffering=0) as stdout:  # for whoever looks into a failure
        job = Job(Path.cwd(), Path.cwd(), Limits(patience_seconds=1), role=role, on_stdout=stdout.write)

        ending = launch(job, adapter, model, prompt, time.monotonic() + 280, Hooks(on_event=events.append), **options)
    file.write_bytes(pickle.dumps(Launched(ending, events)))
