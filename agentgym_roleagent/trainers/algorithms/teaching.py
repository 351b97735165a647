"""What a judge's verdicts and revisions teach. docs/methods.md says why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from agentgym_roleagent.settings.training import AdvantageConfig, EditActConfig
from agentgym_roleagent.types import Episode, Revision, Step


@dataclass(frozen=True, slots=True)
class Verdicts:
    """What they add to an advantage."""

    noisy: float
    critical: float

    @classmethod
    def of(cls, settings: EditActConfig, advantage: AdvantageConfig) -> Self:
        # About the advantage of a win, in a group that wins half.
        is_all_own = advantage.function and not advantage.function.takes("built_in")
        normalised = advantage.divide_by_std or is_all_own
        unit = 1.0 if normalised else advantage.reward_scale / 2
        return cls(-unit * settings.penalty, unit * settings.bonus)

    def advantage(self, step: Step, earned: float) -> float:
        """`earned` is the executed turn's, which in an edited step was not the policy's."""
        if step.edited:
            return self.noisy
        verdict = step.intervention.verdict if step.intervention else None
        return earned + {"noisy": self.noisy, "critical": self.critical}.get(verdict or "", 0.0)


def objective(groups: Sequence[Sequence[Episode]]) -> Iterator[Revision]:
    for place, group in enumerate(groups):
        for member, episode in enumerate(group):
            for number, step in enumerate(episode.steps):
                if step.edited and step.valid:
                    yield Revision("", step.action, group=place, episode=member, step=number)
