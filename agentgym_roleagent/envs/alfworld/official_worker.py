"""The official engine itself: TextWorld and Fast Downward, whose parsers are not thread-safe."""

from pathlib import Path
from typing import Any

import textworld
from alfworld import info
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
from textworld.envs import PddlEnv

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


class Engine:
    def __init__(self) -> None:
        self._env = AlfredDemangler(PddlEnv(textworld.EnvInfos(won=True, admissible_commands=True)))
        self._loaded: dict[str, str] | None = None

    def reset(
        self, problem: str, domain: str | None, grammar: str | None, description: str
    ) -> dict[str, Any]:
        game = {
            "pddl_problem": problem,
            "pddl_domain": domain or Path(info.ALFRED_PDDL_PATH).read_text(),
            "grammar": grammar
            or Path(info.ALFRED_TWL2_PATH).read_text().replace("UNKNOWN GOAL.", description),
        }
        if game != self._loaded:
            self._loaded = None
            self._env.load({**game})
            self._loaded = game
        return _observe(self._env.reset())

    def step(self, command: str) -> dict[str, Any]:
        return _observe(self._env.step(command)[0])


def _observe(state: Any) -> dict[str, Any]:
    facts = (str(fact) for fact in state["_facts"] if fact.name in _STATE_PREDICATES)
    return {
        "observation": str(state.feedback),
        "admissible": state["admissible_commands"],
        "won": bool(state["won"]),
        "key": repr(sorted(facts)),
    }
