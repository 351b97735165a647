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
from agentgym_roleagent.chat.client import OpenAIChat
from agentgym_roleagent.chat.in_words import as_plain, with_options_said
from agentgym_roleagent.chat.truncation import TruncationCheck
from agentgym_roleagent.conversation import Conversation, PromptText
from agentgym_roleagent.envs.base import Expert, TaskEnv
from agentgym_roleagent.envs.tasks import random_action, task_set_of
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.roles.actor import write_reply
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.rollout.guard import EnvFaultError
from agentgym_roleagent.rollout.loop import Player
from agentgym_roleagent.types import Response, TextEnv


def reply_text(response: Response, style: str, writer: Function | None) -> str:
    """What a model should write to mean `response`."""
    if writer is None:
        return write_reply(response, style)
    if not isinstance(text := writer(response), str):
        raise wrong_result("writer", writer, "text", text)
    return text


class Scripted(Player):
    """`script` gives the function that plays an episode, from the env and a seed."""

    may_block = reads_prompts = False

    def __init__(
        self,
        script: Callable[[TextEnv, int], Expert],
        style: str = "think",
        writer: Function | None = None,
    ) -> None:
        self.script, self._style, self._writer = script, style, writer

    def begin(self, env: TextEnv, seed: int) -> None:
        self._respond = self.script(env, seed)

    async def act(self, prompt: Conversation, info: Mapping[str, Any]) -> Reply:
        response = self._respond(info["raw_observation"], info)
        return Reply.written(reply_text(response, self._style, self._writer), response)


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


class AtRandom(Player):
    may_block = reads_prompts = False

    def begin(self, env: TextEnv, seed: int) -> None:
        self._env, self._rng = env, random.Random(seed)

    async def act(self, prompt: Conversation, info: Mapping[str, Any]) -> Reply:
        if not (action := random_action(self._env, info, self._rng)):
            raise ValueError("The random agent needs an env that lists its admissible actions.")
        listed = action in admissible_actions(info)
        return _written(Response(command=action), "compact" if listed else "action")


class OwnAgent(Player):
    def __init__(self, function: Function) -> None:
        self._function = function.check("agent", "observation", "info")

    async def act(self, prompt: Conversation, info: Mapping[str, Any]) -> Reply:
        # Its errors pass as they are, since those of a server cost only this episode.
        reply = finished(self._function.load()(PromptText(prompt), dict(info)))
        if isinstance(reply, Response):
            return _written(reply, "think")
        if not isinstance(reply, str):
            raise wrong_result("agent", self._function, "text", reply)
        return _from_a_server(reply, prompt)


class Chatting(Player):
    """`chat` is a `ChatModel`'s method. It is given as much of the structure as it takes."""

    def __init__(self, chat: Callable[..., Any], send_seed: bool = False) -> None:
        self._chat, self._send_seed = chat, send_seed
        self._takes_tools = Function(chat).takes("tools")
        self._is_served = isinstance(getattr(chat, "__self__", None), OpenAIChat)

    def begin(self, env: TextEnv, seed: int) -> None:
        # Servers take a signed 32-bit seed.
        self._seeds = (derive_seed(seed, call) % 2**31 for call in itertools.count())
        self._truncation = TruncationCheck()

    async def act(self, prompt: Conversation, info: Mapping[str, Any]) -> Reply:
        fields: dict[str, Any] = {"seed": next(self._seeds)} if self._send_seed else {}
        if self._is_served:
            fields |= prompt.options.as_dict()
        else:
            prompt = with_options_said(prompt, can_force_a_call=False)
        if self._takes_tools:
            fields |= {"tools": [*prompt.tools]} if prompt.tools else {}
            messages = [message.as_dict() for message in prompt]
        else:
            messages = as_plain(prompt)
        match replies := finished(self._chat([messages], **fields)):
            case [str(text)]:
                reply = _from_a_server(text, prompt)
                self._truncation.check(prompt, reply.prompt_tokens)
                return reply
        raise wrong_result("method", self._chat, "a list with a text for each request", replies)


def _written(response: Response, style: str) -> Reply:
    return Reply.written(write_reply(response, style), response)


def _from_a_server(text: str, prompt: Conversation) -> Reply:
    reply = Reply.of(text)
    # A server does not show its template. But a model that was asked to reason, and was cut off
    # before it closed any reasoning, was most likely still at it.
    if reply.cut_off and "</think>" in prompt.text:
        reply.began_in_reasoning = True
    return reply
