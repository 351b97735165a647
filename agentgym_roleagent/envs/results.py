"""What the result of a user's check, agent or part of a rubric counts as."""

import math
import traceback
import warnings
from typing import Any

from agentgym_roleagent._functions import users_line, with_place, wrong_result
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.envs.outages import is_outage


def as_number(role: str, function: object, result: Any) -> float:
    if result is not None and not hasattr(result, "__float__"):
        raise wrong_result(role, function, "a finite number", result)
    if result is None or not math.isfinite(number := float(result)):
        raise EpisodeError(str(wrong_result(role, function, "a finite number", result)))
    return number


def raise_unless_the_agents_fault(role: str, error: BaseException) -> None:
    """Checks raise at an answer that they cannot read, and frameworks at a bad call.

    To leave such episodes out would never punish one.
    """
    if isinstance(error, EpisodeError):
        raise error
    if is_outage(error):
        raise EpisodeError(f"The {role} raised {with_place(error)}") from error


def warn_of(role: str, error: BaseException, effect: str) -> None:
    """The error's own text is left out, so that one fault gives one warning."""
    kind, place = type(error).__name__, users_line(traceback.extract_tb(error.__traceback__))
    warnings.warn(f"The {role} raised {kind} (in {place}). {effect}", stacklevel=1)
