"""`ActionSlots`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from numpy.typing import NDArray

from agentgym_roleagent.integrations.sb3 import features
from agentgym_roleagent.roles.situation import Situation, first_situation, next_situation
from agentgym_roleagent.types import TextEnv
from agentgym_roleagent.wrappers.base import Shared, executed, raw_observation

_Observation: TypeAlias = NDArray[np.int32]


class ActionSlots(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Gives a text env numeric observations, a `Discrete` action space and `action_masks()`.

    Action i runs `commands[i]`, and the observation describes each of those commands, for
    `ActionScoringPolicy`. An empty slot goes inward as "" and is an invalid step. Put this outside
    the text wrappers.

    Args:
        slots: The most commands that a step may offer. More is an error, and so is none.
        candidates: Maps a `roles.Situation` to the commands to offer, in place of its admissible
            actions: to add some where the env lists none, or to keep the best of too many.

    >>> env = ActionSlots(gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test"))
    >>> _ = env.reset(seed=0)
    >>> env.step(env.commands.index("inventory"))[4]["raw_observation"]
    'You are not carrying anything.'
    """

    def __init__(
        self,
        env: TextEnv,
        slots: int = 128,
        *,
        candidates: Callable[[Situation], Iterable[str]] | None = None,
    ) -> None:
        if not isinstance(slots, int) or slots < 1:
            raise ValueError(f"slots must be a positive whole number; got {slots!r}.")
        if candidates is not None and not callable(candidates):
            raise TypeError(
                f"candidates must be a function of a Situation; got {candidates!r:.80}."
            )
        shared = None if candidates is None else Shared(candidates)
        gymnasium.utils.RecordConstructorArgs.__init__(self, slots=slots, candidates=shared)
        super().__init__(env)
        size = (features.SITUATION_ROWS + slots) * features.ROW_WIDTH
        self.observation_space = gymnasium.spaces.Box(0, features.BUCKETS - 1, (size,), np.int32)
        self.action_space = gymnasium.spaces.Discrete(slots)
        self.commands: tuple[str, ...] = ()
        self._slots = slots
        self._candidates = candidates

    def action_masks(self) -> NDArray[np.bool_]:
        """Return whether each slot holds a command, as `MaskablePPO` asks."""
        return np.arange(self._slots) < len(self.commands)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[_Observation, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        text = raw_observation(observation, info)
        self._situation = first_situation(text, info)
        return self._observe(ended=False), {**info, "raw_observation": text}

    def step(self, action: int) -> tuple[_Observation, float, bool, bool, dict[str, Any]]:
        if not isinstance(action, int | np.integer | np.ndarray) or not 0 <= action < self._slots:
            raise ValueError(f"An action must be a slot, 0 to {self._slots - 1}; got {action!r}.")
        filled = action < len(self.commands)
        command = self.commands[action] if filled else ""
        observation, reward, terminated, truncated, info = self.env.step(command)
        text = raw_observation(observation, info)
        command = executed(command, info).command
        self._situation = next_situation(self._situation, command, text, info)
        valid = bool(info.get("valid", True)) if filled else False
        info = {**info, "raw_observation": text, "valid": valid}
        return self._observe(terminated or truncated), float(reward), terminated, truncated, info

    def _observe(self, ended: bool) -> _Observation:
        commands = self._offered()
        # No action follows the last observation, so any number of commands will do there.
        if not ended:
            self._check_count(len(commands))
        self.commands = commands[: self._slots]
        return features.encode(self._situation, self.commands, self._slots)

    def _offered(self) -> tuple[str, ...]:
        if self._candidates is None:
            return self._situation.admissible_actions
        answer = self._candidates(self._situation)
        if isinstance(answer, Iterable) and not isinstance(answer, str):
            commands = tuple(answer)
            if all(isinstance(command, str) for command in commands):
                return tuple(dict.fromkeys(commands))
        raise TypeError(f"candidates must return a list of commands; got {answer!r:.80}.")

    def _check_count(self, count: int) -> None:
        if count == 0:
            raise ValueError(
                f"There is no action to choose from after {self._situation.observation!r:.80}. "
                "Pass ActionSlots a candidates= function that offers some there."
            )
        if count > self._slots:
            raise ValueError(
                f"This step offers {count} actions, and there are {self._slots} slots. Pass "
                "ActionSlots more slots=, or a candidates= function that keeps fewer actions."
            )
