"""One launch of a real CLI inside an `IsolatedSite`, with its ending and every event."""

import pickle
import sys
import time
from pathlib import Path
from typing import NamedTuple

from support.cli_table import CLIS
from support.site import REPOSITORY
from turnout.agents.adapters import Adapters
from turnout.agents.events import Event
from turnout.attempt.context import Context, Ending, Printed
from turnout.attempt.launch import launch
from turnout.table.settings import Limits, Role, Settings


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
    context = Context(Path.cwd(), Path.cwd(), Settings(run=Limits(patience_seconds=1)), role)
    with file.with_name("stdout").open("ab", buffering=0) as stdout:  # for whoever looks into a failure
        for sign in (running := launch(context, adapter, model, prompt, time.monotonic() + 280, **options)):
            if isinstance(sign, Printed):
                stdout.write(sign.chunk)
            elif isinstance(sign, Event):
                events.append(sign)
    file.write_bytes(pickle.dumps(Launched(running.ending, events)))
