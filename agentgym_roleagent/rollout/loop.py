"""The one loop that plays an episode: in training, evaluation, demonstrations and `play`.

What the agent causes is a loss, and that includes outgrowing its model's context. What the
machinery causes is an error, and the episode has no result. Anything else stops the program.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from agentgym_roleagent._errors import BadSettingError
from agentgym_roleagent.chat.client import ChatError, TooLongError
from agentgym_roleagent.conversation import Conversation, conversation_in
from agentgym_roleagent.envs.base import EpisodeError, TaskEnv
from agentgym_roleagent.exchanges import exchange_of
from agentgym_roleagent.llm.interfaces import ContextOverflowError
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.types import Completion, Episode, Info, Task, TextEnv
from agentgym_roleagent.wrappers.base import check_task_began, inner_step_limit
from agentgym_roleagent.wrappers.record_episodes import recorder_of
from agentgym_roleagent.wrappers.recorder import stated_success

_MOST_STEPS_WITHOUT_A_LIMIT = 1000
_KNOWN_KEYS = frozenset(Info.__annotations__)


class Player:
    """Whatever chooses the replies, for one episode at a time."""

    may_block = True
    """Whether it waits for anything but the batcher."""
    reads_prompts = True

    def begin(self, env: TextEnv, seed: int) -> None:
        """Called just after the reset."""

    async def act(self, prompt: Conversation, info: Mapping[str, Any]) -> Reply:
        raise NotImplementedError


@dataclass(slots=True)
class Played:
    """It has an `episode` or an `error`, and never both."""

    episode: Episode | None = None
    error: Exception | None = None
    success_is_assumed: bool = False
    """Whether it was read from the reward, since the env did not say."""
    seconds: float = 0.0
    seconds_editing: float = 0.0
    prompt_tokens: int = 0
    reply_tokens: int = 0
    numbers: dict[str, float] = field(default_factory=dict)
    """The last value of each number in `info` that is the env's own."""
    completions: tuple[Completion, ...] = ()
    """A local model's, one a step."""
    analysis: str | None = None
    """The player's account of why it lost, if it was asked."""


async def play_episode(
    env: TextEnv,
    player: Player,
    start: Mapping[str, Any],
    seed: int = 0,
    *,
    name: tuple[Task, str] | None = None,
    after_step: Callable[[], None] = lambda: None,
) -> Played:
    """`env` records episodes, `start` has the arguments of `reset`, and `seed` is the player's.

    `name` is the task and its set, as the record should have them.
    """
    played, recorder, before = Played(), recorder_of(env), Conversation()
    steps, limited = 0, inner_step_limit(env) is not None
    try:
        observation, info = env.reset(**start)
        if asked := (start.get("options") or {}).get("task_id"):
            check_task_began(asked, info.get("task_id", asked))
        if name:
            recorder.name_task(*name)
        player.begin(env, seed)
        while "recorded_episode" not in info:
            played.numbers |= _own_numbers(info)
            if not limited and steps == _MOST_STEPS_WITHOUT_A_LIMIT:
                raise BadSettingError(
                    f"{env.unwrapped} has no step limit, and an episode has not ended in "
                    f"{steps:,} steps; set env.max_episode_steps.",
                    "env.max_episode_steps",
                )
            prompt = conversation_in(observation, info)
            try:
                reply = await player.act(prompt, info)
            except (ContextOverflowError, TooLongError) as error:
                if not steps:
                    # The agent has done nothing yet, so this says nothing about it.
                    raise TooLongError(str(error)) from None
                played.episode = recorder.episode(info, terminated=False, outgrown=True)
                return played
            if player.reads_prompts:
                recorder.exchanges.append(exchange_of(before, prompt, cut_off=reply.cut_off))
            played.prompt_tokens += reply.prompt_tokens
            played.reply_tokens += reply.reply_tokens
            observation, _, _, _, info = env.step(reply)
            steps, before = steps + 1, prompt
            after_step()
    except (EpisodeError, ChatError) as error:
        return Played(error=error)
    finally:
        if isinstance(env.unwrapped, TaskEnv):
            env.unwrapped.end_episode()
    played.episode = info["recorded_episode"]
    played.success_is_assumed = stated_success(info) is None
    played.numbers |= _own_numbers(info)
    return played


def _own_numbers(info: Mapping[str, Any]) -> dict[str, float]:
    return {
        str(key): float(value)
        for key, value in info.items()
        if key not in _KNOWN_KEYS and isinstance(value, Real | np.bool_) and math.isfinite(value)
    }
