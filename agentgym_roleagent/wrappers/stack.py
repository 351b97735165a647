"""Builds the wrappers in the order that gives the right numbers."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from agentgym_roleagent.envs.profile import Profile
from agentgym_roleagent.types import Response, TextEnv
from agentgym_roleagent.wrappers.agent_in_world import AgentInWorld
from agentgym_roleagent.wrappers.base import layers
from agentgym_roleagent.wrappers.edit_act import EditAct
from agentgym_roleagent.wrappers.hindsight import Hindsight
from agentgym_roleagent.wrappers.offer_spans import OfferSpans
from agentgym_roleagent.wrappers.parse_reply import ParseReply
from agentgym_roleagent.wrappers.prompt import Prompt, PromptFunction
from agentgym_roleagent.wrappers.record_episodes import RecordEpisodes
from agentgym_roleagent.wrappers.state_hash import StateHash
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
    hindsight: Mapping[str, Any] | None = None,
    parser: Callable[[str], Response] | None = None,
    system: str | None = None,
    examples: Sequence[Mapping[str, str]] = (),
    template: str | None = None,
    reply_style: str | None = None,
    spans: str | None = None,
) -> TextEnv:
    """Make `env` give prompts and take replies.

    Inner to outer: `OfferSpans`, `ParseReply`, `StateHash`, `WorldInAgent`, `Prompt`, `EditAct`,
    `RecordEpisodes`, `Hindsight`, `AgentInWorld`. If `env` has its own parser, state hash, prompt
    or recording, that is kept, unless an argument replaces it.

    Args:
        style, history, system, examples, template: Those of `Prompt`.
        state_key: The `key` of `StateHash`.
        wia, editact, hindsight, aiw: The arguments of the optional wrappers: `{}` for the
            defaults, and None to leave the wrapper out.
        record_to: The `path` of `RecordEpisodes`.
        parser, reply_style: The `parser` and `style` of `ParseReply`. The latter is the prompt's,
            unless that is a function.
        spans: The `form` of `OfferSpans`, which is otherwise left out.
    """
    optional = {"wia": wia, "editact": editact, "hindsight": hindsight, "aiw": aiw}
    for name, arguments in optional.items():
        if not isinstance(arguments, Mapping | None):
            raise TypeError(f"{name} must be a dict of arguments, or None; got {arguments!r}.")
    has = {kind for layer in layers(env) for kind in type(layer).__mro__}
    # An outside agent writes its own prompts, and reads the replies itself.
    outside = Profile.of(env).writes_requests
    if spans is not None:
        env = OfferSpans(env, spans)
    if not outside and (parser or ParseReply not in has):
        env = ParseReply(env, parser, style=reply_style or ("think" if callable(style) else style))
    if state_key != "observation" or StateHash not in has:
        env = StateHash(env, state_key)
    if wia is not None:
        env = WorldInAgent(env, **{"brief": (reply_style or style) == "brief", **wia})
    keeps_its_prompt = Prompt in has and not (callable(style) or template)
    if not outside and (not keeps_its_prompt or system or examples or history == "all"):
        # The raw style passes on whatever the env gives, and so its own prompt.
        style = "raw" if keeps_its_prompt else style
        env = Prompt(
            env, style, history=history, system=system, examples=examples, template=template
        )
    if editact is not None:
        env = EditAct(env, **editact)
    if record_to is not None or RecordEpisodes not in has:
        env = RecordEpisodes(env, record_to)
    if hindsight is not None:
        env = Hindsight(env, **hindsight)
    return env if aiw is None else AgentInWorld(env, **aiw)
