"""Priorities over tasks, and the probabilities that they give."""

import numpy as np

from agentgym_roleagent.types import Floats

_NEGLIGIBLE = 1e-9


class Distribution:
    """p = what is left, spread evenly, + min((1 - floor)·priority / (total + inertia), cap).

    Each failed attempt adds 1 to the total, so steering fades with the failures that caused it.
    """

    def __init__(
        self, size: int, floor: float, half_life: float, max_share: float | None, fade_in: bool
    ) -> None:
        if not 0 < floor <= 1:
            raise ValueError(f"floor must be above 0 and at most 1; got {floor!r}.")
        if not 0 < half_life < np.inf:
            raise ValueError(f"half_life must be a positive number; got {half_life!r}.")
        if max_share is not None and not 1 / size < max_share <= 1:
            raise ValueError(
                f"max_share must be above an even share, 1/{size}, and at most 1; "
                f"got {max_share!r}."
            )
        self.priority = np.zeros(size)
        self.solved = np.zeros(size)
        """The share of its episodes that each task's latest attempt won."""
        self.success = 0.0
        """The share that recent attempts won, which ages as priorities do."""
        self._fade_in = fade_in
        self._floor = floor
        self._half_life = half_life
        if max_share is None:
            max_share = max(0.02, 4 / size)
        self._cap = max_share - 1 / size
        # About a tenth of the total that failing every attempt would build up.
        self._inertia = half_life / 8

    def steering(self) -> Floats:
        share = (1 - self._floor) / (self.priority.sum() + self._inertia)
        if self._fade_in:
            share *= self.success**2
        steering: Floats = np.minimum(self.priority * share, self._cap)
        return steering

    def probabilities(self) -> Floats:
        steering = self.steering()
        probabilities: Floats = steering + (1 - steering.sum()) / len(steering)
        return probabilities

    def record(self, solved: dict[int, float], gained: Floats) -> None:
        """Age every priority by these attempts, release what they solved, and add `gained`."""
        rows, shares = list(solved), np.array(list(solved.values()))
        self.solved[rows] = shares
        self.priority[rows] *= 1 - shares
        kept = 0.5 ** (len(rows) / self._half_life)
        self.priority *= kept
        if rows:
            self.success = kept * self.success + (1 - kept) * float(shares.mean())
        self.priority[self.priority < _NEGLIGIBLE] = 0
        self.priority += gained
