"""`Rubric`."""

import asyncio
import functools
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent._event_loop import finished, outcome_of, started
from agentgym_roleagent._functions import check_signature
from agentgym_roleagent.conversation import Messages
from agentgym_roleagent.envs.results import as_number, raise_unless_the_agents_fault, warn_of
from agentgym_roleagent.types import Info

_ARGUMENTS = ("task", "answer", "messages")
_TAKEN = {*Info.__annotations__, "conversation", "crashed", "is_success", "tool_results"}


@dataclass(frozen=True, slots=True)
class _Part:
    name: str
    function: Callable[..., Any]
    weight: float
    takes: tuple[str, ...]

    @property
    def needs_the_episodes_thread(self) -> bool:
        """A task may hold what only that thread can use, such as a sqlite connection."""
        forms = self.function, type(self.function).__call__
        return "task" in self.takes and not any(map(inspect.iscoroutinefunction, forms))


class Rubric:
    """A reward in named parts, which goes wherever a `check` does. It pays their weighted sum.

    The parts also run at the step limit, where the answer is "". Each one's own value is in the
    last `info`, under its name. One that raises counts as 0, or as 1 if its weight is negative. A
    server's outage, NaN or None is an `EpisodeError` instead.

    Args:
        parts: For each name, a function and its weight. A function takes any of `task`, `answer`
            and `messages` by name, and may be `async`. The messages are the whole conversation, in
            OpenAI's form. All run at once, except that plain functions of `task` take turns.

    >>> right, brief = lambda task, answer: answer == task["gold"], lambda answer: len(answer) < 9
    >>> Rubric({"right": (right, 0.8), "brief": (brief, 0.2)})({"gold": "Paris"}, "Lyon")
    0.2
    """

    def __init__(self, parts: Mapping[str, tuple[Callable[..., Any], float]]) -> None:
        if not isinstance(parts, Mapping) or not parts:
            raise ValueError(f'A rubric needs {{"name": (function, weight)}}; got {parts!r:.80}.')
        self._parts = [_part(name, entry) for name, entry in parts.items()]
        self.names = (*parts,)
        self.full_reward = math.fsum(max(part.weight, 0) for part in self._parts) or 1.0

    def __call__(self, task: dict[str, Any], answer: Any, messages: Messages = ()) -> float:
        """The reward for this `answer` to the `task`, after these `messages`."""
        return self.total(self.values(task, answer, messages))

    def values(self, task: dict[str, Any], answer: Any, messages: Messages) -> dict[str, float]:
        """Each part's value for this `answer` to the `task`, after these `messages`."""
        given = {"task": task, "answer": answer, "messages": [*messages]}
        calls = {
            part.name: functools.partial(part.function, **{key: given[key] for key in part.takes})
            for part in self._parts
        }
        under_way = {
            part.name: started(_elsewhere(calls[part.name]))
            for part in self._parts
            if not part.needs_the_episodes_thread
        }
        calls |= {name: functools.partial(outcome_of, each) for name, each in under_way.items()}
        try:
            in_turn = sorted(self._parts, key=lambda part: part.name in under_way)
            values = {part.name: _value(part, calls[part.name]) for part in in_turn}
        finally:
            for future in under_way.values():
                future.cancel()
        return {name: values[name] for name in self.names}

    def total(self, values: Mapping[str, float]) -> float:
        """The weighted sum of these `values`."""
        return math.fsum(part.weight * values[part.name] for part in self._parts)


async def _elsewhere(call: Callable[[], Any]) -> Any:
    result = await asyncio.to_thread(call)
    return await result if inspect.isawaitable(result) else result


def _value(part: _Part, call: Callable[[], Any]) -> float:
    role, worst = f"rubric's part {part.name!r}", float(part.weight < 0)
    try:
        result = finished(call())
    except Exception as error:
        raise_unless_the_agents_fault(role, error)
        warn_of(role, error, f"It counts as {worst:g}.")
        return worst
    return as_number(f"{role}, which is", part.function, result)


def _part(name: str, entry: Any) -> _Part:
    if not isinstance(name, str) or not name or name in _TAKEN:
        raise ValueError(f"A rubric's part needs a name that `info` does not use; got {name!r}.")
    match entry:
        case (function, numbers.Real() as weight) if callable(function) and math.isfinite(weight):
            parameters = inspect.signature(function).parameters
        case _:
            raise ValueError(f"The part {name!r} must be (function, weight); got {entry!r:.80}.")
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    takes = tuple(key for key in _ARGUMENTS if takes_all or key in parameters)
    title = f"The part {name!r} can be given only task, answer and messages, so it"
    check_signature(function, title, **dict.fromkeys(takes))
    return _Part(name, function, float(weight), takes)
