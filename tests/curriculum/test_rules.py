import pytest
from helpers import scripted
from hypothesis import given
from hypothesis import strategies as st

from agentgym_roleagent.curriculum import rules
from agentgym_roleagent.curriculum.taxonomies import TAXONOMIES

TASK = "put a hot pencil in shelf."
TAKE, HEAT = "take pencil 1 from desk 1", "heat pencil 1 with microwave 1"


@pytest.mark.parametrize(
    ("commands", "alfworld", "general", "step"),
    [
        (["look", "", ""], "action_format_error", "action_format_error", 1),
        (["look", "!walk over", "!please help"], "action_format_error", "action_format_error", 1),
        (["look", *["!open safe 1"] * 3], "repeated_failed_action", "repeated_failed_action", 2),
        ([f"!{TAKE}", f"!{HEAT}", "look"], "missing_precondition", "missing_precondition", 0),
        ([TAKE, "move pencil 1 to shelf 2"], "missing_precondition", "missing_precondition", 1),
        ([TAKE, HEAT, "put pencil 1 in/on bed 1"], "wrong_receptacle", "wrong_object", 2),
        (["look", "take mug 2 from desk 1"], "wrong_object_interaction", "wrong_object", 1),
        (["take pen 2 from desk 1"], "entity_confusion", "wrong_object", 0),
        (["take pot 2 from desk 1"], "wrong_object_interaction", "wrong_object", 0),
        (["go to bed 1", "go to desk 1"] * 3, "navigation_loop", "loop", 3),
        (["examine bed 1"] * 4, "repetitive_exploration", "loop", 2),
        (["go to bed 1", "go to desk 1"], "exhaustive_exploration_failure", "out_of_steps", 1),
        # The wrong object was put right, so it is not what lost the episode.
        (
            ["take mug 2 from desk 1", "move mug 2 to desk 1", TAKE],
            "exhaustive_exploration_failure",
            "out_of_steps",
            2,
        ),
    ],
)
def test_each_fault_is_found(commands, alfworld, general, step):
    episode = scripted(TASK, commands, observations=["start", *commands[:-1]])
    for taxonomy, expected in (("alfworld", alfworld), ("general", general)):
        failure = rules.analyse(episode, TAXONOMIES[taxonomy])
        assert (failure.type, failure.step) == (expected, step)


def test_one_command_rejected_three_times_is_the_cause_in_a_long_episode():
    commands = [f"go to drawer {number}" for number in range(30)] + [f"!{TAKE}"] * 3
    assert (
        rules.analyse(scripted(TASK, commands), TAXONOMIES["alfworld"]).type
        == "repeated_failed_action"
    )


def test_a_wrong_ending_in_each_taxonomy():
    episode = scripted("who?", ["<answer>me</answer>"], truncated=False)
    assert {name: rules.analyse(episode, each).type for name, each in TAXONOMIES.items()} == {
        "general": "wrong_outcome",
        "alfworld": "premature_give_up",
        "webshop": "premature_purchase",
        "search": "wrong_answer",
        **dict.fromkeys(("textworld", "scienceworld", "tau2"), "wrong_outcome"),
    }
    assert rules.analyse(episode, {"mine": "my own type"}).type == "wrong_outcome"


COMMANDS = st.sampled_from([TAKE, f"!{TAKE}", HEAT, "move pencil 1 to bed 1", "", "go to bed 1"])


@given(st.lists(COMMANDS | st.text(), min_size=1, max_size=9), st.booleans())
def test_any_trace_gets_a_type_and_one_of_its_steps(commands, truncated):
    episode = scripted(TASK, commands, truncated=truncated, observations=["same"] * len(commands))
    for name in ("general", "alfworld"):
        failure = rules.analyse(episode, TAXONOMIES[name])
        assert failure.type in TAXONOMIES[name] and 0 <= failure.step < len(commands)
