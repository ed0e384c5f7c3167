"""The brief: what earlier agents did, written for one that cannot open their sessions. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from turnout.agents.events import COMMAND, COMPLETED, EDIT, IN_PROGRESS, Event, Plan, Text, ToolCall, ToolResult
from turnout.base.text import count, printable, shorten

_LONGEST_TEXT, _LONGEST_OUTPUT, _LONGEST_COMMAND, _SHORT_COMMAND = 3000, 1200, 2000, 160
_LONGEST_LIST, _SHORTEST_MESSAGE = 2500, 1000
# When the brief is too long, lines go in this order, and within each rank the oldest first. A message never goes.
_DETAIL, _OF_AN_EARLIER_TURN, _LAST_WORDS, _COMMAND, _ALWAYS, _MESSAGE = range(6)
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
    is_of_an_earlier_turn: bool = False

    @property
    def is_empty(self) -> bool:
        acted = any(
            isinstance(each, ToolCall) or (isinstance(each, Text) and each.text.strip()) for each in self.events
        )
        return not (acted or self.files or self.other_files or self.other_files is None or self.commits)

    def without(self, answer: str) -> "Work":
        """For where its answer is told apart. The record may have clipped those words, so only their start counts."""
        said = [n for n, each in enumerate(self.events) if isinstance(each, Text) and each.text.strip()]
        last = self.events[said[-1]] if said else None
        is_the_answer = isinstance(last, Text) and last.text.strip()[:1000] == answer.strip()[:1000]
        return self._replace(events=[*self.events[: said[-1]], *self.events[said[-1] + 1 :]]) if is_the_answer else self


class Message(NamedTuple):
    """An earlier prompt, or the answer to one. With no text, it is only a heading."""

    heading: str
    text: str = ""
    is_the_users: bool = False


class _Line(NamedTuple):
    rank: int
    text: str
    shorter: str = ""  # what is left of it, if anything, when it has to give way
    is_a_command: bool = False


def brief(parts: Sequence[Work | Message], room: int, room_for_messages: int = 0) -> str:
    """The works take at most `room` bytes. The messages have a room of their own, so no output can crowd them out."""
    works = [each for each in parts if isinstance(each, Work)]
    lines = [*_conversation(parts, room_for_messages), *_summary(works)]
    excess = sum(_size(line.text) for line in lines if line.rank != _MESSAGE) - room + 100  # for the remark below
    dropped_commands = sum(work.forgotten_commands for work in works)
    for rank in sorted(2 * [*range(_MESSAGE)]):  # first shortened, then dropped
        for index, line in enumerate(lines):
            if excess > 0 and line.rank == rank and line.text:
                excess -= _size(line.text) - _size(line.shorter)
                dropped_commands += line.is_a_command and not line.shorter
                lines[index] = line._replace(text=line.shorter, shorter="")
    kept = [line.text for line in lines if line.text]
    if dropped_commands:
        kept.insert(0, f"(For lack of room, this leaves out the first {count(dropped_commands, 'command')}.)")
    return "\n".join(kept)


def quotation(text: str, margin: str = ">") -> str:
    """Each line is marked, so that nothing in the text can pass for a part of the prompt."""
    return "\n".join(f"{margin} {inert(line)}" for line in text.splitlines() or ["(nothing)"])


def inert(text: str) -> str:
    """One line that does nothing. Several CLIs would attach the file that follows an `@`, secrets and all."""
    return printable(text, keep="\t").replace("@", "\\@")


def _size(text: str) -> int:
    return len(text.encode(errors="replace")) + bool(text)


def _conversation(parts: Sequence[Work | Message], room: int) -> Iterator[_Line]:
    """Short messages stay whole, and the long ones share what is left."""
    parts = _latest_turns(parts, room)
    texts = {each: _message(each, room) for each in parts if isinstance(each, Message)}
    share = _fair_share([_size(texts[each]) for each in parts if isinstance(each, Message)], room)
    for part in parts:
        if isinstance(part, Message):
            yield _Line(_MESSAGE, _within(texts[part], share, _margin(part)))
        elif part.is_of_an_earlier_turn:
            yield from (each._replace(rank=min(each.rank, _OF_AN_EARLIER_TURN)) for each in _story(part))
        else:
            yield from _story(part)


def _latest_turns(parts: Sequence[Work | Message], room: int) -> Sequence[Work | Message]:
    """If not even a little of every message fits: the first turn, which often sets the task, and the latest ones."""

    def least(some: Sequence[Work | Message]) -> int:
        messages = (each for each in some if isinstance(each, Message))
        return sum(min(_size(_message(each, _SHORTEST_MESSAGE)), _SHORTEST_MESSAGE) for each in messages)

    starts = [n for n, each in enumerate(parts) if isinstance(each, Message) and each.is_the_users]
    if (excess := least(parts) - room) <= 0:
        return parts
    for left_out, (start, end) in enumerate(pairwise(starts[1:]), 1):
        remark = Message(f"\n(For lack of room, this leaves out {count(left_out, 'turn')} here.)")
        if (excess := excess - least(parts[start:end])) + least([remark]) <= 0:
            return [*parts[: starts[1]], remark, *parts[end:]]
    return parts


def _message(message: Message, room: int) -> str:
    text = message.text.strip()
    return f"{message.heading}\n{quotation(_both_ends(text, room), _margin(message))}" if text else message.heading


def _margin(message: Message) -> str:
    return "|" if message.is_the_users else ">"


def _fair_share(sizes: Collection[int], room: int) -> int:
    """The most that each may take, if those that need less leave the rest to the others."""
    for taken, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - taken)):
            return share
        room -= size
    return max(sizes, default=0)


def _within(quoted: str, size: int, margin: str) -> str:
    if _size(quoted) <= size:
        return quoted
    gap, whole = f"\n(For lack of room, the middle is left out.)\n{margin} ...", quoted.encode(errors="replace")
    half = (size - _size(gap)) // 2
    start, end = (each.decode(errors="ignore") for each in (whole[:half], whole[-half:]))
    return start + gap + end.lstrip("@")  # the cut may have taken its backslash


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
        yield _Line(_COMMAND, full, short, is_a_command=True)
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
