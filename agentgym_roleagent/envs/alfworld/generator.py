"""Our own solvable games under ALFWorld's rules. Each is a function of its task id alone."""

import functools
import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.envs.alfworld.game import Game
from agentgym_roleagent.envs.alfworld.goals import (
    APPLIANCES,
    LOOK,
    PHRASINGS,
    TREATMENTS,
    TWO,
    Goal,
)
from agentgym_roleagent.envs.alfworld.household import (
    ITEMS,
    LAMP,
    LAMP_PLACES,
    OPENABLE,
    REPEATABLE,
    ROOMS,
    usual_places,
)
from agentgym_roleagent.types import Task


@dataclass(frozen=True, slots=True)
class _Size:
    receptacles: int
    things: int
    rooms: Mapping[str, Sequence[str]]
    """Each type of room, and the types of object that it may hold."""


_EVERY_ROOM = {room_type: tuple(items) for room_type, items in ROOMS.items()}
# Few types of object, so that a model trained from nothing can learn them in a minute.
_TINY_ROOMS = {"kitchen": ("apple", "fork", "mug"), "bedroom": ("alarmclock", "book", "pen")}
SIZES = {
    "tiny": _Size(4, 3, _TINY_ROOMS),
    "small": _Size(8, 8, _EVERY_ROOM),
    "medium": _Size(16, 24, _EVERY_ROOM),
    "full": _Size(30, 50, _EVERY_ROOM),
}
# Split to its default number of games.
SPLITS = {"generated/train": 3000, "generated/valid": 300, "generated/test": 300}
# A room belongs to the split that its hash picks, so no room is in two splits.
_SPLIT_BY_HASH = ("train", "train", "train", "train", "valid", "test")


@dataclass(frozen=True, slots=True)
class _Room:
    receptacles: tuple[str, ...]
    things: tuple[tuple[str, int], ...]
    """Each object's type, and the index of the receptacle that holds it."""


class GeneratedGames:
    def __init__(self, split: str, size: str, kinds: Sequence[str], count: int) -> None:
        self.name = f"generated/{size}/{split.removeprefix('generated/')}"
        self.tasks = _make_tasks(self.name, size, tuple(kinds), count)

    def load(self, task: Task) -> Game:
        return _make_game(task)


@functools.lru_cache(maxsize=8)
def _make_tasks(task_set: str, size: str, kinds: tuple[str, ...], count: int) -> tuple[Task, ...]:
    tasks = []
    for index in range(count):
        number, position = divmod(index, len(kinds))
        kind = kinds[position]
        task_id = f"{task_set}/{kind}-{number}"
        rng = random.Random(task_id)
        _, goal = _draw_goal(kind, SIZES[size], rng)
        description = rng.choice(PHRASINGS[kind]).format(item=goal.item, target=goal.target)
        tasks.append(Task(task_id, description, kind))
    return tuple(tasks)


@functools.lru_cache(maxsize=64)
def _make_game(task: Task) -> Game:
    _, size, split, _ = task.id.split("/")
    rng = random.Random(task.id)
    room_type, goal = _draw_goal(task.kind, SIZES[size], rng)
    while True:
        room = _furnish(room_type, goal, SIZES[size], rng)
        room_hash = derive_seed(room.receptacles, room.things)
        if _SPLIT_BY_HASH[room_hash % len(_SPLIT_BY_HASH)] == split:
            return Game(task.id, task.description, _write_problem(room, goal))


def _draw_goal(kind: str, size: _Size, rng: random.Random) -> tuple[str, Goal]:
    verb = TREATMENTS.get(kind)
    room_type, item = rng.choice(
        [
            (room_type, name)
            for room_type, items in size.rooms.items()
            for name in items
            if (verb is None or f"{verb}able" in ITEMS[name].traits)
            and (kind != LOOK or room_type in ("bedroom", "living room"))
        ]
    )
    if kind == LOOK:
        return room_type, Goal(kind, item, LAMP)
    targets = [place for place in ITEMS[item].places if not verb or place != APPLIANCES[verb]]
    return room_type, Goal(kind, item, rng.choice(targets))


def _likely(places: Sequence[str], rng: random.Random) -> str:
    """As in a real home, things are mostly in their usual place, which an agent can learn."""
    return rng.choices(places, [1 / rank**2 for rank in range(1, len(places) + 1)])[0]


def _furnish(room_type: str, goal: Goal, size: _Size, rng: random.Random) -> _Room:
    items = {name: ITEMS[name] for name in size.rooms[room_type]}
    furniture = sorted({place for item in items.values() for place in item.places})
    sources = [place for place in ITEMS[goal.item].places if place != goal.target]

    needed = {_likely(sources, rng)}
    if goal.kind == LOOK:
        needed.add(rng.choice([place for place in LAMP_PLACES if place in furniture]))
    else:
        needed.add(goal.target)
    if goal.kind in TREATMENTS:
        needed.add(APPLIANCES[TREATMENTS[goal.kind]])
    others = [place for place in furniture if place not in needed]
    rng.shuffle(others)
    types = [*sorted(needed), *others][: size.receptacles]
    repeatable = [place for place in furniture if place in REPEATABLE]
    types = sorted(types + rng.choices(repeatable, k=size.receptacles - len(types)))

    def somewhere(places: Sequence[str]) -> int:
        chosen = _likely([place for place in places if place in types], rng)
        return rng.choice([index for index, type_ in enumerate(types) if type_ == chosen])

    placed = [(goal.item, somewhere(sources)) for _ in range(2 if goal.kind == TWO else 1)]
    if goal.kind == LOOK:
        placed.append((LAMP, somewhere(LAMP_PLACES)))
    clutter = [name for name in items if name != goal.item and set(items[name].places) & {*types}]
    for name in rng.choices(clutter, k=size.things - len(placed)):
        placed.append((name, somewhere(items[name].places)))
    return _Room(tuple(types), tuple(sorted(placed)))


def _write_problem(room: _Room, goal: Goal) -> str:
    # The official domain names these types, so every problem must declare them.
    receptacle_types = sorted({*room.receptacles, *APPLIANCES.values(), "sink"})
    thing_types = sorted({*(type_ for type_, _ in room.things), "knife", "butterknife"})
    objects = ["agent1 - agent", "loc_bar_start - location"]
    objects += [f"{type_}type - rtype" for type_ in receptacle_types]
    objects += [f"{type_}type - otype" for type_ in thing_types]
    facts = ["atlocation agent1 loc_bar_start"]
    facts += [
        f"cancontain {holder}type {thing}type"
        for holder, thing in itertools.product(receptacle_types, thing_types)
        if holder in usual_places(thing)
    ]

    holders = []
    for index, type_ in enumerate(room.receptacles):
        # ALFWorld's ids put "basin" after the name, and its engine joins the two for display.
        name = f"{type_.removesuffix('basin')}_bar_{index:02}_{type_}"
        location = f"loc_bar_{index:02}"
        holders.append((name, location))
        objects += [f"{name} - receptacle", f"{location} - location"]
        facts += [f"receptacletype {name} {type_}type", f"receptacleatlocation {name} {location}"]
        facts += [f"openable {name}"] if type_ in OPENABLE else []
    for index, (type_, holder_index) in enumerate(room.things):
        name = f"{type_}_bar_{index:02}"
        holder, location = holders[holder_index]
        traits = ("toggleable",) if type_ == LAMP else ("pickupable", *ITEMS[type_].traits)
        objects.append(f"{name} - object")
        facts += [f"objecttype {name} {type_}type", f"inreceptacle {name} {holder}"]
        facts += [f"objectatlocation {name} {location}", *(f"{trait} {name}" for trait in traits)]

    return "\n".join(
        [
            "(define (problem generated) (:domain alfred)",
            f"(:objects {' '.join(objects)})",
            f"(:init {' '.join(f'({fact})' for fact in facts)})",
            f"(:goal {goal.formula}))",
        ]
    )
