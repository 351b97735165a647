"""Builds the wrappers in the order that gives the right numbers."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from agentgym_roleagent.roles.situation import Situation
from agentgym_roleagent.types import TextEnv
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
) -> TextEnv:
    """Make `env` give prompts and take replies.

    Inner to outer: `ParseReply`, `StateHash`, `WorldInAgent`, `Prompt`, `RecordEpisodes`. `wia`
    holds `WorldInAgent`'s arguments: `{}` for its defaults, and None to leave it out.
    """
    if not isinstance(wia, Mapping | None):
        raise TypeError(f"wia must be a dict of WorldInAgent's arguments, or None; got {wia!r}.")
    env = StateHash(ParseReply(env), state_key)
    if wia is not None:
        env = WorldInAgent(env, **wia)
    return RecordEpisodes(Prompt(env, style, history=history), record_to)
