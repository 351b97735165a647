"""A text env in the form that OpenEnv serves. Each client's session has one."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
from openenv.core.env_server import Action, Environment, Observation, State
from pydantic_core import to_jsonable_python

from agentgym_roleagent.conversation import Conversation, conversation_in
from agentgym_roleagent.envs.factory import make_env
from agentgym_roleagent.episodes import episode_line
from agentgym_roleagent.rollout.guard import EnvFaultError, Guard, Watch
from agentgym_roleagent.types import Episode, TextEnv


class TextAction(Action):  # type: ignore[misc]
    text: str


class TextObservation(Observation):  # type: ignore[misc]
    text: str


class Session(Environment):  # type: ignore[misc]
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self._settings = settings
        # It is made by `reset`, whose errors reach the client with their cause.
        self._env: TextEnv | None = None
        self._state = State()
        self._under_way = False

    def reset(
        self, seed: int | None = None, episode_id: str | None = None, **options: Any
    ) -> TextObservation:
        self._env = self._env or Guard(make_env(self._settings), Watch())
        text, info = self._call("reset", seed=seed, options=options or None)
        self._state = State(episode_id=episode_id or uuid.uuid4().hex)
        self._under_way = True
        return _observation(text, info)

    def step(self, action: TextAction, **_: Any) -> TextObservation:
        if not self._under_way:
            raise RuntimeError("No episode is under way; call reset.")
        text, reward, terminated, truncated, info = self._call("step", action.text)
        self._state.step_count += 1
        self._under_way = not (terminated or truncated)
        # OpenEnv has only `done`.
        info = {**info, "truncated": bool(truncated and not terminated)}
        return _observation(text, info, reward=float(reward), done=not self._under_way)

    @property
    def state(self) -> State:
        return self._state

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            env.close()

    def _call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        self._under_way = False
        try:
            return getattr(self._env, method)(*arguments, **keywords)
        except EnvFaultError:
            self.close()
            raise


def _observation(text: str, info: Mapping[str, Any], **outcome: Any) -> TextObservation:
    metadata = {str(key): _as_json(value) for key, value in info.items() if key != "conversation"}
    prompt = conversation_in(text, info)
    if prompt != Conversation.of_user(text):
        metadata["prompt_messages"] = [message.as_dict() for message in prompt]
        metadata |= {"prompt_tools": prompt.tools} if prompt.tools else {}
        metadata |= {"prompt_options": each} if (each := prompt.options.as_dict()) else {}
    return TextObservation(text=str(text), metadata=metadata, **outcome)


def _as_json(value: Any) -> Any:
    if isinstance(value, Episode):
        return json.loads(episode_line(value))
    return to_jsonable_python(value, bytes_mode="base64", fallback=_plain)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)
