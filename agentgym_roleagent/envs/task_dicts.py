"""A user's tasks, which are dicts: from a list or a file, whole or one split of them."""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from agentgym_roleagent._support import digest
from agentgym_roleagent.envs.base import ListedTasks
from agentgym_roleagent.envs.files.opening import PathLike, as_path
from agentgym_roleagent.envs.files.rows import read_rows
from agentgym_roleagent.envs.files.store import stamp
from agentgym_roleagent.envs.splitting import places_in
from agentgym_roleagent.types import Task

GivenTasks: TypeAlias = Iterable[Mapping[str, Any]] | PathLike
_Rows: TypeAlias = tuple[tuple[str, str, str], ...]


class Listing(ListedTasks):
    def __init__(self, rows: _Rows, split: str | None, test_share: float) -> None:
        if not rows:
            raise ValueError("tasks is empty. Each env needs a list, and not a used-up generator.")
        [(commonest, count)] = Counter(row[0] for row in rows).most_common(1)
        if count > 1:
            raise ValueError(f"Several tasks have the id {commonest!r}.")
        places: Sequence[int] = range(len(rows))
        if split is not None:
            places = places_in(split, test_share, (row[1] for row in rows))
        super().__init__(Task(*rows[place]) for place in places)
        self.places = {rows[place][0]: place for place in places}
        """Of each task's dict, among those of all the splits."""
        self.name = digest(rows)[:8] + (f"/{split}" if split else "")


# A run makes hundreds of envs with the same tasks.
_listing = functools.lru_cache(maxsize=8)(Listing)


def load_tasks(
    tasks: GivenTasks, split: str | None, test_share: float
) -> tuple[Listing, Sequence[Mapping[str, Any]]]:
    if isinstance(tasks, str | os.PathLike):
        path = as_path(tasks, "tasks").absolute()
        return _in_a_file(path, stamp(path), split, test_share)
    given = [*tasks]
    return _listing(tuple(map(_row, range(len(given)), given)), split, test_share), given


@functools.lru_cache(maxsize=8)
def _in_a_file(
    path: Path, version: str, split: str | None, test_share: float
) -> tuple[Listing, Sequence[Mapping[str, Any]]]:
    rows, given = _read(path, version)
    return Listing(rows, split, test_share), given


@functools.lru_cache(maxsize=4)
def _read(path: Path, _version: str) -> tuple[_Rows, list[dict[str, Any]]]:
    rows, given = dict[str, tuple[str, str, str]](), list[dict[str, Any]]()
    for place, row in enumerate(read_rows(path, "question")):
        if not (question := row.text("question").strip()):
            raise row.missing("question", "question")
        if (task_id := row.text("id").strip() or str(place)) in rows:
            raise row.error(f"the id {task_id!r:.80} is already used")
        rows[task_id] = task_id, question, row.text("kind").strip()
        given.append(row.as_dict() | {"question": question})
    if not rows:
        raise ValueError(f"{path} holds no tasks.")
    return (*rows.values(),), given


def _row(place: int, task: object) -> tuple[str, str, str]:
    if not isinstance(task, Mapping) or not isinstance(task.get("question"), str):
        raise ValueError(f"Task {place} must be a dict with text in 'question'; got {task!r:.80}.")
    return str(task.get("id", place)), task["question"], str(task.get("kind", ""))
