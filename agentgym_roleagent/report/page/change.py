"""How success changed between two plays of the same tasks."""

import statistics
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from agentgym_roleagent.report.intervals import Estimate, over_tasks, paired_over_tasks, tries_of
from agentgym_roleagent.report.page.survey import Facts
from agentgym_roleagent.report.table import points
from agentgym_roleagent.runs.reader import StoredRun

Tries = Mapping[Hashable, Sequence[bool]]
"""For each task, whether each try at it won."""


@dataclass(frozen=True, slots=True)
class Change:
    """Success on the tasks that were played both times."""

    before: float
    after: float
    tasks: int
    gain: Estimate
    better: frozenset[Hashable]
    worse: frozenset[Hashable]

    @classmethod
    def between(cls, before: Tries, after: Tries) -> Self | None:
        pairs = {
            task: (statistics.fmean(before[task]), statistics.fmean(after[task]))
            for task in before
            if task in after
        }
        if not pairs:
            return None
        return cls(
            before=statistics.fmean(then for then, _ in pairs.values()),
            after=statistics.fmean(now for _, now in pairs.values()),
            tasks=len(pairs),
            gain=paired_over_tasks([now - then for then, now in pairs.values()]),
            better=frozenset(task for task, (then, now) in pairs.items() if now > then),
            worse=frozenset(task for task, (then, now) in pairs.items() if now < then),
        )

    @property
    def beyond_noise(self) -> bool:
        return self.gain.beyond_noise

    @property
    def noise(self) -> str:
        return "beyond noise" if self.beyond_noise else "within noise"

    def movement(self) -> str:
        return f"{movement(self.before, self.after)} on {counted(self.tasks, 'task')}"

    def evidence(self) -> str:
        return (
            f"It did better on {counted(len(self.better), 'task')} and worse on "
            f"{len(self.worse):,}: {points(self.gain.mean, self.gain.margin, '+')} points."
        )


def held_out_change(episodes: Sequence[Facts]) -> Change | None:
    """From the first of these evaluations to the last."""
    ends = sorted({each.iteration for each in episodes})
    if len(ends) < 2:
        return None

    def tries_at(end: int) -> Tries:
        return tries_of((each.task.id, each.success) for each in episodes if each.iteration == end)

    return Change.between(tries_at(ends[0]), tries_at(ends[-1]))


def judges_change(run: StoredRun) -> Change | None:
    return Change.between(scored_tries(run, "judge-off"), scored_tries(run, "judge-on"))


def success_with_interval(tries: Tries) -> tuple[float, float, float]:
    """As `roleagent eval` gives them: every task weighs the same."""
    shares = [statistics.fmean(each) for each in tries.values()]
    return statistics.fmean(shares), *over_tasks(shares, sum(map(len, tries.values())))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def scored_tries(run: StoredRun, stage: str) -> Tries:
    scored = [each for each in run.results if each.stage == stage and each.error is None]
    return tries_of((each.task_id, each.success) for each in scored)


def movement(before: float, after: float) -> str:
    if after == before:
        return f"stayed at {after:.1%}"
    return f"{'rose' if after > before else 'fell'} from {before:.1%} to {after:.1%}"
