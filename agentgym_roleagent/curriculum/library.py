"""The failure library, and the shortlists drawn from it and from the task set."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from agentgym_roleagent.curriculum.analysis import Candidate, Shortlist
from agentgym_roleagent.curriculum.retrieval import (
    DenseIndex,
    Encoder,
    Index,
    LexicalIndex,
    task_text,
)
from agentgym_roleagent.types import FailureMode, Floats, Task

# A share of the task set that a shortlist stays under, or it would steer nowhere.
_WIDEST = 1 / 4


class Library:
    """The latest failure of each task under each type. When it is full, the oldest goes."""

    def __init__(self, capacity: int, failures: Iterable[FailureMode] = ()) -> None:
        self.capacity = capacity
        self._failures = collections.OrderedDict[tuple[str, str], FailureMode]()
        self.add(failures)

    def add(self, failures: Iterable[FailureMode]) -> None:
        for failure in failures:
            self._failures.pop((failure.task_id, failure.type), None)
            self._failures[failure.task_id, failure.type] = failure
            if len(self._failures) > self.capacity:
                self._failures.popitem(last=False)

    def __iter__(self) -> Iterator[FailureMode]:
        return iter(self._failures.values())


class Catalogue:
    """The task set, indexed by wording. Tasks that are worded alike share one text."""

    def __init__(self, tasks: Sequence[Task], encoder: Encoder | None) -> None:
        self.tasks = tasks
        self.row_of = {task.id: row for row, task in enumerate(tasks)}
        texts = collections.defaultdict[str, int](itertools.count().__next__)
        self.text_of = np.array([texts[task_text(task)] for task in tasks])
        self._examples = [tasks[row] for row in np.unique(self.text_of, return_index=True)[1]]
        self._index: Index = DenseIndex([*texts], encoder) if encoder else LexicalIndex([*texts])

    def shortlists(
        self,
        failures: Sequence[FailureMode],
        library: Iterable[FailureMode],
        size: int,
        need: Floats,
    ) -> list[Shortlist]:
        """A third from failures of the same type, and the rest from all tasks, tried or not.

        Tasks whose `need` is 0 are left out.
        """
        queries = self._index.encode([failure.query for failure in failures])
        size = min(size, max(int(_WIDEST * len(self._examples)), 1))
        earlier = self._earlier(library, {failure.type for failure in failures}, need)
        recalled: list[list[Candidate]] = [[] for _ in failures]
        for type_, by_text in earlier.items():
            asking = [number for number, failure in enumerate(failures) if failure.type == type_]
            among = np.array([*by_text])
            found = self._index.search([queries[each] for each in asking], size // 3 + 1, among)
            for number, texts in zip(asking, found, strict=True):
                others = [by_text[text] for text in texts.tolist()]
                recalled[number] = [
                    Candidate(self._task(other), other)
                    for other in others
                    if other.task_id != failures[number].task_id
                ][: size // 3]

        needed = np.bincount(self.text_of, need) > 0
        shortlists = []
        nearest = self._index.search(queries, 2 * size)
        for failure, old, texts in zip(failures, recalled, nearest, strict=True):
            new = [Candidate(self._examples[text]) for text in texts[needed[texts]].tolist()]
            shortlists.append(Shortlist(self._task(failure), failure, (*old, *new)[:size]))
        return shortlists

    def _earlier(
        self, library: Iterable[FailureMode], types: set[str], need: Floats
    ) -> dict[str, dict[int, FailureMode]]:
        """For each type, the latest failure under each text whose task is still unsolved."""
        failures = [failure for failure in library if failure.type in types]
        rows = [self.row_of[failure.task_id] for failure in failures]
        earlier = collections.defaultdict[str, dict[int, FailureMode]](dict)
        for failure, text, left in zip(
            failures, self.text_of[rows].tolist(), need[rows], strict=True
        ):
            if left:
                earlier[failure.type][text] = failure
        return earlier

    def _task(self, failure: FailureMode) -> Task:
        return self.tasks[self.row_of[failure.task_id]]
