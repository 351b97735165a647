"""Turns a situation and its candidate commands into rows of hashed features.

Nothing here knows any one env. A saved policy depends on every feature's exact wording.
"""

import collections
import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from agentgym_roleagent.curriculum.retrieval import words
from agentgym_roleagent.roles.situation import Situation

BUCKETS = 8192
"""Feature ids are below this, and 0 is padding."""
ROW_WIDTH = 32
SITUATION_ROWS = 3
"""The task, the observation and the history come before the commands."""

_OUTLINED_WORDS = 6
_NEARBY_WORDS = 12


def encode(situation: Situation, commands: Sequence[str], slots: int) -> NDArray[np.int32]:
    """The flattened (SITUATION_ROWS + slots, ROW_WIDTH) table. Unused slots hold only 0."""
    task, seen = situation.task, words(situation.observation)
    past = _Past(situation)
    rows = [
        _ids(f"task {word}" for word in _places_in(task)),
        _ids(_observation_features(seen, task)),
        _ids(_history_features(situation)),
        *(
            (_ids(_relation_features(command, task, seen, past)) + _text_ids(command, task))
            for command in commands
        ),
    ]
    table = np.zeros((SITUATION_ROWS + slots, ROW_WIDTH), np.int32)
    for row, ids in zip(table, rows, strict=False):
        row[: len(ids)] = ids[:ROW_WIDTH]
    return table.ravel()


class _Past:
    """How often each command was run, how long ago, and what it last led to."""

    def __init__(self, situation: Situation) -> None:
        commands = [command for _, command in situation.turns]
        observations = [observation for observation, _ in situation.turns]
        results = [*observations, situation.observation][1:]
        self.count = collections.Counter(commands)
        self.age = {command: len(commands) - step for step, command in enumerate(commands)}
        self.result = dict(zip(commands, results, strict=True))


def _ids(features: Iterable[str]) -> tuple[int, ...]:
    return tuple(map(_id, itertools.islice(features, ROW_WIDTH)))


@functools.lru_cache(maxsize=2**16)
def _id(feature: str) -> int:
    # Python's own hash differs from process to process.
    return 1 + zlib.crc32(feature.encode(errors="surrogatepass")) % (BUCKETS - 1)


@functools.lru_cache(maxsize=2**12)
def _words(text: str) -> tuple[str, ...]:
    """Numbers only tell like things apart, so a lesson about "desk 1" holds for "desk 2"."""
    return tuple(word for word in words(text) if not word.isdigit())


@functools.lru_cache(maxsize=2**8)
def _places_in(task: str) -> dict[str, int]:
    """Each word of the task, and the third of it in which that word first comes."""
    listed = list(dict.fromkeys(_words(task)))
    return {word: 3 * place // len(listed) for place, word in enumerate(listed)}


def _verb(command: str) -> str:
    listed = _words(command)
    return listed[0] if listed else ""


@functools.lru_cache(maxsize=2**14)
def _outline(command: str, task: str) -> str:
    """The verb, and which words after it the task names: alike for alike steps of any task."""
    named = _places_in(task)
    marks = ("+" if word in named else "-" for word in _words(command)[1:_OUTLINED_WORDS])
    return _verb(command) + "".join(marks)


def _scale(count: int) -> int:
    return count.bit_length()


@functools.lru_cache(maxsize=2**14)
def _text_ids(command: str, task: str) -> tuple[int, ...]:
    places, verb = _places_in(task), _verb(command)
    features = [f"command {command}", f"outline {_outline(command, task)}"]
    for position, word in enumerate(_words(command)):
        features.append(f"word {word}")
        if word in places:
            features.append(f"named {verb} {position} {places[word]}")
    return _ids(features)


def _relation_features(command: str, task: str, seen: list[str], past: _Past) -> Iterator[str]:
    verb, named = _verb(command), _places_in(task).keys()
    yield f"tried {verb} {_scale(past.count[command])}"
    if command in past.result:
        yield f"age {_scale(past.age[command])}"
        yield f"led to {verb} {len(named & _words(past.result[command]))}"
    mentions = [seen.index(word) for word in _words(command)[1:] if word in seen]
    yield f"mentioned {verb} {_scale(len(mentions))}"
    if mentions:
        # A link or a product id means little; the text beside it says what it is.
        nearby = seen[max(mentions) :][:_NEARBY_WORDS]
        yield f"beside {verb} {len(named & nearby)}"


def _observation_features(seen: list[str], task: str) -> Iterator[str]:
    places = _places_in(task)
    distinct = [word for word in dict.fromkeys(seen) if not word.isdigit()]
    yield from sorted({f"shows task part {places[word]}" for word in distinct if word in places})
    yield from (f"shows {word}" for word in distinct)


def _history_features(situation: Situation) -> Iterator[str]:
    newest_first = [command for _, command in reversed(situation.turns)]
    outlines = [_outline(command, situation.task) for command in newest_first]
    yield f"step {_scale(len(newest_first))}"
    if newest_first:
        yield f"last {outlines[0]}"
        yield from (f"last word {word}" for word in _words(newest_first[0])[:_OUTLINED_WORDS])
    # The latest use of each verb, in order, shows what is held and what is done.
    latest = dict.fromkeys(map(_verb, newest_first))
    outline_of = dict(zip(map(_verb, newest_first[::-1]), outlines[::-1], strict=True))
    for verb, earlier in itertools.pairwise([*latest, ""]):
        yield f"did {outline_of[verb]}"
        yield f"did {verb} after {earlier}"
