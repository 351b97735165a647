"""A game as both engines receive it, and the rule sets that the native engine knows."""

import functools
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_TASK_RULE = re.compile(r'"Your task is to: ((?:[^"\\]|\\.)*)"')
_GRAMMAR_SYNTAX = re.compile(r'[;|"<>\[\]#{}\\\t\n]')


class UnsupportedGameError(ValueError):
    """The native engine cannot promise to play this game as the official engine does.

    Args:
        game: The game's name.
        reason: What in it the native engine does not know.
    """

    def __init__(self, game: str, reason: str) -> None:
        super().__init__(game, reason)

    def __str__(self) -> str:
        game, reason = self.args
        return f'The native engine cannot play {game}: {reason}. Use engine="textworld".'


@dataclass(frozen=True, slots=True)
class Game:
    """With no `domain` and `grammar`, a game follows the rules of the latest ALFWorld release."""

    name: str
    description: str
    problem: str
    domain: str | None = None
    grammar: str | None = None
    solvable: bool = True

    @property
    def place_verb(self) -> Literal["put", "move"]:
        return "put" if self.grammar and '"put {o} in/on {r}"' in self.grammar else "move"


@dataclass(frozen=True, slots=True)
class Rules:
    """All that differs between the official releases."""

    place_verb: Literal["put", "move"]
    has_help: bool
    sinks_clean: bool
    """Whether a whole sink cleans things, as its basin always does."""


# Fingerprints of the published domains, with (has_help, sinks_clean), and of the grammars.
_DOMAINS = {
    "3f4032d02e17497a": (False, True),
    "c398bac7936b4387": (False, False),
    "9549a55d7ecd967f": (True, True),
    "68c0c8ed4392a559": (True, False),
}
_GRAMMARS = {"700b44143b6b5e4c": "put", "245b6dabb51d7e1d": "move", "ee21e0962165e4c8": "move"}


def read_game(path: Path) -> Game:
    """Read a `game.tw-pddl` file."""
    try:
        data = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not a game file: it is not valid JSON ({error}).") from None
    for key in ("pddl_domain", "grammar", "pddl_problem"):
        if not isinstance(data, dict) or not isinstance(data.get(key), str):
            raise ValueError(f"{path} is not a game file: it has no text under {key!r}.")
    solvable = data.get("solvable")
    if not isinstance(solvable, bool | None):
        raise ValueError(f"{path}: 'solvable' must be true or false; got {solvable!r}.")
    task = _TASK_RULE.search(data["grammar"])
    return Game(
        name=str(path),
        description=json.loads(f'"{task[1]}"', strict=False) if task else "",
        problem=data["pddl_problem"],
        domain=data["pddl_domain"],
        grammar=data["grammar"],
        solvable=bool(solvable),
    )


def identify_rules(game: Game) -> Rules:
    if game.domain is None or game.grammar is None:
        return Rules("move", has_help=True, sinks_clean=False)
    domain = _DOMAINS.get(_domain_fingerprint(game.domain))
    if domain is None:
        raise UnsupportedGameError(game.name, "its PDDL domain is not one of ALFWorld's")
    has_help, sinks_clean = domain
    grammar = _GRAMMARS.get(_fingerprint(_TASK_RULE.sub('""', game.grammar).strip()))
    if grammar is None or (has_help and grammar == "put"):
        raise UnsupportedGameError(game.name, "its grammar is not one of ALFWorld's")
    if _GRAMMAR_SYNTAX.search(game.description):
        raise UnsupportedGameError(game.name, "its task description holds grammar syntax")
    return Rules(game.place_verb, has_help, sinks_clean)


def strip_comments(pddl: str) -> str:
    return re.sub(";.*", "", pddl)


@functools.lru_cache(maxsize=8)
def _domain_fingerprint(domain: str) -> str:
    return _fingerprint(" ".join(strip_comments(domain).split()))


def _fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
