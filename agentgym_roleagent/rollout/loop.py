"""The one loop that plays an episode: in training, evaluation, demonstrations and `play`.

What the agent causes is a loss, and that includes outgrowing its model's context. What the
machinery causes is an error, and the episode has no result. Anything else stops the program.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Protocol

import numpy as np

from agentgym_roleagent._errors import BadSettingError
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.llm.interfaces import ContextOverflowError
from agentgym_roleagent.llm.openai_chat import ChatError, TooLongError
from agentgym_roleagent.types import Episode, Info, TextEnv
from agentgym_roleagent.wrappers.base import check_task_began, inner_step_limit
from agentgym_roleagent.wrappers.record_episodes import cut_short
from agentgym_roleagent.wrappers.recorder import stated_success

_MOST_STEPS_WITHOUT_A_LIMIT = 1000


class Player(Protocol):
    def begin(self, env: TextEnv, seed: int) -> None:
        """Called just after the reset."""

    def act(self, prompt: str, info: Mapping[str, Any]) -> str: ...


@dataclass(frozen=True, slots=True)
class Turn:
    prompt: str
    info: Mapping[str, Any]
    reply: str


@dataclass(slots=True)
class Played:
    """It has an `episode` or an `error`, and never both."""

    episode: Episode | None = None
    error: Exception | None = None
    outgrown: bool = False
    success_is_assumed: bool = False
    """Whether it was read from the reward, since the env did not say."""
    turns: list[Turn] = field(default_factory=list)
    numbers: dict[str, float] = field(default_factory=dict)
    """The last value of each number in `info` that is the env's own."""
    analysis: str | None = None
    """The player's account of why it lost, if it was asked."""


def play_episode(
    env: TextEnv,
    player: Player,
    start: Mapping[str, Any],
    seed: int = 0,
    after_step: Callable[[], None] = lambda: None,
) -> Played:
    """`env` records episodes, `start` has the arguments of `reset`, and `seed` is the player's."""
    played, limited = Played(), inner_step_limit(env) is not None
    try:
        prompt, info = env.reset(**start)
        if asked := (start.get("options") or {}).get("task_id"):
            check_task_began(asked, info.get("task_id", asked))
        player.begin(env, seed)
        while "recorded_episode" not in info:
            played.numbers |= _own_numbers(info)
            if not limited and len(played.turns) == _MOST_STEPS_WITHOUT_A_LIMIT:
                raise BadSettingError(
                    f"{env.unwrapped} has no step limit, and an episode has not ended in "
                    f"{len(played.turns):,} steps; set env.max_episode_steps.",
                    "env.max_episode_steps",
                )
            try:
                reply = player.act(prompt, info)
            except (ContextOverflowError, TooLongError) as error:
                if not played.turns:
                    # The agent has done nothing yet, so this says nothing about it.
                    raise TooLongError(str(error)) from None
                played.episode, played.outgrown = cut_short(env, info), True
                return played
            played.turns.append(Turn(prompt, info, reply))
            prompt, _, _, _, info = env.step(reply)
            after_step()
    except (EpisodeError, ChatError) as error:
        return Played(error=error)
    played.episode = info["recorded_episode"]
    played.success_is_assumed = stated_success(info) is None
    played.numbers |= _own_numbers(info)
    return played


def _own_numbers(info: Mapping[str, Any]) -> dict[str, float]:
    return {
        str(key): float(value)
        for key, value in info.items()
        if key not in Info.__annotations__
        and isinstance(value, Real | np.bool_)
        and math.isfinite(value)
    }
