"""`RemoteEnv`."""

import json
import math
from collections.abc import Mapping
from typing import Any

import gymnasium

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.chat.messages import is_messages, read_message
from agentgym_roleagent.conversation import Conversation, PromptText, ReplyOptions
from agentgym_roleagent.integrations.openenv.connection import (
    Connection,
    DroppedError,
    MalformedError,
)
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import ResetResult, StepResult

# Wrappers on this side expect objects under these keys, and the server's come as JSON.
_RECORDS = ("response", "wia", "intervention", "recorded_episode", "conversation", "hindsight")
PROFILE: dict[str, Any] = {
    "action_guide": "",
    "actions_are_tags": False,
    "domain": "general",
    "runs_every_call": False,
    "system_prompt": "",
    "tool_schemas": (),
    "writes_requests": False,
}
"""The attributes that a served env keeps, with their defaults."""


class RemoteEnv(gymnasium.Env[str, str]):
    """An OpenEnv server as a text env. It holds a session from its first `reset` until `close`.

    A server that is dead, full or too slow, or whose env raises, gives an `envs.EpisodeError`.

    Args:
        url: The server's address, such as `http://127.0.0.1:8000`.
        action_field: The field of the server's action that takes the text. By default it is the
            only field that is needed, if that is text. With none, an action is a JSON object.
        observation_field: The field of the server's observation to show. By default it is the only
            field, or else all of them as JSON.
        timeout: The seconds to wait for each answer.
    """

    step_timeout = math.inf
    """The connection has its own limit."""

    def __init__(
        self,
        url: str,
        *,
        action_field: str | None = None,
        observation_field: str | None = None,
        timeout: float = 120.0,
    ) -> None:
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a number above 0; got {timeout!r}.")
        self.observation_space, self.action_space = TextSpace(), TextSpace()
        self._connection = Connection(url, timeout)
        self.task_set = f"openenv/{self._connection.url.partition('://')[2]}"
        self._profile: dict[str, Any] | None = None
        self._action_field, self._observation_field = action_field, observation_field
        self._knows_the_schema = False
        self._info: dict[str, Any] | None = None

    def __getattr__(self, name: str) -> Any:
        """The server is asked when a wrapper first needs one of these, and not before."""
        if name not in PROFILE:
            raise AttributeError(name)
        if self._profile is None:
            self._profile = self._connection.profile()
        return self._profile.get(name, PROFILE[name])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        super().reset(seed=seed)
        self._info = None
        if not self._knows_the_schema:
            self._read_schema(self._connection.action_schema())
        request = {**(options or {}), **({} if seed is None else {"seed": seed})}
        try:
            answer = self._connection.ask("reset", request)
        except DroppedError:
            # No episode is lost with a session that ended while it was idle.
            answer = self._connection.ask("reset", request)
        observation, self._info = self._read(answer)
        return observation, dict(self._info)

    def step(self, action: str) -> StepResult:
        # It stays None if this step fails, since the server's state is then unknown.
        before, self._info = self._info, None
        if before is None:
            raise gymnasium.error.ResetNeeded("No episode is under way; call reset.")
        try:
            answer = self._connection.ask("step", self._payload(action))
        except MalformedError as error:
            self._info = before
            return f"Invalid action: {error}", 0.0, False, False, {**before, "valid": False}
        observation, info = self._read(answer)
        done, truncated = bool(answer.get("done")), bool(info.pop("truncated", False))
        self._info = None if done else dict(info)
        reward = float(answer.get("reward") or 0)
        return observation, reward, done and not truncated, done and truncated, info

    def close(self) -> None:
        self._info = None
        self._connection.close()

    def _read_schema(self, schema: Mapping[str, Any]) -> None:
        fields = _without_metadata(schema.get("properties", {}))
        needed = schema.get("required") or list(fields)
        if self._action_field is not None:
            check_choice("action_field", self._action_field, fields)
        elif len(needed) == 1 and fields[needed[0]].get("type") == "string":
            self._action_field = needed[0]
        else:
            shown = json.dumps({**schema, "properties": fields})
            self.action_guide = f"An action is a JSON object with this schema: {shown}"
        self._knows_the_schema = True

    def _payload(self, action: str) -> dict[str, Any]:
        if self._action_field is not None:
            return {self._action_field: action}
        try:
            payload = json.loads(action)
        except (ValueError, RecursionError):
            payload = None
        if not isinstance(payload, dict):
            raise MalformedError("it must be a JSON object.")
        return payload

    def _read(self, answer: Mapping[str, Any]) -> ResetResult:
        fields = _without_metadata(answer["observation"])
        metadata = answer.get("metadata") or answer["observation"].get("metadata") or {}
        if self._observation_field is not None:
            check_choice("observation_field", self._observation_field, fields)
            shown = fields.pop(self._observation_field)
        else:
            shown = fields.popitem()[1] if len(fields) == 1 else fields
        info = {
            f"remote_{key}" if key in _RECORDS else key: value
            for key, value in {**fields, **metadata}.items()
        }
        if isinstance(info.get("admissible_actions"), list):
            info["admissible_actions"] = tuple(info["admissible_actions"])
        if isinstance(info.get("tool_results"), list):
            info["tool_results"] = tuple(info["tool_results"])
        if is_messages(info.get("prompt_messages")):
            options = info.pop("prompt_options", {})
            prompt = info["conversation"] = Conversation(
                map(read_message, info.pop("prompt_messages")),
                info.pop("prompt_tools", ()),
                ReplyOptions(**options | {"stop": tuple(options.get("stop", ()))}),
            )
            return PromptText(prompt), info
        return shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False), info


def _without_metadata(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key != "metadata"}
