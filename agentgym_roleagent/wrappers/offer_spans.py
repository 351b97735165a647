"""`OfferSpans`."""

import functools
import itertools
import re
from typing import Any

from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.types import ResetResult, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import TextWrapper

_BETWEEN_CLAUSES = re.compile(r"[,;:.?!]\s+")
# The spans grow as the square of this.
_MOST_CLAUSES = 24


class OfferSpans(TextWrapper):
    """Where an env lists no admissible action, this offers one for each span of the task's text.

    A span is a run of whole clauses. Under restricted decoding, a model then quotes the task, and
    need not learn to copy it.

    Args:
        form: The action, with `{span}` wherever the span goes, and `{task}` for the whole text.

    >>> import gymnasium
    >>> env = OfferSpans(gymnasium.make("RoleAgent-WebShop-v0"), "search[{span}]")
    >>> _, info = env.reset(seed=0)
    >>> f"search[{info['task']}]" in info["admissible_actions"]
    True
    """

    def __init__(self, env: TextEnv, form: str) -> None:
        if "{span}" not in form:
            raise ValueError(f"The form needs {{span}}, as in search[{{span}}]; got {form!r}.")
        super().__init__(env, form=form)
        self._form = form

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._task = str(info.get("task", observation))
        return observation, self._offering(info)

    def step(self, action: str) -> StepResult:
        observation, reward, terminated, truncated, info = self._step_env(action)
        return (
            observation,
            reward,
            terminated,
            truncated,
            info if terminated else self._offering(info),
        )

    def _offering(self, info: dict[str, Any]) -> dict[str, Any]:
        if admissible_actions(info):
            return info
        return {**info, "admissible_actions": _actions(self._task, self._form)}


@functools.lru_cache(maxsize=1024)
def _actions(task: str, form: str) -> tuple[str, ...]:
    text = task.strip().rstrip(",;:.?!")
    gaps = [*itertools.islice(_BETWEEN_CLAUSES.finditer(text), _MOST_CLAUSES - 1)]
    starts, ends = [0, *(gap.end() for gap in gaps)], [*(gap.start() for gap in gaps), len(text)]
    spans = (text[start:end] for start in starts for end in ends if start < end)
    parts = [part.replace("{task}", task) for part in form.split("{span}")]
    return tuple(span.join(parts) for span in dict.fromkeys(spans))
