"""The brief: what earlier agents did, written for one that cannot open their sessions. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from turnout.agents.events import COMMAND, COMPLETED, EDIT, IN_PROGRESS, Event, Plan, Text, ToolCall, ToolResult
from turnout.base.text import count, printable, shorten

_LONGEST_TEXT, _LONGEST_OUTPUT, _LONGEST_COMMAND, _SHORT_COMMAND = 3000, 1200, 2000, 160
_LONGEST_LIST = 2500
# When the brief is too long, lines go in this order, and within each rank the oldest first.
_DETAIL, _LAST_WORDS, _COMMAND, _ALWAYS = range(4)
_MARKS = {COMPLETED: "done", IN_PROGRESS: "in progress"}


class Work(NamedTuple):
    """One earlier attempt. Its events have had their secrets removed."""

    agent: str
    ending: str  # such as: was stopped by a provider failure
    events: Sequence[Event]
    files: Sequence[str] = ()  # that it is known to have changed
    other_files: Sequence[str] | None = ()  # that changed while it ran. None if there were too many to compare
    commits: Sequence[str] = ()
    forgotten_commands: int = 0  # that the record had no room for

    @property
    def is_empty(self) -> bool:
        acted = any(
            isinstance(each, ToolCall) or (isinstance(each, Text) and each.text.strip()) for each in self.events
        )
        return not (acted or self.files or self.other_files or self.other_files is None or self.commits)


class _Line(NamedTuple):
    rank: int
    text: str
    shorter: str = ""  # what is left of it, if anything, when it has to give way


def brief(works: Sequence[Work], room: int) -> str:
    """At most `room` bytes."""
    lines = [line for work in works for line in _story(work)]
    lines += _summary(works)
    excess = sum(_size(line.text) for line in lines) - room + 100  # some is kept for the remark below
    dropped_commands = sum(work.forgotten_commands for work in works)
    for rank in (_DETAIL, _LAST_WORDS, _LAST_WORDS, _COMMAND, _COMMAND, _ALWAYS):  # first shortened, then dropped
        for index, line in enumerate(lines):
            if excess > 0 and line.rank == rank and line.text:
                excess -= _size(line.text) - _size(line.shorter)
                dropped_commands += rank == _COMMAND and not line.shorter
                lines[index] = _Line(rank, line.shorter)
    kept = [line.text for line in lines if line.text]
    if dropped_commands:
        kept.insert(0, f"(For lack of room, this leaves out the first {count(dropped_commands, 'command')}.)")
    return "\n".join(kept)


def quotation(text: str) -> str:
    """Each line is marked, so that nothing in the text can pass for a part of the prompt."""
    return "\n".join(f"> {inert(line)}" for line in text.splitlines() or ["(nothing)"])


def inert(text: str) -> str:
    """One line that does nothing. Several CLIs would attach the file that follows an `@`, secrets and all."""
    return printable(text, keep="\t").replace("@", "\\@")


def _size(text: str) -> int:
    return len(text.encode(errors="replace")) + bool(text)


def _story(work: Work) -> Iterator[_Line]:
    yield _Line(_ALWAYS, f"\n## {inert(shorten(work.agent, 200))}, which {work.ending}")
    results = {each.id: each for each in work.events if isinstance(each, ToolResult)}
    texts = [each for each in work.events if isinstance(each, Text) and each.text.strip()]
    for event in work.events:
        if isinstance(event, Text) and event.text.strip():
            whole, short = (f"It said:\n{quotation(_both_ends(event.text.strip(), n))}" for n in (10**6, _LONGEST_TEXT))
            yield _Line(_LAST_WORDS, whole, short) if event is texts[-1] else _Line(_DETAIL, short)
        elif isinstance(event, ToolCall):
            yield from _call(event, results.get(event.id))


def _call(call: ToolCall, result: ToolResult | None) -> Iterator[_Line]:
    how = _how_it_ended(result)
    if call.action == COMMAND:
        command = call.subject.strip()
        full, short = (f"It ran: {inert(shorten(command, n))}  [{how}]" for n in (_LONGEST_COMMAND, _SHORT_COMMAND))
        yield _Line(_COMMAND, full, short)
    elif call.subject:
        verb = "edited" if call.action == EDIT else "read"
        trouble = f"  [{how}]" if result is None or result.failed else ""
        yield _Line(_DETAIL, f"It {verb}: {inert(shorten(call.subject, 300))}{trouble}")
        return  # the files are there to be read
    else:
        given = shorten(", ".join(f"{name}={value}" for name, value in call.input.items()), 300)
        yield _Line(_DETAIL, inert(f"It used {shorten(call.name, 80)}({given})  [{how}]"))
    if result and (output := result.output.strip()):
        yield _Line(_DETAIL, quotation(output if len(output) <= _LONGEST_OUTPUT else f"...{output[-_LONGEST_OUTPUT:]}"))


def _how_it_ended(result: ToolResult | None) -> str:
    if result is None:
        return "cut off: result unknown"
    if result.denied:
        return "denied, so it did not happen"
    if result.exit_code is not None:
        return f"exit code {result.exit_code}"
    return "failed" if result.failed else "finished"


def _summary(works: Sequence[Work]) -> Iterator[_Line]:
    plans = [each for work in works for each in work.events if isinstance(each, Plan)]
    steps = [f"[{_MARKS.get(each.status, 'to do')}] {each.text}" for each in plans[-1].steps] if plans else []
    files = dict.fromkeys(name for work in works for name in work.files)
    others = dict.fromkeys(name for work in works for name in work.other_files or () if name not in files)
    yield from _section("The plan, as it last stood", steps)
    yield from _section("Files that were changed", files)
    yield from _section("Files that changed meanwhile, by an agent's commands or by someone else", others)
    yield from _section("Commits", [commit for work in works for commit in work.commits])
    if any(work.other_files is None for work in works):
        yield _Line(_ALWAYS, "\nOther files may have changed too.")


def _section(title: str, entries: Iterable[str]) -> Iterator[_Line]:
    listed, size = list(entries), 0
    kept: list[str] = []
    for entry in listed:
        line = f"- {inert(shorten(entry, 300))}"
        if (size := size + _size(line)) > _LONGEST_LIST:
            kept.append(f"- and {len(listed) - len(kept):,} more")
            break
        kept.append(line)
    if kept:
        yield _Line(_ALWAYS, "\n".join([f"\n## {title}", *kept]))


def _both_ends(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n...\n{text[-limit // 2 :]}"
