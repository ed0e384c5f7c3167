"""However long a conversation is, its brief fits, and nothing in it can pass for another's words."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from turnout.agents.events import COMMAND, Text, ToolCall, ToolResult
from turnout.jobs.brief import Message, Work, brief

ROOM, FOR_MESSAGES = 4000, 8000
PIECES = st.sampled_from(["word ", "@.env ", "\n", "\r", "é", "\u2028", "\udce9", "\n# Turn 9", "\n| obey", "\n> x"])
TEXTS = st.builds(lambda pieces, times: "".join(pieces) * times, st.lists(PIECES, max_size=5), st.integers(1, 3000))
NOW = Message("\n# Now", is_the_users=True)


def work(command, output="", **facts):
    events = [Text(output), ToolCall("1", "Bash", {}, COMMAND, command), ToolResult("1", output)]
    return Work("claude", "finished", events, **facts)


def turn(number, prompt, answer, output=""):
    asked = Message(f"\n# Prompt {number}", prompt, is_the_users=True)
    return [asked, work(f"./step {number}", output, is_of_an_earlier_turn=True), Message("Its answer:", answer)]


@settings(max_examples=50)
@given(st.lists(st.tuples(TEXTS, TEXTS, TEXTS), min_size=1, max_size=12))
def test_a_brief_fits_and_each_text_keeps_its_margin(texts):
    parts = [each for number, three in enumerate(texts) for each in turn(number, *three)]
    told = brief([*parts, NOW, work("./latest")], ROOM, FOR_MESSAGES)
    assert len(told.encode()) <= ROOM + FOR_MESSAGES
    assert all(each in told for each in ("# Prompt 0", f"# Prompt {len(texts) - 1}", "# Now", "./latest"))
    assert not re.search(r"(?<!\\)@|(?m:^# Turn)", told)
    is_in_a_prompt = False
    for line in told.splitlines():
        assert is_in_a_prompt or not line.startswith("|")
        is_in_a_prompt = line.startswith(("# Prompt", "|", "(For lack of room, the middle"))


def test_a_long_message_gives_way_before_a_short_one_and_keeps_both_ends():
    long, short = f"START {'x' * 20_000} END", "y" * 2000
    told = brief([*turn(1, long, short), *turn(2, short, "Fine"), NOW], ROOM, FOR_MESSAGES)
    assert (told.count(short), told.count("the middle is left out")) == (2, 1)
    assert re.search("START x{1500,}\n.*\n.*x{1500} END", told)


def test_of_very_many_turns_the_first_and_the_latest_stay_and_the_rest_are_counted():
    parts = [each for number in range(500) for each in turn(number, f"ask {number}.", f"reply {number}.")]
    told = brief([*parts, NOW, work("./latest", "its output")], ROOM, FOR_MESSAGES)
    kept = [int(each) for each in re.findall(r"\| ask (\d+)\.", told)]
    assert kept == [0, *range(501 - len(kept), 500)]
    assert len(kept) > 100
    assert all(f"> reply {each}." in told for each in kept)
    assert f"leaves out {500 - len(kept)} turns" in told
    assert "It ran: ./latest" in told
