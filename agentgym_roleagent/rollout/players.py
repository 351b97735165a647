"""Every player but a local model: scripts, chance, a user's function, and chat models."""

import contextlib
import functools
import inspect
import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from agentgym_roleagent._event_loop import finished
from agentgym_roleagent._functions import Function, with_place, wrong_result
from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.envs.base import Expert, TaskEnv
from agentgym_roleagent.envs.tasks import random_action, task_set_of
from agentgym_roleagent.llm.interfaces import Reply, SafePart, messages_to_read
from agentgym_roleagent.llm.tool_messages import as_native, as_plain, has_tools, tools_of
from agentgym_roleagent.llm.truncation import TruncationCheck
from agentgym_roleagent.response import Written, whole_reply
from agentgym_roleagent.roles.actor import write_reply
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.rollout.agent import reply_text
from agentgym_roleagent.rollout.guard import EnvFaultError
from agentgym_roleagent.types import Response, TextEnv


class Scripted:
    """`script` gives the function that plays an episode, from the env and a seed."""

    def __init__(
        self,
        script: Callable[[TextEnv, int], Expert],
        style: str = "think",
        writer: Function | None = None,
    ) -> None:
        self._script, self._style, self._writer = script, style, writer

    def begin(self, env: TextEnv, seed: int) -> None:
        self._respond = self._script(env, seed)

    def act(self, prompt: str, info: Mapping[str, Any]) -> str:
        response = self._respond(info["raw_observation"], info)
        return Written.of(reply_text(response, self._style, self._writer), response)


def expert_of(env: TextEnv, seed: int, arguments: Mapping[str, Any] | None = None) -> Expert:
    if not hasattr(env.unwrapped, "expert"):
        raise ValueError(f"{task_set_of(env)} has no expert.")
    make = env.unwrapped.expert
    if arguments:
        try:
            inspect.signature(make).bind(seed=seed, **arguments)
        except TypeError as error:
            raise ValueError(
                f"warm_start.expert does not suit {task_set_of(env)}: {error}"
            ) from None
        make = functools.partial(make, **arguments)
    if isinstance(env.unwrapped, TaskEnv):
        expert: Expert = make(seed=seed)
        return expert
    with _as_an_env_fault():
        own = make(seed=seed)

    def guarded(observation: str, info: Mapping[str, Any]) -> Any:
        with _as_an_env_fault():
            return own(observation, info)

    return guarded


@contextlib.contextmanager
def _as_an_env_fault() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise EnvFaultError(f"The env's expert raised {with_place(error)}") from error


class AtRandom:
    def begin(self, env: TextEnv, seed: int) -> None:
        self._env, self._rng = env, random.Random(seed)

    def act(self, prompt: str, info: Mapping[str, Any]) -> str:
        if not (action := random_action(self._env, info, self._rng)):
            raise ValueError("The random agent needs an env that lists its admissible actions.")
        listed = action in admissible_actions(info)
        return _written(Response(command=action), "compact" if listed else "action")


class OwnAgent:
    def __init__(self, function: Function) -> None:
        self._function = function.check("agent", "observation", "info")

    def begin(self, env: TextEnv, seed: int) -> None:
        pass

    def act(self, prompt: str, info: Mapping[str, Any]) -> str:
        # Its errors pass as they are, since those of a server cost only this episode.
        reply = finished(self._function.load()(prompt, dict(info)))
        if isinstance(reply, Response):
            return _written(reply, "think")
        if not isinstance(reply, str):
            raise wrong_result("agent", self._function, "text", reply)
        return _whole(reply, prompt)


class Chatting:
    """`chat` is a `ChatModel`'s method."""

    def __init__(self, chat: Callable[..., Any], send_seed: bool = False) -> None:
        self._chat, self._send_seed = chat, send_seed

    def begin(self, env: TextEnv, seed: int) -> None:
        # Servers take a signed 32-bit seed.
        self._seeds = (derive_seed(seed, call) % 2**31 for call in itertools.count())
        self._truncation = TruncationCheck()

    def act(self, prompt: str, info: Mapping[str, Any]) -> str:
        options: dict[str, Any] = {"seed": next(self._seeds)} if self._send_seed else {}
        messages = messages_to_read(prompt)
        if has_tools(messages) and Function(self._chat).takes("tools"):
            replies = self._chat([as_native(messages)], tools=tools_of(messages), **options)
        else:
            replies = self._chat([as_plain(messages)], **options)
        match finished(replies):
            case [str(reply)]:
                if isinstance(reply, Reply):
                    self._truncation.check(messages, reply.prompt_tokens)
                return _whole(reply, prompt)
        raise wrong_result("method", self._chat, "a list with a text for each request", replies)


def _written(response: Response, style: str) -> Written:
    return Written.of(write_reply(response, style), response)


def _whole(reply: str, prompt: str) -> str:
    if not isinstance(reply, Reply):
        return reply
    # A server does not show its template. But a model that was asked to reason, and was cut off
    # before it closed any reasoning, was most likely still at it.
    asked_to_reason = True if "</think>" in prompt else None
    text = whole_reply(reply, reply.cut_off, began_in_reasoning=asked_to_reason)
    part = SafePart(text, **vars(reply))
    part.written = str(reply)
    return part
