"""`RoleAgent-ALFWorld-v0`."""

import functools
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agentgym_roleagent._support import check_choice, derive_seed
from agentgym_roleagent.envs.alfworld import dataset, generator, wording
from agentgym_roleagent.envs.alfworld.achievements import Achievements
from agentgym_roleagent.envs.alfworld.expert import Expert
from agentgym_roleagent.envs.alfworld.game import Game
from agentgym_roleagent.envs.alfworld.goals import TASK_TYPES, goal_from_description
from agentgym_roleagent.envs.alfworld.native import NativeEngine, load_scene
from agentgym_roleagent.envs.alfworld.official import OfficialEngine
from agentgym_roleagent.envs.alfworld.verdicts import Labeller
from agentgym_roleagent.envs.base import ListedTasks, Outcome, TaskEnv, check_count
from agentgym_roleagent.envs.workers import TIMEOUT
from agentgym_roleagent.types import Task

_PLACING = re.compile(r"(put|move) .+ (?:in/on|in|on|to) .+")


class ALFWorldEnv(TaskEnv):
    """Household tasks in text. The reward is 1.0 on the winning step.

    Args:
        split: `train`, `valid_seen` or `valid_unseen` for the official games, or
            `generated/train`, `generated/valid` or `generated/test`. The default is `train` where
            the official games are installed; otherwise it is `generated/train`, with a warning.
            `train/tuning` has a tenth of the rooms of `train`, and `train/rest` the others.
        data_dir: The folder that holds `json_2.1.1`.
        engine: `native`, or `textworld` for the official engine.
        task_types: Keep only these of `TASK_TYPES`.
        size: Of generated rooms: `tiny`, `small`, `medium` or `full` (the default).
        games: How many games to generate.
        render_mode: `ansi` makes `render()` return the latest observation.
        workers, timeout: The official engine's most worker processes, and the seconds to wait.

    >>> import gymnasium
    >>> env = gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test", size="tiny")
    >>> observation, info = env.reset(seed=0)
    >>> env.step("inventory")[0]
    'You are not carrying anything.'
    """

    domain = "household"
    failure_taxonomy = "alfworld"
    lists_actions = True
    task_sets = ("alfworld/", *(f"generated/{size}/" for size in generator.SIZES))
    _goes_on_after_the_end = True

    def __init__(
        self,
        split: str | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        engine: str = "native",
        *,
        task_types: str | Sequence[str] | None = None,
        size: str | None = None,
        games: int | None = None,
        render_mode: str | None = None,
        workers: int | None = None,
        timeout: float = TIMEOUT,
    ) -> None:
        check_choice("engine", engine, ("native", "textworld"))
        kinds = _select_kinds(task_types)
        self._games = _open_games(split, data_dir, kinds, size, games)
        task_set = self._games.name + (f"[{','.join(kinds)}]" if kinds != TASK_TYPES else "")
        listing = ListedTasks(task for task in self._games.tasks if task.kind in kinds)
        if not listing.tasks:
            raise ValueError(f"The task set {task_set} holds no solvable game.")
        super().__init__(task_set, listing, render_mode)
        self._engine = NativeEngine() if engine == "native" else OfficialEngine(workers, timeout)
        self.may_block = engine != "native"
        self._warned_of_grammar = False
        self._achievements: Achievements | None = None

    def close(self) -> None:
        super().close()
        self._engine.close()

    def state_key(self) -> str:
        """Text that is equal for equal true states. It shows hidden state: never prompt with it."""
        self._running()
        return f"{self._task.id} {self._engine.state_key()}"

    def expert(self, *, omniscient: bool = False, seed: int = 0, ordered: bool = False) -> Expert:
        """Return a scripted player, `(observation, info) -> Response`, for the episode just begun.

        It uses only what an agent could see, unless `omniscient`. `seed` shuffles its search,
        unless that is `ordered` by name and number, which a small model learns sooner.
        """
        self._check_just_reset()
        game, order = self._game, None if ordered else seed
        if omniscient:
            scene = load_scene(game)
            return Expert(scene.goal, scene, order)
        goal = goal_from_description(game.description)
        if goal is None:
            raise ValueError(
                f"The expert cannot read the task {game.description!r}. Pass omniscient=True."
            )
        return Expert(goal, seed=order)

    @staticmethod
    def shorten(observation: str) -> str:
        """The kinds of object in view, with no numbers, or one word for what happened."""
        return wording.shortened(observation)

    def achieved(self) -> list[tuple[Task, range]]:
        """The tasks that the last step has completed, each with the steps that went into it."""
        self._running()
        if self._achievements is None:
            native = self._engine if isinstance(self._engine, NativeEngine) else None
            self._achievements = Achievements(self._game, native)
        goals = self._achievements.after(self._commands)
        phrasing = derive_seed(self._task.id, len(self._commands)) if goals else 0
        return [
            (Task(self._task.id, goal.description(phrasing), goal.kind), steps)
            for goal, steps in goals
        ]

    def labeller(self) -> Labeller:
        """A second engine at the start of this game, whose `verdict` labels commands."""
        self._running()
        engine = Labeller()
        engine.reset(self._game)
        return engine

    @classmethod
    def held_out(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Add `valid_unseen`, or `generated/test` without the official games."""
        if "split" in arguments:
            return dict(arguments)
        generated = "size" in arguments or "games" in arguments
        installed = "valid_unseen" in dataset.installed_splits(dataset.default_data_dir())
        official = "data_dir" in arguments or (installed and not generated)
        return {**arguments, "split": "valid_unseen" if official else "generated/test"}

    @classmethod
    def with_changes(cls, arguments: Mapping[str, Any], **changes: Any) -> dict[str, Any]:
        """An official split rules out `size` and `games`."""
        ruled_out = ("size", "games") if changes.get("split") in dataset.CHOICES else ()
        return {key: value for key, value in arguments.items() if key not in ruled_out} | changes

    @classmethod
    def simulator(cls, task_set: str, tasks: Sequence[Task], data_dir: Path | None) -> TaskEnv:
        """An env that has `tasks`, which were recorded in `task_set`."""
        source, *rest = task_set.partition("[")[0].split("/")
        if source == "alfworld":
            return cls(rest[0], data_dir)
        each_kind = 1 + max(int(task.id.rpartition("-")[2]) for task in tasks)
        return cls(f"generated/{rest[-1]}", size=rest[0], games=each_kind * len(TASK_TYPES))

    def _begin(self, task: Task) -> Outcome:
        self._game = self._games.load(task)
        self._commands: list[str] = []
        self._achievements = None
        return Outcome(self._engine.reset(self._game), self._engine.admissible)

    def _act(self, action: str) -> Outcome:
        valid = action.strip() in self._engine.admissible
        if not valid:
            self._warn_of_other_grammar(action.strip(), self._game)
        self._commands.append(action.strip() if valid else "")
        observation, had_won = self._engine.step(action), self._running().success
        won = had_won or self._engine.won
        return Outcome(
            observation,
            self._engine.admissible,
            valid,
            reward=float(won and not had_won),
            score=float(won),
            success=won,
            terminated=won,
        )

    def _warn_of_other_grammar(self, command: str, game: Game) -> None:
        placing = None if self._warned_of_grammar else _PLACING.fullmatch(command)
        if placing and placing[1] != game.place_verb:
            self._warned_of_grammar = True
            warnings.warn(
                f"This game's grammar has no {placing[1]!r} command; it places objects with "
                f"{wording.place_command(game.place_verb, 'X', 'Y')!r}. ALFWorld 0.4 changed "
                "'put' to 'move', so the prompt or agent may be meant for the other release.",
                stacklevel=4,
            )


def _select_kinds(task_types: str | Sequence[str] | None) -> tuple[str, ...]:
    if task_types is None:
        return TASK_TYPES
    wanted = list(task_types) if isinstance(task_types, list | tuple | set) else [task_types]
    if not wanted:
        raise ValueError("task_types is empty; leave it out to play all six.")
    for kind in wanted:
        check_choice("A task type", kind, TASK_TYPES)
    return tuple(kind for kind in TASK_TYPES if kind in wanted)


def _open_games(
    split: str | None,
    data_dir: str | os.PathLike[str] | None,
    kinds: Sequence[str],
    size: str | None,
    count: int | None,
) -> dataset.OfficialGames | generator.GeneratedGames:
    folder = dataset.default_data_dir() if data_dir is None else Path(data_dir).expanduser()
    if split is None and data_dir is None and not dataset.installed_splits(folder):
        _warn_of_missing_games(folder)
        split = "generated/train"
    split = "train" if split is None else split
    check_choice("split", split, (*dataset.CHOICES, *generator.SPLITS))

    if split in dataset.CHOICES:
        if size is not None or count is not None:
            raise ValueError(f"size and games are for generated splits, and {split!r} is official.")
        return dataset.OfficialGames(folder, split)
    if data_dir is not None:
        raise ValueError(f"data_dir is for official splits, and {split!r} is generated.")
    size = "full" if size is None else size
    check_choice("size", size, generator.SIZES)
    count = generator.SPLITS[split] if count is None else count
    check_count("games", count)
    return generator.GeneratedGames(split, size, kinds, count)


@functools.cache  # Once a process, however many envs it makes.
def _warn_of_missing_games(folder: Path) -> None:
    warnings.warn(
        f"No official ALFWorld games in {folder}, so this env plays generated games, which are not "
        f"the benchmark. Run `{dataset.DOWNLOAD_COMMAND}` to get the official ones, or pass "
        "split='generated/train' to silence this.",
        stacklevel=2,
    )
