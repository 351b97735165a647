"""ScienceWorld's own simulator. This runs in a worker process, whose episodes share one JVM."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import scienceworld

from agentgym_roleagent._support import derive_seed

# The simulator walks through sets of objects in the order of their identity hashes. With a constant
# one, the same commands give the same episode.
_JVM_OPTIONS = "-XX:+UnlockExperimentalVMOptions -XX:hashCode=2 -XX:+UseSerialGC -XX:-UsePerfData"


@functools.cache
def _host() -> Any:
    os.environ["JAVA_TOOL_OPTIONS"] = f"{_JVM_OPTIONS} {os.environ.get('JAVA_TOOL_OPTIONS', '')}"
    return scienceworld.ScienceWorldEnv()


@functools.cache
def _singleton(name: str) -> Any:
    """A Scala object."""
    loader = _host()._gateway.jvm.ClassLoader.getSystemClassLoader()
    return loader.loadClass(f"{name}$").getField("MODULE$").get(None)


def _simulator() -> Any:
    return _host()._gateway.jvm.scienceworld.runtime.pythonapi.PythonInterface()


class Engine:
    def __init__(self) -> None:
        self._simulator = _simulator()

    def variations(self, task: str) -> dict[str, list[int]]:
        self._simulator.load(task, 0, "", False)
        return {
            split: list(getattr(self._simulator, f"getVariations{split.title()}")())
            for split in ("train", "dev", "test")
        }

    def reset(self, task: str, variation: int, simplifications: str) -> dict[str, Any]:
        self._game, self._steps = (task, variation, simplifications), 0
        if error := self._simulator.load(*self._game, False):
            raise ValueError(f"ScienceWorld cannot load {task}: {error}")
        self._last_id = _singleton("util.UniqueIdentifier").count()
        description = self._simulator.getTaskDescription()
        return {**self.step("look around"), "description": description}

    def step(self, command: str) -> dict[str, Any]:
        self._steps += 1
        with self._own_globals():
            observation = self._simulator.step(command)
        return {
            "observation": observation,
            "score": round(100 * self._simulator.getScore()),
            "completed": self._simulator.getCompleted(),
        }

    def actions(self) -> list[str]:
        with self._own_globals():
            # One string crosses from Java far faster than a list's items, one call each.
            listed = self._simulator.getValidActionObjectCombinations()
            return sorted({*_host()._gateway.jvm.String.join("\n", listed).splitlines()})

    def gold_path(self) -> list[str]:
        other = _simulator()
        other.load(*self._game, True)
        return list(other.getGoldActionSequence())

    @contextlib.contextmanager
    def _own_globals(self) -> Iterator[None]:
        """Object ids, the random generator and the simplifications belong to the whole JVM."""
        ids = _singleton("util.UniqueIdentifier")
        getattr(ids, "count_$eq")(self._last_id)
        _singleton("scala.util.Random").setSeed(derive_seed(self._game, self._steps))
        simplifier = _singleton("main.scala.scienceworld.runtime.SimplifierProcessor")
        simplifier.parseSimplificationStr(self._game[2])
        yield
        self._last_id = ids.count()
