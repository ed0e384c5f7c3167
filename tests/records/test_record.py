"""What a job's record keeps of an agent's output, and what it leaves out."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.job_records import begun, create, end_attempt, finish, run_command, write_sample
from turnout.agents import events
from turnout.records import redaction
from turnout.records import writer as writing
from turnout.records.formats import EVENT_TYPES, event_to_json
from turnout.records.record import Changed, Denied, Examined, Launching
from turnout.records.results import Check, Denial, Usage
from turnout.records.store import JobStore

SECRET = "hunter2-of-the-second-account"


@pytest.fixture
def store():
    return JobStore(Path.cwd())


def kept(store, kind=object):
    return [each for attempt in store.read("t").attempts for each in attempt.events if isinstance(each, kind)]


def test_every_type_of_event_is_read_back_as_it_was(store):
    write_sample(store)
    first, second = store.read("currency").attempts
    found = first.events + [each for each in second.events if not isinstance(each, events.Usage)]
    assert {type(each) for each in found} == set(EVENT_TYPES.values())
    with begun() as writer:
        for event in found:
            writer.add(event)
    assert kept(store) == found
    assert events.Retry(events.Complaint("Too many requests", 429), 2) in found


def test_no_new_type_of_event_is_forgotten():
    assert set(events.Event.__args__) - set(EVENT_TYPES.values()) == {events.Activity, events.Model}


def test_pieces_of_text_are_joined_and_only_the_last_usage_is_kept(store):
    with begun() as writer:
        for event in [
            *(events.Text("Hel", True), events.Activity(), events.Usage(1, 1), events.Text("lo", True)),
            *(events.Model("m"), events.ToolCall("1", "ls", {}), events.Text("Bye", True), events.Usage(5, None)),
            events.Text("Again"),
        ]:
            writer.add(event)
        assert writer.record.attempts[0].events[-1] == events.Text("Again")
    assert [each.text for each in kept(store, events.Text)] == ["Hello", "Bye", "Again"]
    assert kept(store, events.Usage) == [events.Usage(5, None)]
    assert len(kept(store)) == 5


def test_usage_is_the_sum_of_what_is_known(store):
    with begun() as writer:
        assert writer.record.usage == Usage()
        for event in [
            *(events.Usage(1, 1), events.Usage(10, 2)),
            *(Launching("codex", None), events.Usage(10**30, -1, float("nan"))),
            *(Launching("codex", None), events.Session("s"), events.Usage(5, None), events.Usage(7, None)),
        ]:
            writer.add(event)
    job = store.read("t")
    assert [each.usage for each in job.attempts] == [
        Usage(10, 2, unpriced_tokens=12),
        Usage(),
        Usage(7, unpriced_tokens=7),
    ]
    assert (job.usage, job.attempts[2].session_id) == (Usage(17, 2, unpriced_tokens=19), "s")


def test_secrets_are_redacted_everywhere_but_in_the_prompt_that_agents_get(site, store):
    writer = begun(prompt=f"use {SECRET}", environ={"API_KEY": SECRET})
    writer.learn({"API_KEY": "the-other-account", "COLOUR": "harmless"})
    text = f"harmless {SECRET} the-other-account sk-{'a' * 30}"
    writer.add(events.ToolCall("1", "login", {"password": "letmein", "deep": [{text: text}]}, events.COMMAND, text))
    for event in (events.ToolResult("1", text), events.Plan((events.Step(text, "pending"),)), events.Done(text)):
        writer.add(event)
    writer.add(events.Error(events.Complaint(text, detail=text)))
    for letter in text:
        writer.add(events.Text(letter, True))
    writer.add(Denied(Denial("Bash", text, text)))
    writer.add(Changed([text], [text], [text]))
    end_attempt(writer, "quota_exhausted", text, model=text)
    writer.add(Examined(text, Check(("curl", text), False, 1, text)))
    finish(writer, "task_failed", answer=text, error=text)
    job = store.read("t")
    assert (job.request.prompt, job.turn.shown_prompt) == (f"use {SECRET}", "use [redacted]")
    assert job.turn.answer == kept(store, events.Text)[0].text == "harmless [redacted] [redacted] [redacted]"
    assert SECRET not in repr(replace(job, request=None))
    assert [each for each in (b"the-other", b"sk-aaa", b"letmein") if each in site.stored_bytes()] == []


def test_the_start_of_a_key_in_a_stream_never_reaches_the_disk(site):
    writer = begun(environ={"API_KEY": SECRET})
    writer.add(events.Text(f"I found {SECRET[:12]}", True))
    assert b"I found" in site.stored_bytes()
    assert SECRET[:12].encode() not in site.stored_bytes()


@given(st.integers(0, 90_000), st.integers(0, 100), st.sampled_from([" ", f" {'@' * 3000} "]))
def test_no_cut_leaves_a_part_of_a_secret(length, shift, filler):
    clipper = redaction.Clipper()
    clipper.learn({"A_TOKEN": "@" * 3000, "B_TOKEN": "%" * 40})
    unit = "%" * 40 + filler
    text = "x" * shift + unit * (length // len(unit)) + "y" * shift
    for clipped in (clipper.end(text, 500), clipper.ends(text, 500)):
        assert len(clipped) <= 500
        assert not {"@", "%"} & set(clipped)


def test_long_things_are_clipped_and_short_ones_are_not(store):
    with begun() as writer:
        run_command(writer, "short", "x" * redaction.LONGEST_OUTPUT)
        run_command(writer, "long", "start " + "x" * 5_000_000 + " 3 failed")
        deep = {"content": "y" * 10**6, "many": [["z" * 1000] * 1000] * 1000, "odd": float("inf")}
        writer.add(events.ToolCall("w", "Write", deep))
        for piece in ["First", *["words "] * 100_000, "last"]:
            writer.add(events.Text(piece, True))
    short, long = (each.output for each in kept(store, events.ToolResult))
    assert short == "x" * redaction.LONGEST_OUTPUT
    assert (long[:6], long[-9:], len(long)) == ("[...]x", " 3 failed", redaction.LONGEST_OUTPUT)
    (text,) = (each.text for each in kept(store, events.Text))
    assert (text[:10], text[-10:], "[...]" in text) == ("Firstwords", "words last", True)
    assert max(len(json.dumps(event_to_json(each), allow_nan=False)) for each in kept(store)) < 10_000


@pytest.mark.parametrize("commands", [5, 100, 600])
def test_old_detail_goes_first_and_the_list_of_commands_last(store, monkeypatch, commands):
    monkeypatch.setattr(writing, "BUDGET", 60_000)
    plan = events.Plan((events.Step("The plan", "pending"),))
    with begun() as writer:
        writer.add(plan)
        for number in range(commands):
            writer.add(events.Text(f"Now for {number}"))
            run_command(writer, f"step {number}", "o" * 3000, number % 3)
    (attempt,) = store.read("t").attempts
    calls, results = kept(store, events.ToolCall), kept(store, events.ToolResult)
    first = attempt.dropped_commands
    assert attempt == writer.record.attempts[0]
    assert sum(len(json.dumps(event_to_json(each))) for each in attempt.events) < 60_000
    assert len(attempt.events) + attempt.dropped_events == 1 + 3 * commands
    assert [(call.subject, result.exit_code) for call, result in zip(calls, results, strict=True)] == [
        (f"step {number}", number % 3) for number in range(first, commands)
    ]
    assert (first > 0, results[0].output == "[...]") == (commands == 600, commands > 5)
    assert commands == 600 or results[-1].output == "o" * 3000
    assert plan in attempt.events


def test_text_that_is_not_unicode_is_kept(store):
    odd = "caf\udce9 \0"
    finish(create(prompt=odd, task_id=odd, role=odd, folder=Path("/caf\udce9")), "dirty", answer=odd)
    job = store.read(odd)
    assert (*job.request[:4], job.turn.answer) == (odd, odd, Path("/caf\udce9"), odd, odd)
