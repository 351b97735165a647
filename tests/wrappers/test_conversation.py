"""`Prompt(history="all")`, and the brief style."""

import itertools

import gymnasium
import pytest

from agentgym_roleagent import wrappers
from agentgym_roleagent.envs.alfworld import ALFWorldEnv
from agentgym_roleagent.llm.interfaces import ContextOverflowError

REPLIES = [
    "<think>Hm.</think><action>inventory</action>",
    "no action here.",
    "<action>look</action>",
]


def rooms():
    return gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test", size="tiny")


def with_a_system_message(situation):
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": situation.observation},
    ]


@pytest.mark.parametrize(
    "options",
    [
        *({"style": style} for style in ("think", "action", "compact", "brief", "raw")),
        {"style": with_a_system_message},
        {"style": lambda situation: situation.observation},
        {"template": "{step}: {history}{observation}", "system": "Be brief."},
    ],
)
def test_each_prompt_adds_the_whole_reply_and_one_message(options):
    env = wrappers.Prompt(wrappers.ParseReply(rooms()), history="all", **options)
    first = env.reset(seed=0)[0]
    prompts = [first.messages, *(env.step(reply)[0].messages for reply in REPLIES)]
    for (before, after), reply in zip(itertools.pairwise(prompts), REPLIES, strict=True):
        assert after[:-1] == [*before, {"role": "assistant", "content": reply}]
        assert after[-1]["role"] == "user" and "Welcome" not in after[-1]["content"]
    assert "You are not carrying anything." in prompts[1][-1]["content"]
    prompts[0][0]["content"] = "changed by the agent"
    assert env.step("look")[0].startswith(first) and env.reset(seed=0)[0] == first


def test_a_hint_that_does_not_fit_is_left_out():
    def agent(prompt, info):
        if len(prompt) > len(first):
            raise ContextOverflowError
        return "<action>look</action>"

    env = wrappers.wrap(rooms(), history="all", editact={"mode": "hint", "agent": agent})
    first, _ = env.reset(seed=0)
    assert env.step("<action>dance</action>")[4]["response"].command == "look"


def test_a_revision_takes_the_proposals_place():
    env = wrappers.wrap(rooms(), history="all", editact={})
    env.reset(seed=0)
    prompt, *_, info = env.step("<action>dance</action>")
    assert prompt.messages[-2]["content"] == info["intervention"].executed
    assert "dance" not in prompt.messages[-2]["content"].partition("<action>")[2]


@pytest.mark.parametrize(
    ("observation", "short"),
    [
        ("You arrive at loc 3. On the desk 1, you see a cd 2, a cd 1, and a pen 1.", "cd cd pen"),
        ("You arrive at desk 1. On the desk 1, you see a cd 2, a cd 1, and a pen 1.", "cd cd pen"),
        ("You open the safe 1. The safe 1 is open. In it, you see nothing.", "nothing"),
        ("You arrive at safe 1. The safe 1 is closed.", "closed"),
        ("You put the cd 1 in/on the desk 1.", "done"),
        ("You move the cd 1 to the desk 1.", "done"),
        ("Nothing happens.", "Nothing happens."),
    ],
)
def test_both_grammars_are_shortened_alike(observation, short):
    assert ALFWorldEnv.shorten(observation) == short


def test_the_brief_style_leaves_the_record_whole():
    env = wrappers.wrap(rooms(), style="brief")
    prompt, info = env.reset(seed=0)
    assert prompt == f"{info['task']} | start" and "Welcome" in info["raw_observation"]
