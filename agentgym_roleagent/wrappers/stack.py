"""Builds the wrappers in the order that gives the right numbers."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

from agentgym_roleagent.envs.profile import Profile
from agentgym_roleagent.types import Response, TextEnv
from agentgym_roleagent.wrappers.agent_in_world import AgentInWorld
from agentgym_roleagent.wrappers.edit_act import EditAct
from agentgym_roleagent.wrappers.parse_reply import ParseReply
from agentgym_roleagent.wrappers.prompt import Prompt, PromptFunction
from agentgym_roleagent.wrappers.record_episodes import RecordEpisodes
from agentgym_roleagent.wrappers.state_hash import StateHash
from agentgym_roleagent.wrappers.tool_use import ToolUse
from agentgym_roleagent.wrappers.world_in_agent import WorldInAgent


def wrap(
    env: TextEnv,
    *,
    style: str | PromptFunction = "think",
    history: int | Literal["all"] = 2,
    state_key: str = "observation",
    wia: Mapping[str, Any] | None = None,
    record_to: str | os.PathLike[str] | None = None,
    aiw: Mapping[str, Any] | None = None,
    editact: Mapping[str, Any] | None = None,
    parser: Callable[[str], Response] | None = None,
) -> TextEnv:
    """Make `env` give prompts and take replies.

    Inner to outer: `ParseReply`, `StateHash`, `WorldInAgent`, `Prompt`, `EditAct`,
    `RecordEpisodes`, `AgentInWorld`.

    Args:
        style, history: Those of `Prompt`.
        state_key: The `key` of `StateHash`.
        wia, editact, aiw: The arguments of the three optional wrappers: `{}` for the defaults,
            and None to leave the wrapper out.
        record_to: The `path` of `RecordEpisodes`.
        parser: That of `ParseReply`.
    """
    for name, arguments in (("wia", wia), ("editact", editact), ("aiw", aiw)):
        if not isinstance(arguments, Mapping | None):
            raise TypeError(f"{name} must be a dict of arguments, or None; got {arguments!r}.")
    # An outside agent writes its own prompts, and reads the replies itself.
    outside = Profile.of(env).writes_requests
    if not outside:
        env = ParseReply(env, parser or (ToolUse(env).read if style == "tools" else None))
    env = StateHash(env, state_key)
    if wia is not None:
        env = WorldInAgent(env, **wia)
    if not outside:
        env = Prompt(env, style, history=history)
    if editact is not None:
        env = EditAct(env, **editact)
    env = RecordEpisodes(env, record_to)
    return env if aiw is None else AgentInWorld(env, **aiw)
