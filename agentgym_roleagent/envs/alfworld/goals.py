"""The six task types: their PDDL goals and the sentences that describe them."""

import re
from dataclasses import dataclass

PLACE = "pick_and_place_simple"
LOOK = "look_at_obj_in_light"
CLEAN = "pick_clean_then_place_in_recep"
HEAT = "pick_heat_then_place_in_recep"
COOL = "pick_cool_then_place_in_recep"
TWO = "pick_two_obj_and_place"
TASK_TYPES = (PLACE, LOOK, CLEAN, HEAT, COOL, TWO)

TREATMENTS = {CLEAN: "clean", HEAT: "heat", COOL: "cool"}
APPLIANCES = {"clean": "sinkbasin", "heat": "microwave", "cool": "fridge"}

PHRASINGS = {
    PLACE: ("put a {item} in {target}.", "put some {item} on {target}."),
    LOOK: ("look at {item} under the {target}.", "examine the {item} with the {target}."),
    CLEAN: ("put a clean {item} in {target}.", "clean some {item} and put it in {target}."),
    HEAT: ("put a hot {item} in {target}.", "heat some {item} and put it in {target}."),
    COOL: ("put a cool {item} in {target}.", "cool some {item} and put it in {target}."),
    TWO: ("put two {item} in {target}.", "find two {item} and put them in {target}."),
}

_TYPES = "(objecttype ?o {item}type) (receptacletype ?r {target}type)"
_PLACED = "(and (exists (?r - receptacle) (exists (?o - object) (and %s))))"
_FORMULAS = {
    PLACE: _PLACED % f"(inreceptacle ?o ?r) {_TYPES}",
    CLEAN: _PLACED % f"(cleanable ?o) {_TYPES} (isclean ?o) (inreceptacle ?o ?r)",
    HEAT: _PLACED % f"(heatable ?o) {_TYPES} (ishot ?o) (inreceptacle ?o ?r)",
    COOL: _PLACED % f"(coolable ?o) {_TYPES} (iscool ?o) (inreceptacle ?o ?r)",
    TWO: (
        "(and (exists (?r - receptacle) (exists (?o1 - object) (and (objecttype ?o1 {item}type)"
        " (receptacletype ?r {target}type) (inreceptacle ?o1 ?r) (exists (?o2 - object)"
        " (and (not (= ?o1 ?o2)) (objecttype ?o2 {item}type) (receptacletype ?r {target}type)"
        " (inreceptacle ?o2 ?r)))))))"
    ),
    LOOK: (
        "(and (exists (?ot - object ?r - receptacle ?a - agent ?l - location)"
        " (and (objecttype ?ot {target}type) (toggleable ?ot) (istoggled ?ot)"
        " (receptacleatlocation ?r ?l) (atlocation ?a ?l) (inreceptacle ?ot ?r)))"
        " (exists (?o - object ?a - agent) (and (objecttype ?o {item}type) (holds ?a ?o))))"
    ),
}


@dataclass(frozen=True, slots=True)
class Goal:
    """`item` is an object type; `target` is a receptacle type, or a lamp's type."""

    kind: str
    item: str
    target: str

    @property
    def formula(self) -> str:
        return _FORMULAS[self.kind].format(item=self.item, target=self.target)

    def description(self, number: int) -> str:
        """In one of the benchmark's phrasings, which `number` picks."""
        phrasings = PHRASINGS[self.kind]
        return phrasings[number % len(phrasings)].format(item=self.item, target=self.target)


def _spaced(formula: str) -> str:
    return " ".join(formula.replace("(", " ( ").replace(")", " ) ").split())


def _pattern(template: str) -> re.Pattern[str]:
    pattern = re.escape(template)
    for slot in ("item", "target"):
        mark = re.escape(f"{{{slot}}}")
        pattern = pattern.replace(mark, rf"(?P<{slot}>\w+)", 1).replace(mark, f"(?P={slot})")
    return re.compile(pattern)


_FORMULA_PATTERNS = [(kind, _pattern(_spaced(text))) for kind, text in _FORMULAS.items()]
_PHRASING_PATTERNS = [(kind, _pattern(text)) for kind in PHRASINGS for text in PHRASINGS[kind]]


def _match(patterns: list[tuple[str, re.Pattern[str]]], text: str) -> Goal | None:
    for kind, pattern in patterns:
        if found := pattern.fullmatch(text):
            return Goal(kind, found["item"], found["target"])
    return None


def goal_from_formula(formula: str) -> Goal | None:
    return _match(_FORMULA_PATTERNS, _spaced(formula))


def goal_from_description(description: str) -> Goal | None:
    return _match(_PHRASING_PATTERNS, description)
