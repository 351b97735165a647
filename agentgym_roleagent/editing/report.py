"""What editing did, and what it cost."""

import collections
import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any, Self

from agentgym_roleagent.types import VERDICTS, Episode, Intervention

_WORTH = {"critical": 1.0, "exploratory": 0.5, None: 0.25, "noisy": 0.0}


@dataclasses.dataclass
class EditReport:
    """What EditAct did over the turns that it has seen, and what that cost.

    Attributes:
        verdicts: How many turns got each verdict.
        outcomes: How many turns had each `Intervention.outcome`.
        tokens: The tokens that editing added to the agent's own.
        seconds: The time that it added.
    """

    verdicts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    outcomes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    tokens: int = 0
    seconds: float = 0.0

    @property
    def turns(self) -> int:
        """The number of turns seen, judged or not."""
        return self.outcomes.total()

    @property
    def edit_rate(self) -> float:
        """The share of the turns that were edited; 0 if there were none."""
        return self.outcomes["edited"] / max(self.turns, 1)

    @property
    def judged_share(self) -> float:
        """The share of the turns put to the judge that got a verdict; 1 if there were none."""
        asked = self.turns - self.outcomes["not_judged"]
        return 1 - self.outcomes["judge_failed"] / max(asked, 1)

    def add(self, intervention: Intervention, seconds: float = 0.0) -> None:
        """Count one turn's `intervention`, which took `seconds`."""
        if intervention.verdict:
            self.verdicts[intervention.verdict] += 1
        self.outcomes[intervention.outcome] += 1
        self.tokens += intervention.tokens
        self.seconds += seconds

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> Self:
        """Add up the interventions in `episodes`. Records hold no times, so `seconds` is 0."""
        report = cls()
        for episode in episodes:
            for step in episode.steps:
                if step.intervention:
                    report.add(step.intervention)
        return report

    def as_dict(self) -> dict[str, Any]:
        """Return the totals, with `turns` and `edit_rate`, as plain values for JSON."""
        return {
            "turns": self.turns,
            "edit_rate": self.edit_rate,
            "verdicts": {verdict: self.verdicts[verdict] for verdict in VERDICTS},
            "outcomes": dict(sorted(self.outcomes.items())),
            "tokens": self.tokens,
            "seconds": self.seconds,
        }

    def __str__(self) -> str:
        turns, outcomes = max(self.turns, 1), self.outcomes
        mix = ", ".join(f"{self.verdicts[each] / turns:.0%} {each}" for each in VERDICTS)
        return (
            f"{self.turns} turns: {mix}; {self.edit_rate:.1%} edited, and {outcomes['not_judged']} "
            "taken for answers. The judge failed on "
            f"{outcomes['judge_failed']} and the revision on {outcomes['revision_failed']}. "
            f"Added to each turn: {self.tokens / turns:.0f} tokens, "
            f"{1000 * self.seconds / turns:.0f} ms."
        )


def worth(verdict: str | None) -> float:
    return _WORTH[verdict]


def best_episode(episodes: Sequence[Episode]) -> Episode:
    """Return the episode whose steps the judge liked best on average: episode-level Best@N.

    Rewards play no part, and the earliest of equals wins.

    Args:
        episodes: Attempts at one task, recorded around `EditAct`, as a rule with `mode="observe"`.
    """

    def merit(episode: Episode) -> float:
        judged = [step.intervention for step in episode.steps if step.intervention]
        if not judged:
            raise ValueError("These episodes hold no verdicts; record them around EditAct.")
        return statistics.fmean(worth(each.verdict) for each in judged)

    return max(episodes, key=merit)
