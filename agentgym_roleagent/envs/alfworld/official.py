"""The official engine (TextWorld and Fast Downward) behind the native engine's interface."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.envs.alfworld.game import Game

_LOCK = threading.Lock()
_STATE_PREDICATES = {
    "atlocation",
    "holds",
    "inreceptacle",
    "opened",
    "isclean",
    "ishot",
    "iscool",
    "issliced",
    "istoggled",
}


@contextlib.contextmanager
def _exclusive() -> Iterator[None]:
    """TextWorld's parsers are module globals, and its planner overwrites `sys.argv`."""
    with _LOCK:
        argv = sys.argv
        try:
            yield
        finally:
            sys.argv = argv


class OfficialEngine:
    admissible: tuple[str, ...]
    won: bool

    def __init__(self) -> None:
        require_extra("textworld", "alfworld", "textworld", "fast_downward")
        self._env: Any = None
        self._game: Game | None = None

    def reset(self, game: Game) -> str:
        with _exclusive():
            if self._env is None:
                self._env = _make_env()
            if game != self._game:
                self._game = None
                self._env.load(_game_data(game))
                self._game = game
            return self._observe(self._env.reset())

    def step(self, command: str) -> str:
        with _exclusive():
            return self._observe(self._env.step(command)[0])

    def state_key(self) -> str:
        return repr(sorted(str(fact) for fact in self._facts if fact.name in _STATE_PREDICATES))

    def close(self) -> None:
        self._env = self._game = None

    def _observe(self, state: Any) -> str:
        self.admissible = tuple(state["admissible_commands"])
        self.won = bool(state["won"])
        self._facts = state["_facts"]
        return str(state.feedback)


def _make_env() -> Any:
    import textworld
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld.envs import PddlEnv

    return AlfredDemangler(PddlEnv(textworld.EnvInfos(won=True, admissible_commands=True)))


def _game_data(game: Game) -> dict[str, str]:
    from alfworld import info

    domain = game.domain or Path(info.ALFRED_PDDL_PATH).read_text()
    grammar = game.grammar or Path(info.ALFRED_TWL2_PATH).read_text().replace(
        "UNKNOWN GOAL.", game.description
    )
    return {"pddl_domain": domain, "grammar": grammar, "pddl_problem": game.problem}
