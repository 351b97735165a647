"""Dynamic sampling (DAPO, arXiv 2503.14476): play on until enough groups have a signal."""

import math
from collections.abc import Sequence

from agentgym_roleagent.types import Episode


def has_a_signal(episodes: Sequence[Episode]) -> bool:
    """A judge's correction is one, however the episodes ended."""
    return returns_differ(episodes) or any(step.edited for each in episodes for step in each.steps)


def returns_differ(episodes: Sequence[Episode]) -> bool:
    first, *others = (math.fsum(step.reward for step in each.steps) for each in episodes)
    return not all(math.isclose(first, other, abs_tol=1e-12) for other in others)


def tasks_to_play(wanted: int, kept: int, tried: int) -> int:
    """As many as should fill the batch, at the rate so far. No round is larger than the first."""
    if not kept:
        return wanted
    return min(math.ceil(max(wanted - kept, 0) * tried / kept), wanted)
