"""The native engine: ALFWorld's PDDL domain and grammar, written out as Python.

Where it looks odd, it follows the official engine; docs/envs.md lists those quirks.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from agentgym_roleagent.envs.alfworld import wording
from agentgym_roleagent.envs.alfworld.game import Game
from agentgym_roleagent.envs.alfworld.goals import LOOK, TREATMENTS, TWO, Goal
from agentgym_roleagent.envs.alfworld.scene import compile_scene

# A method of the engine, and its arguments.
_Action = tuple[Callable[..., str], *tuple[Any, ...]]

# Verb to the condition it gives and the one it takes away.
_EFFECTS = {"clean": ("clean", None), "heat": ("hot", "cool"), "cool": ("cool", "hot")}

_ONLY_SHOW = ("_look", "_inventory", "_help", "_describe", "_examine")

# The episodes of a group share one scene.
load_scene = functools.lru_cache(maxsize=64)(compile_scene)


class NativeEngine:
    admissible: tuple[str, ...]
    won: bool

    def reset(self, game: Game) -> str:
        scene = self._scene = load_scene(game)
        self._location = scene.start
        self._held: str | None = None
        self._contents = dict(scene.contents)
        self._opened = set(scene.opened)
        self._conditions = set(scene.conditions)
        # The domain tracks where objects lie apart from what holds them, and the two can
        # disagree. `slice` and `look` go by the former.
        self._lying_at = dict(scene.lying_at)
        self._taken_from: set[tuple[str, str]] = set()
        self._moves = {f"go to {name}": (NativeEngine._go, name) for name in scene.receptacles}
        self._refresh()
        view = self._look() if self._here else wording.middle_of_room(scene.receptacles)
        return wording.intro(view, scene.description)

    def step(self, command: str) -> str:
        action = self._actions.get(command.strip())
        if action is None:
            return wording.NOTHING_HAPPENS
        observation = action[0](self, *action[1:])
        if action[0].__name__ not in _ONLY_SHOW:
            self._refresh()
        return observation

    def state_key(self) -> str:
        placed = sorted(
            (thing, holder) for holder, things in self._contents.items() for thing in things
        )
        return repr(
            (self._location, self._held, placed, sorted(self._opened), sorted(self._conditions))
        )

    def lamps_in_reach(self) -> list[str]:
        things = (thing for name in self._here for thing in self._contents[name])
        return sorted(thing for thing in things if (thing, "on") in self._conditions)

    def close(self) -> None:
        """Nothing to release."""

    @property
    def _here(self) -> tuple[str, ...]:
        return self._scene.reachable[self._location]

    def _is_closed(self, name: str) -> bool:
        return self._scene.receptacles[name].openable and name not in self._opened

    def _in_order(self, things: Iterable[str]) -> list[str]:
        return sorted(things, key=lambda name: self._scene.things[name].rank)

    def _refresh(self) -> None:
        self._actions: dict[str, _Action] = {**self._moves, **dict(self._applicable())}
        for name in self._here:
            del self._actions[f"go to {name}"]
        self.admissible = tuple(sorted(self._actions))
        self.won = self.holds(self._scene.goal)

    def _applicable(self) -> Iterator[tuple[str, _Action]]:
        """All but going somewhere."""
        scene, held = self._scene, self._held
        yield "look", (NativeEngine._look,)
        yield "inventory", (NativeEngine._inventory,)
        if scene.rules.has_help:
            yield "help", (NativeEngine._help,)
        for name in self._here:
            yield from self._applicable_at(name)
        if held:
            # A stray comma in the domain keeps objects in receptacles from being examined.
            yield f"examine {held}", (NativeEngine._examine, held)
            if scene.things[held].type in ("knife", "butterknife"):
                for thing in self._lying_at[self._location]:
                    if "sliceable" in scene.things[thing].traits:
                        yield f"slice {thing} with {held}", (NativeEngine._slice, thing)

    def _applicable_at(self, name: str) -> Iterator[tuple[str, _Action]]:
        scene, held = self._scene, self._held
        receptacle, closed = scene.receptacles[name], self._is_closed(name)
        yield f"examine {name}", (NativeEngine._describe, name)
        if closed:
            yield f"open {name}", (NativeEngine._open, name)
        elif receptacle.openable:
            yield f"close {name}", (NativeEngine._close, name)
        for thing in self._contents[name]:
            traits = scene.things[thing].traits
            if "toggleable" in traits:
                yield f"use {thing}", (NativeEngine._use, thing)
            if not closed and not held and "pickupable" in traits:
                yield f"take {thing} from {name}", (NativeEngine._take, thing, name)
        if held:
            if not closed and scene.things[held].type in receptacle.accepts:
                command = wording.place_command(scene.rules.place_verb, held, name)
                yield command, (NativeEngine._place, held, name)
            verb = receptacle.treatment
            if verb and f"{verb}able" in scene.things[held].traits:
                yield f"{verb} {held} with {name}", (NativeEngine._treat, verb, held, name)

    def holds(self, goal: Goal) -> bool:
        scene = self._scene
        if goal.kind == LOOK:
            if self._held is None or scene.things[self._held].type != goal.item:
                return False
            return any(
                scene.things[thing].type == goal.target and (thing, "on") in self._conditions
                for name in self._here
                for thing in self._contents[name]
            )
        needed = 2 if goal.kind == TWO else 1
        return any(
            sum([self._counts_for(goal, thing) for thing in self._contents[name]]) >= needed
            for name in scene.of_type.get(goal.target, ())
        )

    def _counts_for(self, goal: Goal, name: str) -> bool:
        thing = self._scene.things[name]
        if thing.type != goal.item:
            return False
        verb = TREATMENTS.get(goal.kind)
        return verb is None or (
            f"{verb}able" in thing.traits and (name, _EFFECTS[verb][0]) in self._conditions
        )

    def _look(self) -> str:
        if not self._here:
            return wording.middle_of_room(())
        strays = [
            thing
            for thing in self._in_order(self._lying_at[self._location])
            for name in self._here
            if (thing, name) in self._taken_from
        ]
        return (
            f"You are facing the {wording.listing(self._here)}. "
            f"Next to it, you see {wording.some(strays)}."
        )

    def _inventory(self) -> str:
        if self._held is None:
            return "You are not carrying anything."
        return f"You are carrying: a {self._held}."

    def _help(self) -> str:
        return wording.HELP

    def _describe(self, name: str) -> str:
        if self._is_closed(name):
            return f"The {name} is closed."
        things = wording.some(self._in_order(self._contents[name]))
        if self._scene.receptacles[name].openable:
            return f"The {name} is open. In it, you see {things}."
        return f"On the {name}, you see {things}."

    def _examine(self, name: str) -> str:
        conditions = {condition for thing, condition in self._conditions if thing == name}
        return wording.describe_thing(name, self._scene.things[name], conditions)

    def _go(self, name: str) -> str:
        self._location = self._scene.receptacles[name].location
        place = name if self._scene.rules.place_verb == "move" else self._location
        return f"You arrive at {place}. {self._describe(name)}"

    def _open(self, name: str) -> str:
        self._opened.add(name)
        return f"You open the {name}. {self._describe(name)}"

    def _close(self, name: str) -> str:
        self._opened.remove(name)
        return f"You close the {name}."

    def _take(self, thing: str, name: str) -> str:
        self._held = thing
        self._contents[name] -= {thing}
        self._lying_at[self._location] -= {thing}
        self._taken_from.add((thing, name))
        return f"You pick up the {thing} from the {name}."

    def _place(self, thing: str, name: str) -> str:
        self._held = None
        self._contents[name] |= {thing}
        self._lying_at[self._location] |= {thing}
        self._taken_from.discard((thing, name))
        if self._scene.rules.place_verb == "move":
            return f"You move the {thing} to the {name}."
        return f"You put the {thing} in/on the {name}."

    def _treat(self, verb: str, thing: str, name: str) -> str:
        gained, lost = _EFFECTS[verb]
        self._conditions.add((thing, gained))
        if lost:
            self._conditions.discard((thing, lost))
        return f"You {verb} the {thing} using the {name}."

    def _use(self, thing: str) -> str:
        self._conditions.add((thing, "on"))
        return f"You turn on the {thing}."

    def _slice(self, thing: str) -> str:
        self._conditions.add((thing, "sliced"))
        return f"You sliced the {thing} with the {self._held}."
