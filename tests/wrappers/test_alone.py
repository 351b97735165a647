"""Each wrapper, used alone, takes the reply that the prompts ask for."""

import gymnasium
import pytest
from helpers import generated

from agentgym_roleagent import wrappers

ALONE = [name for name in wrappers.__all__ if name not in ("wrap", "EditAct", "ParseReply")]
ARGUMENTS = {"OfferSpans": {"form": "{span}"}}
REPLY = "<think>What do I hold?</think><action>inventory</action><predict>Nothing.</predict>"


@pytest.mark.parametrize("name", ALONE)
@pytest.mark.parametrize("reply", [REPLY, "Thought: Hm.\nAction: inventory", "inventory"])
def test_a_built_in_env_gets_the_action(name, reply):
    env = getattr(wrappers, name)(generated(), **ARGUMENTS.get(name, {}))
    env.reset(seed=0)
    observation, *_, info = env.step(reply)
    assert info["valid"] and "You are not carrying anything." in observation


def test_another_env_gets_the_reply_and_a_warning_names_what_is_needed():
    env = wrappers.StateHash(gymnasium.make("Corridor-v0"))
    env.reset(seed=0)
    with pytest.warns(UserWarning, match="ParseReply inside StateHash"):
        env.step("<action>go</action>")
    assert env.unwrapped.received == ["<action>go</action>"]
