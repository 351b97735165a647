"""Compiles a game's PDDL problem into the fixed part of its world."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from agentgym_roleagent.envs.alfworld.game import (
    Game,
    Rules,
    UnsupportedGameError,
    identify_rules,
    strip_comments,
)
from agentgym_roleagent.envs.alfworld.goals import APPLIANCES, Goal, goal_from_formula

_SECTIONS = re.compile(r"\(:(objects|init|goal)\b")
_FACT = re.compile(r"\(([^()]*)\)")
_TRAITS = (
    "pickupable",
    "cleanable",
    "heatable",
    "coolable",
    "sliceable",
    "toggleable",
    "isreceptacleobject",
)
_CONDITIONS = {"isclean": "clean", "ishot": "hot", "iscool": "cool", "issliced": "sliced"}
_SIGNATURES = {
    **dict.fromkeys((*_TRAITS, *_CONDITIONS), ("object",)),
    "atlocation": ("agent", "location"),
    "cancontain": ("rtype", "otype"),
    "inreceptacle": ("object", "receptacle"),
    "inreceptacleobject": ("object", "object"),
    "objectatlocation": ("object", "location"),
    "objecttype": ("object", "otype"),
    "openable": ("receptacle",),
    "opened": ("receptacle",),
    "receptacleatlocation": ("receptacle", "location"),
    "receptacletype": ("receptacle", "rtype"),
}

Facts = Mapping[str, set[tuple[str, ...]]]


@dataclass(frozen=True, slots=True)
class Thing:
    type: str
    rank: int
    """Its place in a listing: the official engine sorts by PDDL id."""
    traits: frozenset[str]
    inside: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Receptacle:
    type: str
    location: str
    openable: bool
    accepts: frozenset[str]
    treatment: str | None


@dataclass(frozen=True, slots=True)
class Scene:
    """A game before its first move. Everything is keyed by the name that the player sees."""

    description: str
    rules: Rules
    goal: Goal
    things: Mapping[str, Thing]
    receptacles: Mapping[str, Receptacle]
    reachable: Mapping[str, tuple[str, ...]]
    """Location to the receptacles that share it."""
    of_type: Mapping[str, Sequence[str]]
    """The receptacles of each type."""
    start: str
    contents: Mapping[str, frozenset[str]]
    lying_at: Mapping[str, frozenset[str]]
    opened: frozenset[str]
    conditions: frozenset[tuple[str, str]]


def compile_scene(game: Game) -> Scene:
    rules = identify_rules(game)
    parts = _SECTIONS.split(strip_comments(game.problem).lower())
    if parts[1::2] != ["objects", "init", "goal"]:
        raise UnsupportedGameError(game.name, "its problem is not objects, init and goal")
    declarations, init, formula = parts[2::2]
    # The last two brackets close the goal section and the problem.
    goal = goal_from_formula(formula.rsplit(")", 2)[0])
    if goal is None:
        raise UnsupportedGameError(game.name, "its goal is none of the six task types")
    facts = _read_facts(game, declarations, init)
    names = _display_names(game, facts)

    def pairs(predicate: str) -> list[tuple[str, str]]:
        return [(names[first], names[second]) for first, second in sorted(facts[predicate])]

    def having(predicate: str) -> frozenset[str]:
        return frozenset(names[entity] for (entity,) in facts[predicate])

    traits = {trait: having(trait) for trait in _TRAITS}
    nested = _by_second(pairs("inreceptacleobject"))
    things = {
        name: Thing(
            type_,
            rank,
            frozenset(trait for trait in _TRAITS if name in traits[trait]),
            tuple(nested[name]),
        )
        for rank, (name, type_) in enumerate(pairs("objecttype"))
    }

    treatments = {appliance: verb for verb, appliance in APPLIANCES.items()}
    if rules.sinks_clean:
        treatments["sink"] = "clean"
    accepted = _by_second((names[thing], names[holder]) for holder, thing in facts["cancontain"])
    locations = dict(pairs("receptacleatlocation"))
    openable = having("openable")
    receptacles = {
        name: Receptacle(
            type_,
            locations[name],
            name in openable,
            frozenset(accepted[type_]),
            treatments.get(type_),
        )
        for name, type_ in pairs("receptacletype")
    }

    [(_, start)] = pairs("atlocation")
    places = {start, *locations.values()}
    reachable = _by_second(locations.items())
    contents = _by_second(pairs("inreceptacle"))
    lying_at = _by_second(pairs("objectatlocation"))
    return Scene(
        description=game.description,
        rules=rules,
        goal=goal,
        things=things,
        receptacles=receptacles,
        reachable={place: tuple(reachable[place]) for place in places},
        of_type={**_by_second(pairs("receptacletype"))},
        start=start,
        contents={name: frozenset(contents[name]) for name in receptacles},
        lying_at={place: frozenset(lying_at[place]) for place in places},
        opened=having("opened"),
        conditions=frozenset(
            (name, condition)
            for predicate, condition in _CONDITIONS.items()
            for name in having(predicate)
        ),
    )


def _by_second(pairs: Iterable[tuple[str, str]]) -> defaultdict[str, list[str]]:
    grouped = defaultdict(list)
    for first, second in pairs:
        grouped[second].append(first)
    return grouped


def _entities(facts: Facts) -> set[str]:
    return {entity for rows in facts.values() for row in rows for entity in row}


def _read_facts(game: Game, declarations: str, init: str) -> Facts:
    """Parse the initial facts, refusing whatever falls outside the shape of an ALFWorld room."""
    sort_of = {
        entity: sort
        for entities, sort in re.findall(r"([^-]+)-\s+(\w+)", declarations)
        for entity in entities.split()
    }
    if _FACT.sub("", init).strip() != ")":
        raise UnsupportedGameError(game.name, "its initial state is not a list of plain facts")
    facts: dict[str, set[tuple[str, ...]]] = {predicate: set() for predicate in _SIGNATURES}
    for fact in _FACT.findall(init):
        predicate, *arguments = fact.split() or [""]
        if _SIGNATURES.get(predicate) != tuple(map(sort_of.get, arguments)):
            raise UnsupportedGameError(game.name, f"it does not know the fact ({fact})")
        facts[predicate].add(tuple(arguments))

    # An object that is nowhere needs no type, though it still takes a number.
    placed = {row[0] for row in facts["inreceptacle"] | facts["objectatlocation"]}
    holders = {entity for entity in _entities(facts) if sort_of[entity] == "receptacle"}
    for predicate, entities in (
        ("objecttype", placed),
        ("receptacletype", holders),
        ("receptacleatlocation", holders),
    ):
        counts = Counter(row[0] for row in facts[predicate])
        for entity in entities:
            if counts[entity] != 1:
                raise UnsupportedGameError(game.name, f"{entity} needs one {predicate} fact")
    if len(facts["atlocation"]) != 1:
        raise UnsupportedGameError(game.name, "it needs one agent at one location")
    return facts


def _display_names(game: Game, facts: Facts) -> dict[str, str]:
    """Number the entities of each kind in reverse order of their ids, as the official engine does.

    Type constants lose their suffix: `appletype` becomes `apple`.
    """
    visible = {row[0] for row in facts["objecttype"] | facts["receptacletype"]}
    visible.update(row[1] for row in facts["receptacleatlocation"])
    names = {}
    counts = Counter[str]()
    for entity in sorted(_entities(facts), reverse=True):
        stem, numbered, _ = entity.partition("_bar_")
        if numbered:
            stem += "basin" if "basin" in entity else ""
            counts[stem] += 1
            names[entity] = f"{stem} {counts[stem]}"
        elif entity in visible:
            raise UnsupportedGameError(game.name, f"{entity!r} is not named as ALFWorld's ids are")
        else:
            names[entity] = entity.removesuffix("type")
    return names
