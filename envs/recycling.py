"""Your own env, with all that the trainer needs: tasks by id, the info keys, and an expert.

PYTHONPATH=envs roleagent train trainers/recycling.toml
"""

import itertools
from typing import Any

import gymnasium

from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import Info, Response, Task

BINS = {"jar": "glass", "bottle": "glass", "box": "paper", "letter": "paper", "can": "metal"}
ACTIONS = ("use glass", "use metal", "use paper")


class Recycling(gymnasium.Env[str, str]):
    """Put three things in the right bins. A wrong bin hands the thing back."""

    def __init__(self, split: str = "train") -> None:
        self.observation_space = TextSpace()
        self.action_space = TextSpace()
        self.task_set = f"recycling/{split}"
        self.tasks = [
            Task("-".join(things), "Sort the rubbish.", "sort")
            for number, things in enumerate(itertools.permutations(BINS, 3))
            if (number % 5 == 0) == (split == "test")
        ]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        by_id = {task.id: task for task in self.tasks}
        self._task = by_id[(options or {}).get("task_id") or self.np_random.choice(list(by_id))]
        self._left = self._task.id.split("-")
        return self._observe(valid=True)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if action == f"use {BINS[self._left[0]]}":
            self._left.pop(0)
        observation, info = self._observe(valid=action in ACTIONS)
        return observation, info["score"], info["success"], False, info

    def expert(self, seed: int = 0) -> Any:
        """Optional: the player that a warm start imitates."""

        def player(observation: str, info: Info) -> Response:
            thing = observation.removeprefix("You hold a ").removesuffix(".")
            return Response(f"A {thing} is {BINS[thing]}.", f"use {BINS[thing]}")

        return player

    def _observe(self, valid: bool) -> tuple[str, dict[str, Any]]:
        done = not self._left
        info = Info(
            task_id=self._task.id,
            task=self._task.description,
            admissible_actions=ACTIONS,
            valid=valid,
            success=done,
            score=float(done),
        )
        return "All sorted." if done else f"You hold a {self._left[0]}.", dict(info)


gymnasium.register("Recycling-v0", Recycling, max_episode_steps=5)
