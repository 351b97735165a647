"""`RoleAgent-ScienceWorld-v0`."""

import contextlib
import functools
import importlib.util
import json
import os
import random
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from agentgym_roleagent._support import check_choice, require_extra
from agentgym_roleagent.envs.base import Expert, Following, ListedTasks, Outcome, TaskEnv
from agentgym_roleagent.envs.workers import TIMEOUT, Session
from agentgym_roleagent.types import Response, Task

_ENGINE = f"{__package__}.engine:Engine"
_SPLITS = ("train", "dev", "test")
_SIMPLIFICATIONS = (
    "easy",
    "noElectricalAction",
    "openContainers",
    "openDoors",
    "selfWateringFlowerPots",
    "teleportAction",
)
_NOT_UNDERSTOOD = ("No known action", "Unknown action")
_LONGEST_COMMAND = 1000


class ScienceWorldEnv(TaskEnv):
    """Carry out an experiment. A step pays the change in score, and success is a score of 100.

    Args:
        split: `train`, `dev` or `test`.
        task_types: Keep only these of the 30 tasks, such as `boil` or `find-plant`.
        simplifications: ScienceWorld's own, such as `easy` or `teleportAction`.
        list_actions: Fill `admissible_actions`. There can be thousands, and listing them is slow.
        workers: The most worker processes, each with a JVM, which all envs of this kind share.
        timeout: Seconds to wait for the engine.
        render_mode: `ansi` makes `render()` return the latest observation.
    """

    domain = "science"
    failure_taxonomy = "scienceworld"
    history = 10
    task_sets = ("scienceworld/",)

    def __init__(
        self,
        split: str = "train",
        *,
        task_types: str | Sequence[str] | None = None,
        simplifications: str | Sequence[str] = (),
        list_actions: bool = False,
        workers: int | None = None,
        timeout: float = TIMEOUT,
        render_mode: str | None = None,
    ) -> None:
        require_extra("scienceworld", "scienceworld")
        home = os.environ.get("JAVA_HOME")
        if not shutil.which(Path(home, "bin", "java") if home else "java"):
            raise FileNotFoundError("ScienceWorld needs Java, on PATH or under JAVA_HOME.")
        check_choice("split", split, _SPLITS)
        known = _task_types()
        kinds = tuple(known) if task_types is None else _chosen("A task type", task_types, known)
        if not kinds:
            raise ValueError("task_types is empty; leave it out to play all 30.")
        eased = _chosen("A simplification", simplifications, _SIMPLIFICATIONS)
        if "noElectricalAction" in eased and any("power-" in k or "conduct" in k for k in kinds):
            raise ValueError("The electrical tasks cannot be done with noElectricalAction.")
        self._simplifications, self._list_actions = ",".join(eased), list_actions
        self.action_guide = _guide(teleport=bool({"easy", "teleportAction"} & {*eased}))
        self._session = Session(_ENGINE, workers, timeout)
        notes = ",".join([*(kinds if len(kinds) < len(known) else ()), *eased])
        task_set = f"scienceworld/{split}" + (f"[{notes}]" if notes else "")
        super().__init__(task_set, _listings(kinds, timeout)[split], render_mode)

    def close(self) -> None:
        super().close()
        self._session.close()

    def expert(self, *, seed: int = 0) -> Expert:
        """A player for the episode just begun, which follows ScienceWorld's gold path.

        It leaves nothing to chance, so `seed` has no effect.
        """
        self._check_just_reset()
        path = self._session.call("gold_path")
        return Following(Response("This is the next step.", command) for command in path)

    def random_action(self, rng: random.Random) -> str:
        listed = self._running().admissible_actions or self._session.call("actions")
        return rng.choice(listed or [""])

    def _begin(self, task: Task) -> Outcome:
        variation = int(task.id.rpartition("/")[2])
        state = self._session.begin("reset", task.kind, variation, self._simplifications)
        self._description = state["description"]
        return Outcome(state["observation"], self._admissible(), score=state["score"] / 100)

    def _act(self, action: str) -> Outcome:
        command = " ".join(action.encode(errors="replace").decode().split())
        state: dict[str, Any] = self._session.call("step", command[:_LONGEST_COMMAND])
        # A wrong `focus` scores -100, which takes back all that was earned.
        score = max(state["score"], 0) / 100
        return Outcome(
            state["observation"],
            self._admissible(),
            valid=bool(command) and not state["observation"].startswith(_NOT_UNDERSTOOD),
            reward=score - self._running().score,
            score=score,
            success=score == 1,
            terminated=state["completed"] or state["score"] < 0 or score == 1,
        )

    def _admissible(self) -> tuple[str, ...]:
        return tuple(self._session.call("actions")) if self._list_actions else ()


def _guide(teleport: bool) -> str:
    return (
        "You are in a house with scientific equipment. The actions are: look around, look at X, "
        "look in X, read X, inventory, open X, close X, go to ROOM, "
        + "teleport to ROOM, "
        * teleport
        + "pick up X, put down X, move X to Y, pour X in Y, dunk X in Y, mix X, activate X, "
        "deactivate X, use X on Y, connect X to Y, disconnect X, eat X, flush X, wait, wait1, and "
        "focus on X. Focus only on what the task tells you to: anything else fails it at once. If "
        "you are shown a numbered list of meanings, answer with the number."
    )


def _chosen(name: str, given: str | Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    wanted = list(given) if isinstance(given, list | tuple | set) else str(given).split(",")
    for each in wanted:
        check_choice(name, each, known)
    return tuple(each for each in known if each in wanted)


@functools.cache
def _task_types() -> dict[str, str]:
    """Read from the package's folder, since importing it loads its bridge to Java."""
    package = importlib.util.find_spec("scienceworld")
    assert package and package.origin
    listed = json.loads(Path(package.origin).with_name("tasks.json").read_bytes())
    return {each["task_name"]: f"{each['topic']}: {each['task']}" for each in listed}


@functools.cache
def _listings(kinds: tuple[str, ...], timeout: float) -> dict[str, ListedTasks]:
    """Only loading a variation gives its own words, so each is listed under its task's title."""
    with contextlib.closing(Session(_ENGINE, 1, timeout)) as session:
        variations = {kind: session.begin("variations", kind) for kind in kinds}
    return {
        split: ListedTasks(
            Task(f"{kind}/{number}", _task_types()[kind], kind)
            for kind in kinds
            for number in variations[kind][split]
        )
        for split in _SPLITS
    }
