"""A scripted player. It reads the same text as an agent, so it works with either engine."""

import random
import re
from collections.abc import Iterable, Mapping
from typing import Any

from agentgym_roleagent.envs.alfworld.goals import APPLIANCES, LOOK, TREATMENTS, TWO, Goal
from agentgym_roleagent.envs.alfworld.household import OPENABLE, usual_places
from agentgym_roleagent.envs.alfworld.scene import Scene
from agentgym_roleagent.types import Response

_NAME = r"\w+ \d+"
_CONTENTS = re.compile(rf"(?:On the ({_NAME}),|The ({_NAME}) is open\. In it,) you see (.*)\.")
_EVENT = re.compile(rf"You (pick up|put|move|clean|heat|cool) the ({_NAME}) \S+ the ({_NAME})\.")
_UNDOES = {"heat": "cool", "cool": "heat"}


def _type(name: str) -> str:
    return name.rpartition(" ")[0]


class Expert:
    """Call it with every observation of one episode; it replies with its next command.

    Given the `scene`, it knows from the start where everything is. Otherwise it searches, in an
    order drawn from `seed`, or by name and number if that is None. It carries on if some other
    command is executed in place of its own.
    """

    def __init__(self, goal: Goal, scene: Scene | None = None, seed: int | None = 0) -> None:
        self._goal = goal
        self._treatment = TREATMENTS.get(goal.kind)
        self._seed = seed
        self._receptacles: list[str] = []
        self._contents = (
            {name: set(scene.contents[name]) for name in scene.contents} if scene else {}
        )
        self._held: str | None = None
        self._found_at = ""
        self._refused: set[str] = set()
        self._treated: set[str] = set()
        self._admissible: tuple[str, ...] = ()

    def __call__(self, observation: str, info: Mapping[str, Any]) -> Response:
        self._admissible = info["admissible_actions"]
        self._read(info.get("raw_observation", observation))
        return self._decide()

    def _read(self, observation: str) -> None:
        if not self._receptacles:
            self._receptacles = sorted(set(re.findall(_NAME, " ".join(self._admissible))))
            if self._seed is None:
                self._receptacles.sort(key=lambda name: (_type(name), len(name)))
            else:
                random.Random(self._seed).shuffle(self._receptacles)
        if seen := _CONTENTS.search(observation):
            self._contents[seen[1] or seen[2]] = set(re.findall(_NAME, seen[3]))
        if event := _EVENT.fullmatch(observation):
            verb, thing, receptacle = event.groups()
            if verb == "pick up":
                self._held, self._found_at, self._refused = thing, receptacle, set()
                self._contents.get(receptacle, set()).discard(thing)
            elif verb in ("put", "move"):
                self._held = None
                if receptacle in self._contents:
                    self._contents[receptacle].add(thing)
            elif verb == self._treatment:
                self._treated.add(thing)
            elif _UNDOES.get(verb) == self._treatment:
                self._treated.discard(thing)

    def _decide(self) -> Response:
        goal, held = self._goal, self._held
        if held is None:
            return self._fetch()
        if _type(held) != goal.item:
            return self._put_down(held)
        if goal.kind == LOOK:
            for receptacle, lamp in self._known(goal.target):
                return self._at(receptacle, f"use {lamp}", f"The {lamp} gives the light I need.")
            return self._search(goal.target)
        if self._treatment and held not in self._treated:
            appliance = self._nearest(self._of_type(APPLIANCES[self._treatment]))[0]
            command = f"{self._treatment} {held} with {appliance}"
            return self._at(appliance, command, f"I must {self._treatment} the {held} first.")
        target = self._destination()
        reason = f"The {held} belongs in the {target}."
        return self._inside(target, self._placing(target), reason)

    def _fetch(self) -> Response:
        delivered = self._delivered(self._destination()) if self._goal.kind == TWO else set()
        for receptacle, thing in self._known(self._goal.item):
            if thing not in delivered:
                reason = f"The {thing} is at the {receptacle}."
                return self._inside(receptacle, f"take {thing} from {receptacle}", reason)
        return self._search(self._goal.item)

    def _search(self, wanted: str) -> Response:
        unseen = [name for name in self._receptacles if name not in self._contents]
        if not unseen:
            return Response(f"I have looked everywhere for a {wanted}.", "look")
        # An open surface takes one step to check, and a closed receptacle two.
        usual = usual_places(wanted)
        unseen.sort(key=lambda name: (_type(name) in OPENABLE, _type(name) not in usual))
        receptacle = self._nearest(unseen)[0]
        reason = f"I need a {wanted} and have not checked the {receptacle}."
        return self._inside(receptacle, f"examine {receptacle}", reason)

    def _put_down(self, held: str) -> Response:
        reason = f"I do not need the {held}."
        for receptacle in self._receptacles:
            if command := self._placing(receptacle):
                return Response(reason, command)
        # Most things can go back where they were found; failing that, try everywhere in turn.
        self._refused.update(
            name
            for name in self._receptacles
            if not {f"go to {name}", f"open {name}"} & {*self._admissible}
        )
        untried = [
            name for name in (self._found_at, *self._receptacles) if name not in self._refused
        ]
        return self._inside(untried[0], None, reason) if untried else Response(reason, "look")

    def _destination(self) -> str:
        """Two objects must end in the same receptacle, so prefer one that has the first."""
        targets = self._nearest(self._of_type(self._goal.target))
        if self._goal.kind != TWO:
            return targets[0]
        return max(targets, key=lambda name: len(self._delivered(name) - {self._held}))

    def _delivered(self, receptacle: str) -> set[str]:
        return {
            name for name in self._contents.get(receptacle, ()) if _type(name) == self._goal.item
        }

    def _known(self, type_: str) -> list[tuple[str, str]]:
        return [
            (receptacle, thing)
            for receptacle in self._nearest(self._receptacles)
            for thing in sorted(self._contents.get(receptacle, ()))
            if _type(thing) == type_
        ]

    def _of_type(self, type_: str) -> list[str]:
        return [name for name in self._receptacles if _type(name) == type_]

    def _nearest(self, receptacles: Iterable[str]) -> list[str]:
        return sorted(receptacles, key=lambda name: f"go to {name}" in self._admissible)

    def _placing(self, receptacle: str) -> str | None:
        endings = (f" to {receptacle}", f" in/on {receptacle}")
        for command in self._admissible:
            if command.startswith(("move ", "put ")) and command.endswith(endings):
                return command
        return None

    def _at(self, receptacle: str, command: str | None, reason: str) -> Response:
        if f"go to {receptacle}" in self._admissible:
            return Response(reason, f"go to {receptacle}")
        return Response(reason, command or "look")

    def _inside(self, receptacle: str, command: str | None, reason: str) -> Response:
        if f"open {receptacle}" in self._admissible:
            return Response(reason, f"open {receptacle}")
        return self._at(receptacle, command, reason)
