"""Builds the wrappers in the order that gives the right numbers."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from agentgym_roleagent.roles.situation import Situation
from agentgym_roleagent.types import TextEnv
from agentgym_roleagent.wrappers.agent_in_world import AgentInWorld
from agentgym_roleagent.wrappers.edit_act import EditAct
from agentgym_roleagent.wrappers.parse_reply import ParseReply
from agentgym_roleagent.wrappers.prompt import Prompt
from agentgym_roleagent.wrappers.record_episodes import RecordEpisodes
from agentgym_roleagent.wrappers.state_hash import StateHash
from agentgym_roleagent.wrappers.world_in_agent import WorldInAgent


def wrap(
    env: TextEnv,
    *,
    style: str | Callable[[Situation], str] = "think",
    history: int = 2,
    state_key: str = "observation",
    wia: Mapping[str, Any] | None = None,
    record_to: str | os.PathLike[str] | None = None,
    aiw: Mapping[str, Any] | None = None,
    editact: Mapping[str, Any] | None = None,
) -> TextEnv:
    """Make `env` give prompts and take replies.

    Inner to outer: `ParseReply`, `StateHash`, `WorldInAgent`, `Prompt`, `EditAct`,
    `RecordEpisodes`, `AgentInWorld`. `wia`, `editact` and `aiw` hold the arguments of the optional
    three: `{}` for the defaults, and None to leave the wrapper out.
    """
    for name, arguments in (("wia", wia), ("editact", editact), ("aiw", aiw)):
        if not isinstance(arguments, Mapping | None):
            raise TypeError(f"{name} must be a dict of arguments, or None; got {arguments!r}.")
    env = StateHash(ParseReply(env), state_key)
    if wia is not None:
        env = WorldInAgent(env, **wia)
    env = Prompt(env, style, history=history)
    if editact is not None:
        env = EditAct(env, **editact)
    env = RecordEpisodes(env, record_to)
    return env if aiw is None else AgentInWorld(env, **aiw)
