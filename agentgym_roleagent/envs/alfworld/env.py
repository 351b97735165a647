"""`RoleAgent-ALFWorld-v0`."""

import functools
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.envs.alfworld import dataset, generator, wording
from agentgym_roleagent.envs.alfworld.expert import Expert
from agentgym_roleagent.envs.alfworld.game import Game
from agentgym_roleagent.envs.alfworld.goals import TASK_TYPES, goal_from_description
from agentgym_roleagent.envs.alfworld.hindsight import Hindsight
from agentgym_roleagent.envs.alfworld.native import NativeEngine, load_scene
from agentgym_roleagent.envs.alfworld.official import OfficialEngine
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import Info, ResetResult, StepResult, Task

_PLACING = re.compile(r"(put|move) .+ (?:in/on|in|on|to) .+")


class ALFWorldEnv(gymnasium.Env[str, str]):
    """Household tasks in text. The reward is 1.0 on the winning step.

    Args:
        split: `train`, `valid_seen` or `valid_unseen` for the official games, or
            `generated/train`, `generated/valid` or `generated/test`. The default is `train` where
            the official games are installed; otherwise it is `generated/train`, with a warning.
        data_dir: The folder that holds `json_2.1.1`.
        engine: `native`, or `textworld` for the official engine.
        task_types: Keep only these of `TASK_TYPES`.
        size: Of generated rooms: `tiny`, `small`, `medium` or `full` (the default).
        games: How many games to generate.
        render_mode: `ansi` makes `render()` return the latest observation.

    >>> env = gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test", size="tiny")
    >>> observation, info = env.reset(seed=0)
    >>> env.step("inventory")[0]
    'You are not carrying anything.'
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012
    domain = "household"
    failure_taxonomy = "alfworld"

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
    ) -> None:
        check_choice("engine", engine, ("native", "textworld"))
        kinds = _select_kinds(task_types)
        self._games = _open_games(split, data_dir, kinds, size, games)
        self.task_set = self._games.name + (f"[{','.join(kinds)}]" if kinds != TASK_TYPES else "")
        self.tasks: Sequence[Task] = tuple(task for task in self._games.tasks if task.kind in kinds)
        if not self.tasks:
            raise ValueError(f"The task set {self.task_set} holds no solvable game.")
        self.observation_space = TextSpace()
        self.action_space = TextSpace()
        self.render_mode = render_mode
        self._engine = NativeEngine() if engine == "native" else OfficialEngine()
        self._game: Game | None = None
        self._observation = ""
        self._warned_of_grammar = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        """Start the task named by `options["task_id"]`, or one drawn at random."""
        super().reset(seed=seed)
        self._game = None
        self._task = self._choose_task(options or {})
        game = self._games.load(self._task)
        self._observation = self._engine.reset(game)
        self._game, self._steps, self._won = game, 0, False
        return self._observation, self._info(valid=True)

    def step(self, action: str) -> StepResult:
        game = self._current_game()
        if not isinstance(action, str):
            raise TypeError(f"An action must be a str; got {action!r}.")
        valid = action.strip() in self._engine.admissible
        if not valid:
            self._warn_of_other_grammar(action.strip(), game)
        self._observation = self._engine.step(action)
        self._steps += 1
        reward = float(self._engine.won and not self._won)
        self._won |= self._engine.won
        return self._observation, reward, self._won, False, self._info(valid)

    def render(self) -> Any:
        return self._observation if self.render_mode == "ansi" else None

    def close(self) -> None:
        self._game = None
        self._engine.close()

    def state_key(self) -> str:
        """Text that is equal for equal true states. It shows hidden state: never prompt with it."""
        self._current_game()
        return f"{self._task.id} {self._engine.state_key()}"

    def expert(self, *, omniscient: bool = False, seed: int = 0) -> Expert:
        """Return a scripted player, `(observation, info) -> Response`, for the episode just begun.

        It uses only what an agent could see, unless `omniscient`.
        """
        game = self._current_game()
        if self._steps:
            raise RuntimeError("Call expert() right after reset: it must see the whole episode.")
        if omniscient:
            scene = load_scene(game)
            return Expert(scene.goal, scene, seed)
        goal = goal_from_description(game.description)
        if goal is None:
            raise ValueError(
                f"The expert cannot read the task {game.description!r}. Pass omniscient=True."
            )
        return Expert(goal, seed=seed)

    def hindsight(self) -> Hindsight:
        """A second engine at the start of this game, whose `verdict` labels commands."""
        engine = Hindsight()
        engine.reset(self._current_game())
        return engine

    @functools.cached_property
    def _tasks_by_id(self) -> dict[str, Task]:
        return {task.id: task for task in self.tasks}

    def _choose_task(self, options: dict[str, Any]) -> Task:
        for key in options:
            check_choice("A reset option", key, ("task_id",))
        task_id = options.get("task_id")
        if task_id is None:
            return self.tasks[int(self.np_random.integers(len(self.tasks)))]
        if task_id not in self._tasks_by_id:
            raise ValueError(
                f"There is no task {task_id!r} in {self.task_set}; see env.unwrapped.tasks."
            )
        return self._tasks_by_id[task_id]

    def _current_game(self) -> Game:
        if self._game is None:
            raise gymnasium.error.ResetNeeded("No game is running; call reset first.")
        return self._game

    def _info(self, valid: bool) -> dict[str, Any]:
        return dict(
            Info(
                task_id=self._task.id,
                task=self._task.description,
                admissible_actions=self._engine.admissible,
                valid=valid,
                success=self._won,
                score=float(self._won),
            )
        )

    def _warn_of_other_grammar(self, command: str, game: Game) -> None:
        placing = None if self._warned_of_grammar else _PLACING.fullmatch(command)
        if placing and placing[1] != game.place_verb:
            self._warned_of_grammar = True
            warnings.warn(
                f"This game's grammar has no {placing[1]!r} command; it places objects with "
                f"{wording.place_command(game.place_verb, 'X', 'Y')!r}. ALFWorld 0.4 changed "
                "'put' to 'move', so the prompt or agent may be meant for the other release.",
                stacklevel=3,
            )


def for_task_set(
    task_set: str, tasks: Sequence[Task], data_dir: str | os.PathLike[str] | None
) -> ALFWorldEnv:
    """An env that has these recorded tasks."""
    source, *rest = task_set.partition("[")[0].split("/")
    if source == "alfworld" and len(rest) == 1:
        return ALFWorldEnv(rest[0], data_dir)
    if source != "generated" or len(rest) != 2:
        raise ValueError(
            f"{task_set} is not ALFWorld, so the simulator cannot label it; use --model."
        )
    each_kind = 1 + max(int(task.id.rpartition("-")[2]) for task in tasks)
    return ALFWorldEnv(f"generated/{rest[1]}", size=rest[0], games=each_kind * len(TASK_TYPES))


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
    check_choice("split", split, (*dataset.SPLITS, *generator.SPLITS))

    if split in dataset.SPLITS:
        if size is not None or count is not None:
            raise ValueError(f"size and games are for generated splits, and {split!r} is official.")
        return dataset.OfficialGames(folder, split)
    if data_dir is not None:
        raise ValueError(f"data_dir is for official splits, and {split!r} is generated.")
    size = "full" if size is None else size
    check_choice("size", size, generator.SIZES)
    count = generator.SPLITS[split] if count is None else count
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"games must be a positive whole number; got {count!r}.")
    return generator.GeneratedGames(split, size, kinds, count)


@functools.cache  # Once a process, however many envs it makes.
def _warn_of_missing_games(folder: Path) -> None:
    warnings.warn(
        f"No official ALFWorld games in {folder}, so this env plays generated games, which are not "
        f"the benchmark. Run `{dataset.DOWNLOAD_COMMAND}` to get the official ones, or pass "
        "split='generated/train' to silence this.",
        stacklevel=2,
    )
