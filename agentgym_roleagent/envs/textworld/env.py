"""`RoleAgent-TextWorld-v0`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.envs.base import Expert, Following, Outcome, TaskEnv
from agentgym_roleagent.envs.files.opening import PathLike
from agentgym_roleagent.envs.textworld.games import challenge_games, game_files
from agentgym_roleagent.envs.workers import TIMEOUT, Session
from agentgym_roleagent.types import Response, Task

# The interpreter takes 198 bytes, and crashes on a backslash or a control character.
_ONE_COMMAND = re.compile(r"[\w '\"/&-]{1,190}", re.ASCII)
# These write files, rewind the game, show its hidden state, or run a second command.
_NOT_PLAY = re.compile(
    r"\A\W*(?:q|quit|save|restore|restart|undo|o|oops|(?:un|no)?script|transcrip\w*|enable|disable"
    r"|restrict|print_sta\w*|tw-\S*)\b|\bthen\b",
    re.IGNORECASE,
)


class TextWorldEnv(TaskEnv):
    """Plays TextWorld's games. A step pays the share of the game's points that it earned.

    Args:
        games: A `.z8`, `.json` or `.tw-pddl` game, a folder of games, or a list of those.
        challenge: Without `games`, the challenge to generate: `tw-coin_collector` (the default),
            `tw-cooking`, `tw-simple` or `tw-treasure_hunter`.
        options: The challenge's options in `tw-make`, such as `{"level": 10}`.
        split, count: `train`, `valid` or `test`, and how many games it has.
        workers: The most worker processes, which all envs of this kind share.
        timeout: Seconds to wait for the engine.
        render_mode: `ansi` makes `render()` return the latest observation.
    """

    failure_taxonomy = "textworld"
    lists_actions = True
    action_guide = (
        "You are playing a text adventure. Give one short command at a time. `look` describes the "
        "room, `inventory` lists what you carry, and `examine` reads or inspects a thing."
    )

    def __init__(
        self,
        games: PathLike | Sequence[PathLike] | None = None,
        *,
        challenge: str | None = None,
        options: Mapping[str, Any] | None = None,
        split: str | None = None,
        count: int | None = None,
        workers: int | None = None,
        timeout: float = TIMEOUT,
        render_mode: str | None = None,
    ) -> None:
        require_extra("textworld", "textworld")
        if games is None:
            challenge, split = challenge or "tw-coin_collector", split or "train"
            self._games = challenge_games(challenge, options or {}, split, count)
        elif (challenge, options, split, count) != (None,) * 4:
            raise ValueError("challenge, options, split and count are for generated games.")
        else:
            self._games = game_files(games)
        self._session = Session(f"{__package__}.engine:Engine", workers, timeout)
        super().__init__(self._games.name, self._games, render_mode)

    def close(self) -> None:
        super().close()
        self._session.close()

    def expert(self, *, seed: int = 0) -> Expert:
        """A player for the episode just begun, which follows the game's walkthrough.

        It leaves nothing to chance, so `seed` has no effect.
        """
        self._check_just_reset()
        if not self._walkthrough:
            raise ValueError(f"{self._task.id} has no walkthrough.")
        return Following(Response("This is the next step.", each) for each in self._walkthrough)

    @classmethod
    def held_out(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A user's own game files have no splits."""
        return dict(arguments) if "games" in arguments else super().held_out(arguments)

    def _begin(self, task: Task) -> Outcome:
        self._state = self._session.begin("reset", self._games.sources[task])
        self._description = self._state["objective"] or task.description
        self._walkthrough: list[str] = self._state["walkthrough"]
        return Outcome(self._state["observation"], tuple(self._state["admissible"]))

    def _act(self, action: str) -> Outcome:
        before, command = self._state, action.strip()
        listed = command in before["admissible"]
        command = command if listed else command.removesuffix(".")
        if not listed and (not _ONE_COMMAND.fullmatch(command) or _NOT_PLAY.search(command)):
            return self._refusal("That is not one command of this game.")
        state = self._state = self._session.call("step", command)
        changed = any(state[key] != before[key] for key in ("admissible", "score", "lost"))
        return Outcome(
            state["observation"],
            tuple(state["admissible"]),
            valid=command.lower() in map(str.lower, before["admissible"]) or changed,
            reward=state["score"] - self._running().score,
            score=state["score"],
            success=state["won"],
            terminated=state["won"] or state["lost"],
        )
