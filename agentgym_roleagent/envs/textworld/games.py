"""The games to play: users' files, or seeds of one of TextWorld's challenges."""

import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentgym_roleagent._storage import reading
from agentgym_roleagent._support import check_choice, derive_seed
from agentgym_roleagent.envs.base import ListedTasks, check_count
from agentgym_roleagent.envs.files.opening import as_path
from agentgym_roleagent.envs.files.store import stamp
from agentgym_roleagent.types import Task

CHALLENGES: Mapping[str, Mapping[str, Any]] = {
    "tw-coin_collector": {"level": 5},
    "tw-cooking": {"recipe": 1, "take": 1},
    "tw-simple": {"rewards": "dense", "goal": "brief"},
    "tw-treasure_hunter": {"level": 5},
}
SPLITS = {"train": 200, "valid": 50, "test": 50}

_STORY = re.compile(r"\.z[1-8]")
_HEADER_BYTES = 64
_UNKNOWN_OBJECTIVE = "Win the game."


class Games(ListedTasks):
    def __init__(self, name: str, games: Mapping[Task, dict[str, Any]]) -> None:
        super().__init__(games)
        self.name, self.sources = name, games


def challenge_games(
    challenge: str, options: Mapping[str, Any], split: str, count: int | None
) -> Games:
    """A game is made when it is first played, so its objective is not known here."""
    check_choice("challenge", challenge, CHALLENGES)
    check_choice("split", split, SPLITS)
    if not isinstance(options, Mapping):
        raise ValueError(f"options must be a table, such as {{'level': 3}}; got {options!r}.")
    check_count("count", count := SPLITS[split] if count is None else count)
    options = {**CHALLENGES[challenge], **options}
    settings = ",".join(f"{key}={value}" for key, value in sorted(options.items()))
    # These two keep some foods for their own held-out games.
    held_out: dict[str, dict[str, object]] = {
        "tw-cooking": {"split": split},
        "tw-simple": {"test": split == "test"},
    }
    games = {}
    for number in range(count):
        task = Task(f"generated/{challenge}/{split}/{number}", _UNKNOWN_OBJECTIVE, challenge)
        seed = derive_seed(task.id) % 2**31
        own = {**held_out.get(challenge, {}), **options}
        games[task] = {"challenge": challenge, "options": own, "seed": seed}
    return Games(f"generated/{challenge}/{split}[{settings}]", games)


def game_files(games: object) -> Games:
    """`games` is a file, a folder, or a list of either."""
    listed = games if isinstance(games, list | tuple) and games else [games]
    given = [as_path(each, "games").resolve() for each in listed]
    found: dict[str, Path] = {}
    for root in given:
        for path in _in_folder(root) if root.is_dir() else [root]:
            name = path.relative_to(root.parent).with_suffix("").as_posix()
            if found.setdefault(name, path) != path:
                raise ValueError(f"{found[name]} and {path} would both be the task {name!r}.")
    name = "textworld/" + "+".join(path.name for path in given[:3]) + "+…" * (len(given) > 3)
    return _described(name, tuple(found.items()), stamp(*found.values()))


def _in_folder(folder: Path) -> list[Path]:
    paths = [
        path
        for path in sorted(folder.rglob("[!.]*"))
        if _STORY.fullmatch(path.suffix) or path.suffix == ".tw-pddl"
    ]
    if not paths:
        raise FileNotFoundError(f"{folder} holds no .z8 or .tw-pddl game.")
    return paths


@functools.lru_cache(maxsize=4)
def _described(name: str, files: tuple[tuple[str, Path], ...], _stamp: str) -> Games:
    games = {
        Task(task_id, _objective(path), path.parent.name): {"path": str(path)}
        for task_id, path in files
    }
    return Games(name, games)


def _objective(path: Path) -> str:
    if path.suffix == ".ulx":
        raise ValueError(f"TextWorld no longer plays {path.name}. Give the .json beside it.")
    if _STORY.fullmatch(path.suffix):
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
        if len(header) < _HEADER_BYTES or not 1 <= header[0] <= 8:
            raise ValueError(f"{path} is not a Z-machine game.")
        if not path.with_suffix(".json").is_file():
            raise FileNotFoundError(f"{path} needs the .json that tw-make wrote beside it.")
        path = path.with_suffix(".json")
    elif path.suffix not in (".json", ".tw-pddl"):
        raise ValueError(f"{path} is not a .z8, .json or .tw-pddl game.")
    with reading(path, "a TextWorld game"):
        game = {**json.loads(path.read_bytes())}
        if not {"world", "pddl_problem"} & {*game}:
            raise KeyError("world")
    return str(game.get("objective") or _UNKNOWN_OBJECTIVE)
