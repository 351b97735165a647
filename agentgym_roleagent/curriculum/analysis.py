"""What the curriculum asks of an analyst."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from agentgym_roleagent.curriculum.taxonomies import Taxonomy
from agentgym_roleagent.types import Episode, FailureMode, Task


@dataclass(frozen=True, slots=True)
class Candidate:
    """A task from the library, with its `failure`; or one that stands for all worded like it."""

    task: Task
    failure: FailureMode | None = None


@dataclass(frozen=True, slots=True)
class Shortlist:
    """A task that has just failed, and tasks that might exercise the same weakness."""

    task: Task
    failure: FailureMode
    candidates: tuple[Candidate, ...]


class FailureAnalyst(Protocol):
    """Both methods answer a whole batch. Where an answer is None, the rules give one."""

    def analyse(
        self, episodes: Sequence[Episode], taxonomy: Taxonomy
    ) -> Sequence[FailureMode | None]: ...

    def select(self, shortlists: Sequence[Shortlist]) -> Sequence[Sequence[int] | None]:
        """For each shortlist, the positions of the candidates worth practising."""
