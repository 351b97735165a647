"""A made-up world of books, authors and towns, with questions of one to three hops.

It lets the env run without any data, and is not a benchmark.
"""

import functools
import itertools
import random
from dataclasses import dataclass

from agentgym_roleagent.envs.search.passages import Passage
from agentgym_roleagent.envs.search.questions import Questions
from agentgym_roleagent.types import Task

SPLITS = ("train", "valid", "test")

_BOOKS, _AUTHORS, _TOWNS, _RIVERS = 200, 100, 50, 20
_SYLLABLES = ("ba", "do", "fe", "gri", "ka", "lo", "mu", "ne", "pi", "ro", "sha", "tu", "vi", "zo")
_FORMS = {
    "1-hop": "Who wrote {}?",
    "2-hop": "Where was the author of {} born?",
    "3-hop": "Which river runs through the town where the author of {} was born?",
}


@dataclass(frozen=True, slots=True)
class World:
    passages: tuple[Passage, ...]
    questions: dict[str, Questions]
    trails: dict[str, tuple[str, ...]]
    """For each task, the names to look up in turn, and then the answer."""


@functools.cache
def world() -> World:
    """The splits ask about different books."""
    rng = random.Random(0)
    words = ["".join(parts).title() + "n" for parts in itertools.product(_SYLLABLES, repeat=3)]
    names = iter(rng.sample(words, len(words)))

    def linked(count: int, to: list[str]) -> dict[str, str]:
        return {name: rng.choice(to) for name in itertools.islice(names, count)}

    river = linked(_TOWNS, list(itertools.islice(names, _RIVERS)))
    town = linked(_AUTHORS, list(river))
    author = linked(_BOOKS, list(town))
    texts = {
        **{name: f"{name} is a book written by {other}." for name, other in author.items()},
        **{name: f"{name} is an author, born in {other}." for name, other in town.items()},
        **{name: f"{name} is a town on the river {other}." for name, other in river.items()},
    }
    passages = tuple(Passage(str(row), *entry) for row, entry in enumerate(texts.items()))

    entries: dict[str, list[tuple[Task, tuple[str, ...]]]] = {split: [] for split in SPLITS}
    trails = {}
    for number, (book, writer) in enumerate(author.items()):
        split = {0: "test", 1: "valid"}.get(number % 6, "train")
        trail = (book, writer, town[writer], river[town[writer]])
        for hops, (kind, form) in enumerate(_FORMS.items(), start=1):
            task = Task(f"generated/{split}/{len(entries[split])}", form.format(book), kind)
            entries[split].append((task, (trail[hops],)))
            trails[task.id] = trail[: hops + 1]
    questions = {split: Questions(split, listed) for split, listed in entries.items()}
    return World(passages, questions, trails)
