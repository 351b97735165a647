"""Finds the official games on disk, through an index that is cached between runs."""

import contextlib
import functools
import json
import os
import tempfile
from pathlib import Path

from agentgym_roleagent._support import digest
from agentgym_roleagent.envs.alfworld.game import Game, read_game
from agentgym_roleagent.envs.files.store import cache_root
from agentgym_roleagent.types import Task

SPLITS = ("train", "valid_seen", "valid_unseen")
CHOICES = (*SPLITS, "train/tuning", "train/rest")
RELEASE_FOLDER = "json_2.1.1"
GAME_FILE = "game.tw-pddl"
DOWNLOAD_COMMAND = "roleagent data download alfworld"
_INDEX_VERSION = 1


def default_data_dir() -> Path:
    """The folder that the `alfworld` package uses, so that one download serves both."""
    return Path(os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld").expanduser()


def installed_splits(data_dir: Path) -> tuple[str, ...]:
    root = data_dir / RELEASE_FOLDER
    return tuple(split for split in SPLITS if any(root.glob(f"{split}/*/*/{GAME_FILE}")))


class OfficialGames:
    def __init__(self, data_dir: Path, split: str) -> None:
        self.name = f"alfworld/{split}"
        self._root = data_dir.absolute() / RELEASE_FOLDER
        split, _, part = split.partition("/")
        folder = self._root / split
        listing = _list_games(folder) if folder.is_dir() else ()
        if not listing:
            hint = (
                f"data_dir must be the folder that holds {RELEASE_FOLDER}."
                if (data_dir / split).is_dir()
                else f"Run `{DOWNLOAD_COMMAND}`, or pass split='generated/train'."
            )
            raise FileNotFoundError(f"No ALFWorld games for split {split!r} in {folder}. {hint}")
        self.tasks = _load_tasks(folder, listing)
        if part:
            self.tasks = tuple(
                each for each in self.tasks if _is_for_tuning(each) == (part == "tuning")
            )

    def load(self, task: Task) -> Game:
        path = self._root / task.id / GAME_FILE
        return _read_game(path, _stamp(path))


def _is_for_tuning(task: Task) -> bool:
    """A task's folder ends with the number of its room."""
    return task.id.split("/")[1].endswith("3")


def _stamp(path: str | Path) -> str:
    status = os.stat(path)  # noqa: PTH116 - pathlib would double the time to list a split
    return f"{status.st_size}:{status.st_mtime_ns}"


@functools.lru_cache(maxsize=64)
def _read_game(path: Path, stamp: str) -> Game:
    return read_game(path)


def _list_games(folder: Path) -> tuple[tuple[str, str], ...]:
    """Each game's `task folder/trial folder`, with a stamp that changes when its file does."""
    listing = []
    for task in os.scandir(folder):
        # The official loader skips these two families, which are not part of the benchmark.
        if not task.is_dir() or "movable" in task.name or "Sliced" in task.name:
            continue
        for trial in os.scandir(task):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                listing.append((f"{task.name}/{trial.name}", _stamp(f"{trial.path}/{GAME_FILE}")))
    return tuple(sorted(listing))


@functools.lru_cache(maxsize=8)
def _load_tasks(folder: Path, listing: tuple[tuple[str, str], ...]) -> tuple[Task, ...]:
    index = cache_root() / f"alfworld-{digest(folder)}.json"
    header = {"version": _INDEX_VERSION, "files": digest(listing)}
    # A missing, stale or damaged index is rebuilt.
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(index.read_bytes())
        if all(stored[key] == value for key, value in header.items()):
            return tuple(Task(*row) for row in stored["tasks"])

    rows = []
    for name, _ in listing:
        game = read_game(folder / name / GAME_FILE)
        if game.solvable:
            rows.append((f"{folder.name}/{name}", game.description, name.partition("-")[0]))
    # A read-only home costs time, nothing else.
    with contextlib.suppress(OSError):
        index.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=index.parent) as staging:
            partial = Path(staging, index.name)
            partial.write_text(json.dumps({**header, "tasks": rows}))
            partial.replace(index)
    return tuple(Task(*row) for row in rows)
