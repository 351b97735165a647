"""The agents that can be evaluated, each playing one episode at a time."""

import random
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.envs.making import random_action
from agentgym_roleagent.evaluation.settings import Settings
from agentgym_roleagent.llm.batcher import Line
from agentgym_roleagent.llm.interfaces import Reply, Sampler, user_turn
from agentgym_roleagent.llm.openai_chat import ChatError, OpenAIChat
from agentgym_roleagent.response import whole_reply
from agentgym_roleagent.roles.actor import write_reply
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.rollout.agent import Agent, Decoding
from agentgym_roleagent.types import Response, TextEnv


class Player(Protocol):
    def begin(self, env: TextEnv, line: Line, seed: int) -> None:
        """Called just after the reset."""

    def act(self, prompt: str, info: Mapping[str, Any]) -> Reply: ...


def load_players(
    settings: Settings, *, concurrency: int, device: str, timeout: float, retries: int
) -> tuple[Callable[[], Player], Sampler | None]:
    """Return a maker of players, and the local model that they share, if any."""
    if settings.base_url is not None:
        served = OpenAIChat(
            settings.base_url,
            settings.agent,
            temperature=settings.temperature,
            max_tokens=settings.max_new_tokens,
            concurrency=concurrency,
            timeout=timeout,
            retries=retries,
        )
        return lambda: _Served(served), None
    if settings.agent in ("expert", "random"):
        return _Expert if settings.agent == "expert" else _Random, None
    require_extra("train", "torch", "transformers")
    from agentgym_roleagent.llm.local import load_sampler

    sampler = load_sampler(settings.agent, device, batch_size=concurrency)
    decoding = Decoding(
        temperature=settings.temperature,
        max_new_tokens=settings.max_new_tokens,
        max_role_tokens=settings.max_new_tokens,
        style=settings.style,
        restrict_actions=settings.restrict_actions,
        inline_predictions=settings.inline_horizon is not None,
    )
    return lambda: _Local(Agent(sampler, decoding), sampler, settings.max_new_tokens), sampler


class _Expert:
    def begin(self, env: TextEnv, line: Line, seed: int) -> None:
        if not hasattr(env.unwrapped, "expert"):
            raise ValueError(f"{env.unwrapped} has no expert.")
        self._expert = env.unwrapped.expert(seed=seed)

    def act(self, prompt: str, info: Mapping[str, Any]) -> Reply:
        return Reply(write_reply(self._expert(info["raw_observation"], info), "think"))


class _Random:
    def begin(self, env: TextEnv, line: Line, seed: int) -> None:
        self._env, self._rng = env, random.Random(seed)

    def act(self, prompt: str, info: Mapping[str, Any]) -> Reply:
        if not (action := random_action(self._env, info, self._rng)):
            raise ValueError("The random agent needs an env that lists its admissible actions.")
        listed = action in admissible_actions(info)
        return Reply(action if listed else write_reply(Response(command=action), "action"))


class _Served:
    def __init__(self, chat_model: OpenAIChat) -> None:
        self._chat_model = chat_model

    def begin(self, env: TextEnv, line: Line, seed: int) -> None:
        pass

    def act(self, prompt: str, info: Mapping[str, Any]) -> Reply:
        [reply] = self._chat_model.chat([user_turn(prompt)])
        return Reply(whole_reply(reply, reply.cut_off), **vars(reply))


class _Local:
    def __init__(self, agent: Agent, sampler: Any, max_new_tokens: int) -> None:
        self._agent, self._sampler, self._max_new_tokens = agent, sampler, max_new_tokens

    def begin(self, env: TextEnv, line: Line, seed: int) -> None:
        self._agent.begin_episode(line, seed)

    def act(self, prompt: str, info: Mapping[str, Any]) -> Reply:
        length = len(self._sampler.encode_prompt(user_turn(prompt)))
        if not self._sampler.fits(length, self._max_new_tokens):
            error = ChatError(
                f"A prompt of {length} tokens leaves the model no room for its reply."
            )
            error.of_this_request = True
            raise error
        return Reply.of(*self._agent.act(prompt, info))
