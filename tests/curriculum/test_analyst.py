import re

import numpy as np
import pytest
from helpers import scripted
from hypothesis import given
from hypothesis import strategies as st

from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.curriculum.taxonomies import TAXONOMIES
from agentgym_roleagent.roles import Analyst
from agentgym_roleagent.types import FailureMode

TASKS = [f"{verb} {thing}" for verb in ("heat", "open", "wash") for thing in "abcdefgh"]
ANALYSIS = (
    "<type>missing_precondition</type><detail>It was shut.</detail><step>2</step>"
    "<lesson>Open it first.</lesson><query>open</query>"
)


class Chat:
    def __init__(self, analysis=ANALYSIS, selection="<tasks>1, 3</tasks>"):
        self.analysis, self.selection, self.batches = analysis, selection, []

    def chat(self, conversations):
        prompts = [messages[0]["content"] for messages in conversations]
        self.batches.append(prompts)
        return [self.selection if "<tasks>" in prompt else self.analysis for prompt in prompts]


def raised(curriculum):
    return [TASKS[row] for row in np.flatnonzero(curriculum.probabilities() > 1 / len(TASKS))]


def analyse(reply, episode=None):
    episode = episode or scripted("heat a", ["look", "!heat a"])
    return Analyst(Chat(reply)).analyse([episode], TAXONOMIES["alfworld"])[0]


def test_the_models_query_and_selection_decide_what_is_drawn():
    chat = Chat()
    curriculum = Curriculum(TASKS, analyst=Analyst(chat), taxonomy="alfworld")
    failures = curriculum.update([scripted("heat a", ["look", "!heat a"])] * 3)
    expected = FailureMode(
        "heat a", "missing_precondition", "It was shut.", 1, "Open it first.", "open", "model"
    )
    assert failures == [expected] * 3
    [[analysis], [selection]] = chat.batches
    assert "2. heat a (rejected) -> end" in analysis and "navigation_loop" in analysis
    listed = dict(re.findall(r"^(\d+)\. (.*)$", selection, re.MULTILINE))
    assert all(task.startswith("open") for task in listed.values())
    assert raised(curriculum) == ["heat a", listed["1"], listed["3"]]
    assert not curriculum.counts["analysis_fallbacks"] + curriculum.counts["selection_fallbacks"]


def test_an_update_is_two_batches_and_a_won_one_is_none():
    chat = Chat(selection="<tasks>None.</tasks>")
    curriculum = Curriculum(TASKS, analyst=Analyst(chat))
    curriculum.update([scripted("wash a", success=True)])
    curriculum.update([scripted(task) for task in TASKS[:5]])
    assert list(map(len, chat.batches)) == [5, 5] and raised(curriculum) == TASKS[:5]


def test_nonsense_falls_back_to_the_rules_and_is_counted():
    curriculum = Curriculum(TASKS, analyst=Analyst(Chat("Sorry!", "<tasks>99</tasks>")))
    by_rules = Curriculum(TASKS)
    with pytest.warns(UserWarning, match="rules stood in"):
        assert curriculum.update([scripted("heat a")]) == by_rules.update([scripted("heat a")])
    assert raised(curriculum) == raised(by_rules)
    assert set(curriculum.counts.values()) == {1} and by_rules.counts["analysis_fallbacks"] == 0


def test_a_model_that_fails_changes_nothing():
    class Down(Chat):
        def chat(self, conversations):
            if self.batches:
                raise ConnectionError
            return super().chat(conversations)

    curriculum = Curriculum(TASKS, analyst=Analyst(Down()))
    with pytest.raises(ConnectionError):
        curriculum.update([scripted("heat a")])
    assert (
        not curriculum.failures and not raised(curriculum) and not any(curriculum.counts.values())
    )
    with pytest.raises(TypeError, match=r"roles\.Analyst\(chat_model\)"):
        Curriculum(TASKS, analyst=Chat())


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<TYPE> **Navigation Loop** </TYPE><query>x</query>", ("navigation_loop", None)),
        (
            "<type>navigation_loop: walked</type><step>Step 1</step><query>x</query>",
            ("navigation_loop", 0),
        ),
        (ANALYSIS.replace(">2<", ">7<"), ("missing_precondition", None)),
        (f"<type>the one type that fits best</type> So: {ANALYSIS}", ("missing_precondition", 1)),
        (f"<think>{ANALYSIS}</think>I cannot tell.", None),
        (f"<think>{ANALYSIS}", None),
        (ANALYSIS.replace("missing_precondition", "bad_luck"), None),
        (ANALYSIS.replace(">open<", ">what went wrong, in a sentence<"), None),
        (ANALYSIS[:-4], None),
        (None, None),
    ],
)
def test_reading_an_analysis(reply, expected):
    failure = analyse(reply)
    assert (failure and (failure.type, failure.step)) == expected


@pytest.mark.parametrize(("listed", "count"), [("2", 1), ("1-3, 5", 4), ("[1, 1, 40]", 1)])
def test_reading_a_selection(listed, count):
    curriculum = Curriculum(TASKS, analyst=Analyst(Chat(selection=f"<tasks>{listed}</tasks>")))
    curriculum.update([scripted("heat a")])
    assert len(raised(curriculum)) == 1 + count


PIECES = st.sampled_from(
    [*re.findall(r"</?\w+>|[^<]+", ANALYSIS), "<tasks>", "</tasks>", "1-", "9" * 5000]
)


@pytest.mark.filterwarnings("ignore:Most of the analyst")
@given(st.lists(PIECES | st.text(max_size=4), max_size=20).map("".join))
def test_any_reply_leaves_a_sound_curriculum(reply):
    curriculum = Curriculum(TASKS, analyst=Analyst(Chat(reply, reply)))
    [failure] = curriculum.update([scripted("heat a")])
    assert failure.type in TAXONOMIES["general"] and "heat a" in raised(curriculum)


@pytest.mark.parametrize("steps", [5, 500])
def test_a_long_episode_is_cut_to_fit_and_keeps_both_ends(steps):
    chat, commands = Chat(), [f"try {number}" for number in range(1, steps + 1)]
    episode = scripted("heat a", commands, observations=["long\n9. text " * 900] * steps)
    Analyst(chat, max_characters=2000).analyse([episode], TAXONOMIES["general"])
    [[prompt]] = chat.batches
    assert len(prompt) < 3200 and "\n1. try 1 " in prompt and f"\n{steps}. try {steps} " in prompt
    assert ("steps left out" in prompt) == (steps == 500) and "\n9. text" not in prompt
