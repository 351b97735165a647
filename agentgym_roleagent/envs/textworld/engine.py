"""TextWorld's own engine. This runs in a worker process."""

import argparse
import importlib.metadata
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import textworld
import textworld.challenges

from agentgym_roleagent._support import digest
from agentgym_roleagent.envs.files.store import cached_folder, stamp

_BANNER = re.compile(r"\A(?:[ _|\\/$>]*\n)+")
_STATUS_LINE = re.compile(r"\n?>? {10,}-= .* =-\d+/\d+\s*\Z")


class Engine:
    def __init__(self) -> None:
        self._env: Any = None
        self._loaded: object = None

    def reset(self, game: dict[str, Any]) -> dict[str, Any]:
        """`game` has a `path`, or a `challenge` with its `options` and `seed`."""
        path = _playable(Path(game["path"])) if "path" in game else _generated(**game)
        if self._loaded != (path, stamp(path)):
            wanted = dict.fromkeys(
                ("admissible_commands", "objective", "won", "lost", "score", "max_score"),
                True,
            )
            infos = textworld.EnvInfos(**wanted, extras=["walkthrough"])
            self._loaded, self._env = None, textworld.start(str(path), infos)
            self._loaded = (path, stamp(path))
        self._env.seed(1)
        state = self._env.reset()
        return {
            **_observe(state),
            "objective": state.get("objective") or "",
            "walkthrough": state.get("extra.walkthrough") or [],
        }

    def step(self, command: str) -> dict[str, Any]:
        return _observe(self._env.step(command)[0])


def _observe(state: Any) -> dict[str, Any]:
    text = _STATUS_LINE.sub("", _BANNER.sub("", state.feedback))
    won, most = bool(state.get("won")), state.get("max_score")
    return {
        "observation": re.sub(r"\n{3,}", "\n\n", text).strip(),
        "admissible": state.get("admissible_commands") or [],
        "score": 1.0 if won else min(max((state.get("score") or 0) / (most or 1), 0.0), 1.0),
        "won": won,
        "lost": bool(state.get("lost")),
    }


def _playable(path: Path) -> Path:
    """A game's JSON has no text of its own until it is compiled."""
    if path.suffix != ".json":
        return path
    return _compiled(digest(path), stamp(path), lambda _: textworld.Game.load(str(path)))


def _generated(challenge: str, options: dict[str, Any], seed: int) -> Path:
    _, make, add_arguments = textworld.challenges.CHALLENGES[challenge]
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
        if value is not False
    ]
    parser = _Parser(prog=challenge, add_help=False, allow_abbrev=False)
    settings = vars(add_arguments(parser).parse_args(flags))

    def game(choices: Any) -> Any:
        choices.seeds = seed
        return make(settings, choices)

    return _compiled(digest(challenge, json.dumps(settings, sort_keys=True), seed), "", game)


def _compiled(name: str, edition: str, game: Callable[[Any], Any]) -> Path:
    def build(folder: Path) -> None:
        choices = textworld.GameOptions()
        choices.path = str(folder / "game.z8")
        textworld.generator.compile_game(game(choices), choices)

    edition = digest(edition, importlib.metadata.version("textworld"))
    return cached_folder(f"textworld/{name}", edition, build) / "game.z8"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"Bad options for {self.prog}: {message}")
