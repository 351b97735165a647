"""What the wrappers share: their base class, and their view of the rest of the stack."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import gymnasium
from gymnasium.wrappers import TimeLimit

from agentgym_roleagent.editing.replies import is_marked_up
from agentgym_roleagent.envs.base import TaskEnv
from agentgym_roleagent.response import parse_response
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.response.tool_schemas import definitions
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import Response, StepResult, TextEnv


class TextWrapper(gymnasium.Wrapper[str, str, str, str], gymnasium.utils.RecordConstructorArgs):
    reads_predictions = False
    """Whether this wrapper scores the `<predict>` tags of an action."""
    horizon = 0
    records = False
    adds_to_record = True
    edits = False

    def __init__(self, env: TextEnv, **arguments: Any) -> None:
        if self.adds_to_record and any(each.records for each in own_layers(env)):
            raise ValueError(
                f"RecordEpisodes would miss what {type(self).__name__} adds; put it outermost."
            )
        gymnasium.utils.RecordConstructorArgs.__init__(self, **arguments)
        gymnasium.Wrapper.__init__(self, env)
        if isinstance(env.observation_space, gymnasium.spaces.Text):
            # That space garbles observations in an async vector env.
            self.observation_space = TextSpace()
        self._is_innermost = not any(own_layers(env))

    def _step_env(self, action: str) -> StepResult:
        """Step the env inside. A wrapper that is used alone reads a whole reply for it."""
        response = self._read_alone(action) if self._is_innermost else None
        sent = action if response is None else response.command
        observation, reward, terminated, truncated, info = self.env.step(sent)
        if response is not None:
            valid = response.format_ok and bool(info.get("valid", True))
            info = {**info, "response": response, "valid": valid}
        return observation, float(reward), terminated, truncated, info

    def _read_alone(self, action: object) -> Response | None:
        """None, if the action should go to the env as it is."""
        if not (isinstance(action, str) and is_marked_up(action)):
            return None
        base, is_tagged = self.env.unwrapped, "<action>" in action.lower()
        if not isinstance(base, TaskEnv):
            # Another env may read such tags itself.
            if is_tagged:
                warnings.warn(
                    f"{base} gets the whole reply, tags and all. To send it only the action, put "
                    f"wrappers.ParseReply inside {type(self).__name__}.",
                    stacklevel=4,
                )
            return None
        takes_whole_replies = base.writes_requests or (base.tool_schemas and not is_tagged)
        return (
            None
            if takes_whole_replies
            else parse_response(action, cut_off=Reply.of(action).cut_off)
        )


class Shared:
    """Gymnasium deep-copies a wrapper's arguments into its spec; a model must not be copied."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def layers(env: Any) -> Iterator[Any]:
    """Yield `env` and each wrapper inside it, outermost first."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def own_layers(env: TextEnv) -> Iterator[TextWrapper]:
    return (each for each in layers(env) if isinstance(each, TextWrapper))


def tools_of(env: TextEnv) -> list[dict[str, Any]]:
    """The env's tools, in OpenAI's form."""
    if not (schemas := getattr(env.unwrapped, "tool_schemas", ())):
        raise ValueError(
            f"The tools style needs an env with tool_schemas, and {env.unwrapped} has none. "
            "Search QA and τ²-bench have them with native_tools=true."
        )
    return [{"type": "function", "function": each} for each in definitions(schemas).values()]


def inline_horizon(env: TextEnv) -> int:
    return max((each.horizon for each in own_layers(env) if each.reads_predictions), default=0)


def refuse_to_hide_predictions(name: str, env: TextEnv) -> None:
    if inline_horizon(env):
        raise ValueError(
            f"{name} would take out the <predict> tags before the wrapper inside it could score "
            "them. Put ParseReply innermost, and use only one wrapper that reads predictions."
        )


def refuse_outside_edits(name: str, env: TextEnv) -> None:
    if any(each.edits for each in own_layers(env)):
        raise ValueError(
            f"{name} outside EditAct would take a rejected proposal for what was executed."
        )


def inner_step_limit(env: TextEnv) -> int | None:
    limits = [each._max_episode_steps for each in layers(env) if isinstance(each, TimeLimit)]
    if isinstance(env.unwrapped, TaskEnv) and env.unwrapped.step_limit:
        limits.append(env.unwrapped.step_limit)
    return min(limits, default=None)


def outer_step_limit(wrapper: TextWrapper) -> int | None:
    """Call from `reset`: the tightest `TimeLimit` around `wrapper`.

    Such a limit ends episodes without telling the layers inside it. Gymnasium keeps no link to
    outer wrappers, so the call stack is the only place to find it.
    """
    limits = []
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is TimeLimit.reset.__code__:
            limit = frame.f_locals["self"]
            if any(each is wrapper for each in layers(limit)):
                limits.append(limit._max_episode_steps)
        frame = frame.f_back
    return min(limits, default=None)


def check_task_began(asked: object, began: object) -> None:
    if began != asked:
        raise ValueError(
            f"Asked for task {asked!r}, the env began {began!r}. It must start the task in reset's "
            "options['task_id']."
        )


def raw_observation(observation: str, info: Mapping[str, Any]) -> str:
    """The env's own text, whether or not a `Prompt` has replaced it."""
    text = info.get("raw_observation", observation)
    if not isinstance(text, str):
        raise TypeError(f"This wrapper needs text observations; got {type(text).__name__}.")
    return text


def executed(action: str, info: Mapping[str, Any]) -> Response:
    """What an action came to: `ParseReply`'s reading of it, or else the action as it stands."""
    response = info.get("response")
    return response if isinstance(response, Response) else Response(command=str(action))
