"""ProGPO (arXiv 2607.22724): where a whole group fails, favour the episodes that saw most."""

from collections.abc import Sequence

import numpy as np

from agentgym_roleagent.credit.rows import normalise
from agentgym_roleagent.trainers.algorithms.dynamic import returns_differ
from agentgym_roleagent.types import Episode


def advantages(groups: Sequence[Sequence[Episode]], weight: float) -> dict[int, list[list[float]]]:
    """For the groups that it applies to, by their numbers. Partial rewards are a better signal."""
    stuck = {
        number: group
        for number, group in enumerate(groups)
        if not (any(each.success for each in group) or returns_differ(group))
    }
    return {
        number: _of_a_group(group, weight * len(stuck) / len(groups))
        for number, group in stuck.items()
    }


def _of_a_group(episodes: Sequence[Episode], weight: float) -> list[list[float]]:
    progress = np.array([*map(_progress, episodes)])
    scores = weight * normalise(progress, np.zeros(len(episodes), np.intp), True, ddof=0)
    return [
        [score] * len(each.steps) for score, each in zip(scores.tolist(), episodes, strict=True)
    ]


def _progress(episode: Episode) -> float:
    seen = {episode.final_observation, *(step.observation for step in episode.steps)}
    return (len(seen) - 1) / len(episode.steps)
