"""`Curriculum`."""

import collections
import dataclasses
import os
import statistics
import threading
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from agentgym_roleagent._storage import (
    from_json,
    reading,
    task_digest,
    to_json,
    write_atomically,
)
from agentgym_roleagent.curriculum import rules, taxonomies
from agentgym_roleagent.curriculum.analysis import Candidate, FailureAnalyst, Shortlist
from agentgym_roleagent.curriculum.distribution import Distribution
from agentgym_roleagent.curriculum.library import Catalogue, Library
from agentgym_roleagent.curriculum.retrieval import Encoder
from agentgym_roleagent.types import Episode, FailureMode, Floats, Task

_VERSION = 1
# The part of a failure's priority that stays with the failed task, when others are selected.
_OWN_SHARE = 0.2
# Envs in threads may share a curriculum. A lock of its own would stop it from being pickled.
_LOCK = threading.Lock()


@dataclasses.dataclass(frozen=True, slots=True)
class _Stored:
    tasks: int
    task_digest: str
    priority: dict[str, float]
    solved: dict[str, float]
    counts: dict[str, int]
    failures: tuple[FailureMode, ...]
    success: float = 0.0


class Curriculum:
    """Draws tasks, favouring those that share a cause with recent failures (arXiv 2606.10917).

    Args:
        tasks: `Task`s, or bare ids, which then serve as their descriptions.
        analyst: A `roles.Analyst`. Without one, and wherever its answer cannot be read, rules
            read the trace.
        encoder: Maps a list of texts to their embeddings, for a faiss index. Without one, tasks
            are found by their words.
        taxonomy: `general`, `alfworld`, `webshop`, `search`, `textworld`, `scienceworld`, `tau2`,
            or a dict of your own failure types and their meanings.
        fade_in: Whether steering grows with the square of recent success. While most episodes
            fail, an even draw finds failures enough, and steering only narrows it.
        floor: The share of draws that always stays uniform.
        half_life: The number of attempts in which a priority halves. The episodes of one task
            in one `update` are one attempt.
        max_share: The highest probability of any one task. The default is 2%, or four times an
            even share if that is more.
        shortlist: The most candidates that the analyst selects from, for each failed task.
        capacity: The most failures that the library keeps.

    Attributes:
        counts: Totals of `analyses` and `selections`, and of those in which rules stood in for
            the analyst: `analysis_fallbacks` and `selection_fallbacks`.

    >>> curriculum = Curriculum(["heat an egg", "heat a mug", "find a pen", "find a key"])
    >>> curriculum.probabilities()
    array([0.25, 0.25, 0.25, 0.25])
    """

    def __init__(
        self,
        tasks: Iterable[Task | str],
        *,
        analyst: FailureAnalyst | None = None,
        encoder: Encoder | None = None,
        taxonomy: str | taxonomies.Taxonomy = "general",
        fade_in: bool = False,
        floor: float = 0.3,
        half_life: float = 64,
        max_share: float | None = None,
        shortlist: int = 32,
        capacity: int = 10_000,
    ) -> None:
        if analyst is not None and not (hasattr(analyst, "analyse") and hasattr(analyst, "select")):
            raise TypeError(f"analyst must be a roles.Analyst(chat_model); got {analyst!r:.80}.")
        for name, value in (("shortlist", shortlist), ("capacity", capacity)):
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"{name} must be a positive whole number; got {value!r}.")
        self.tasks = _as_tasks(tasks)
        self.counts = dict.fromkeys(
            ("analyses", "analysis_fallbacks", "selections", "selection_fallbacks"), 0
        )
        self._analyst = analyst
        self._taxonomy = taxonomies.resolve(taxonomy)
        self._shortlist = shortlist
        self._distribution = Distribution(len(self.tasks), floor, half_life, max_share, fade_in)
        self._library = Library(capacity)
        self._catalogue = Catalogue(self.tasks, encoder)

    @classmethod
    def for_env(
        cls, env: Any, *, tasks: Iterable[Task | str] | None = None, **settings: Any
    ) -> Self:
        """Make a curriculum that suits an env.

        Args:
            env: Gives its `tasks`, and its `failure_taxonomy` if it has one.
            tasks: `Task`s or ids to use in place of the env's. Needed if it lists none.
            **settings: Further arguments of `Curriculum`.
        """
        base = env.unwrapped
        settings.setdefault("taxonomy", getattr(base, "failure_taxonomy", "general"))
        if tasks is None and not hasattr(base, "tasks"):
            raise ValueError(f"{base} lists no tasks; pass tasks=[...] with their ids.")
        return cls(base.tasks if tasks is None else tasks, **settings)

    @property
    def failures(self) -> tuple[FailureMode, ...]:
        """The library, oldest first: the latest failure of each task under each type."""
        with _LOCK:
            return tuple(self._library)

    def probabilities(self) -> Floats:
        """Return the chance of each of `tasks` in a single draw, in their order."""
        with _LOCK:
            return self._distribution.probabilities()

    def draw(self, count: int = 1, *, seed: int | np.random.Generator | None = None) -> list[Task]:
        """Draw tasks by their `probabilities`. This leaves the curriculum as it was.

        Args:
            count: How many different tasks to draw.
            seed: A seed, or a NumPy generator to draw from. With None, the draw is not repeatable.
        """
        if not 0 <= count <= len(self.tasks):
            raise ValueError(f"Cannot draw {count} different tasks from {len(self.tasks)}.")
        rng = np.random.default_rng(seed)
        rows = rng.choice(len(self.tasks), count, replace=False, p=self.probabilities())
        return [self.tasks[row] for row in rows]

    def update(self, episodes: Iterable[Episode]) -> list[FailureMode]:
        """Learn from finished training episodes, and return the failed ones' failure modes.

        The analyst gets one batch to analyse and one to select from. If it raises, nothing changes.

        Args:
            episodes: Won and lost episodes alike, all of this curriculum's tasks.
        """
        episodes = list(episodes)
        outcomes = collections.defaultdict(list)
        for episode in episodes:
            outcomes[self._row(episode.task.id)].append(episode.success)
        solved = {row: statistics.fmean(wins) for row, wins in outcomes.items()}
        with _LOCK:
            need = 1 - self._distribution.solved
        need[list(solved)] = [1 - share for share in solved.values()]

        counts = collections.Counter[str]()
        failures = self._analyse([episode for episode in episodes if not episode.success], counts)
        gained = np.zeros(len(self.tasks))
        if failures:
            shortlists = self._catalogue.shortlists(
                _commonest_by_task(failures), self.failures, self._shortlist, need
            )
            gained = self._priorities(shortlists, self._select(shortlists, counts), need)
        with _LOCK:
            self._distribution.record(solved, gained)
            self._library.add(failures)
            self.counts = {name: total + counts[name] for name, total in self.counts.items()}
        if counts["analysis_fallbacks"] > counts["analyses"] / 2:
            warnings.warn(
                "Most of the analyst's replies could not be read, so rules stood in for it. Use a "
                "more capable model, or give it more tokens.",
                stacklevel=2,
            )
        return failures

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what has been learnt to a JSON file at `path`. The settings are not part of it."""

        def by_id(values: Floats) -> dict[str, float]:
            return {self.tasks[row].id: float(values[row]) for row in np.flatnonzero(values)}

        with _LOCK:
            priority, solved = by_id(self._distribution.priority), by_id(self._distribution.solved)
            failures, success = tuple(self._library), self._distribution.success
        digest = task_digest(self.tasks)
        stored = _Stored(len(self.tasks), digest, priority, solved, self.counts, failures, success)
        write_atomically(Path(path), to_json(stored, _VERSION))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Replace what has been learnt by what a curriculum of the same tasks saved at `path`."""
        with reading(path, "a curriculum of these tasks"):
            stored = from_json(_Stored, Path(path).read_bytes(), _VERSION)
            if stored.task_digest != task_digest(self.tasks):
                raise ValueError(f"it is of another set, with {stored.tasks} tasks")
            priority, solved = np.zeros((2, len(self.tasks)))
            for values, by_id in ((priority, stored.priority), (solved, stored.solved)):
                values[[self._row(task_id) for task_id in by_id]] = list(by_id.values())
            in_range = (priority >= 0) & (priority < np.inf) & (solved >= 0) & (solved <= 1)
            if not (in_range.all() and 0 <= stored.success <= 1):
                raise ValueError("its numbers are out of range")
            for failure in stored.failures:
                self._row(failure.task_id)
            counts = {name: stored.counts[name] for name in self.counts}
        with _LOCK:
            self._distribution.priority, self._distribution.solved = priority, solved
            self._distribution.success = stored.success
            self._library = Library(self._library.capacity, stored.failures)
            self.counts = counts

    def __contains__(self, task_id: object) -> bool:
        return task_id in self._catalogue.row_of

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Gymnasium deep-copies a wrapper's arguments, and envs must go on sharing this one.
        return self

    def _row(self, task_id: str) -> int:
        if task_id not in self:
            raise ValueError(f"The task {task_id!r} is not one of the curriculum's.")
        return self._catalogue.row_of[task_id]

    def _analyse(
        self, episodes: Sequence[Episode], counts: collections.Counter[str]
    ) -> list[FailureMode]:
        answers: Sequence[FailureMode | None] = [None] * len(episodes)
        if self._analyst is not None and episodes:
            answers = self._analyst.analyse(episodes, self._taxonomy)
            counts["analysis_fallbacks"] = sum(answer is None for answer in answers)
        counts["analyses"] = len(episodes)
        return [
            answer or rules.analyse(episode, self._taxonomy, self.tasks[self._row(episode.task.id)])
            for episode, answer in zip(episodes, answers, strict=True)
        ]

    def _select(
        self, shortlists: Sequence[Shortlist], counts: collections.Counter[str]
    ) -> list[list[Candidate]]:
        answers: Sequence[Sequence[int] | None] = [None] * len(shortlists)
        if self._analyst is not None:
            answers = self._analyst.select(shortlists)
            counts["selection_fallbacks"] = sum(answer is None for answer in answers)
        counts["selections"] = len(shortlists)
        selected = []
        for shortlist, answer in zip(shortlists, answers, strict=True):
            places = rules.select(shortlist) if answer is None else answer
            selected.append([shortlist.candidates[place] for place in places])
        return selected

    def _priorities(
        self, shortlists: Sequence[Shortlist], selected: Sequence[list[Candidate]], need: Floats
    ) -> Floats:
        """Share out each failed task's `need` between itself and the candidates selected for it."""
        text_of = self._catalogue.text_of
        need_by_text = np.bincount(text_of, need)
        by_task, by_text = np.zeros(len(need)), np.zeros(len(need_by_text))
        for shortlist, candidates in zip(shortlists, selected, strict=True):
            own = self._row(shortlist.task.id)
            by_task[own] += need[own] * (_OWN_SHARE if candidates else 1)
            for candidate in candidates:
                row, share = self._row(candidate.task.id), (1 - _OWN_SHARE) / len(candidates)
                if candidate.failure is None:
                    by_text[text_of[row]] += need[own] * share / need_by_text[text_of[row]]
                else:
                    by_task[row] += need[own] * share
        by_task += by_text[text_of] * need
        return by_task


def _as_tasks(tasks: Iterable[Task | str]) -> tuple[Task, ...]:
    listed = tuple(Task(task, task, "") if isinstance(task, str) else task for task in tasks)
    if isinstance(tasks, str) or not listed or not all(isinstance(each, Task) for each in listed):
        raise ValueError(f"tasks must hold Tasks or their ids as text; got {tasks!r:.80}.")
    [(task_id, copies)] = collections.Counter(task.id for task in listed).most_common(1)
    if copies > 1:
        raise ValueError(f"Task ids must differ, but {task_id!r} is there {copies} times.")
    return listed


def _commonest_by_task(failures: Sequence[FailureMode]) -> list[FailureMode]:
    """One failure for each task, of the type that most of its episodes had."""
    by_task = collections.defaultdict(list)
    for failure in failures:
        by_task[failure.task_id].append(failure)
    commonest = []
    for alike in by_task.values():
        type_ = statistics.mode(failure.type for failure in alike)
        commonest.append(next(failure for failure in alike if failure.type == type_))
    return commonest
