"""The official engine, in a worker process, behind the native engine's interface."""

from typing import Any

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.envs.alfworld.game import Game
from agentgym_roleagent.envs.workers import Session


class OfficialEngine:
    admissible: tuple[str, ...]
    won: bool

    def __init__(self, workers: int | None, timeout: float) -> None:
        require_extra("textworld", "alfworld", "textworld", "fast_downward")
        self._session = Session(f"{__package__}.official_worker:Engine", workers, timeout)

    def reset(self, game: Game) -> str:
        texts = (game.problem, game.domain, game.grammar, game.description)
        return self._observe(self._session.begin("reset", *texts))

    def step(self, command: str) -> str:
        return self._observe(self._session.call("step", command))

    def state_key(self) -> str:
        return self._state_key

    def close(self) -> None:
        self._session.close()

    def _observe(self, state: dict[str, Any]) -> str:
        self.admissible, self.won = tuple(state["admissible"]), state["won"]
        self._state_key: str = state["key"]
        return str(state["observation"])
