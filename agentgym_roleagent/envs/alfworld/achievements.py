"""Finds the tasks of the six types that an episode completes on its way."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agentgym_roleagent.envs.alfworld.game import Game
from agentgym_roleagent.envs.alfworld.goals import LOOK, PLACE, TREATMENTS, TWO, Goal
from agentgym_roleagent.envs.alfworld.native import NativeEngine, load_scene

_KINDS = {verb: kind for kind, verb in TREATMENTS.items()}


@dataclass(slots=True)
class _Errand:
    """The steps from having empty hands to putting a thing down."""

    first_step: int
    thing: str = ""
    treatments: set[str] = field(default_factory=set)


class Achievements:
    """For one episode. The engine's own goal check decides each.

    Only a clean case counts: one errand with at most one treatment, or two that make a pair.

    Args:
        engine: The one that plays the episode. Without it, the commands are played again in one.
    """

    def __init__(self, game: Game, engine: NativeEngine | None) -> None:
        self._game, self._scene = game, load_scene(game)
        self._engine, self._replays = engine or self._at_the_start(), engine is None
        self._earlier, self._errand = _Errand(0), _Errand(0)
        self._have_held: set[Goal] = set()
        self._steps, self._has_used_a_lamp = 0, False

    def after(self, commands: Sequence[str]) -> list[tuple[Goal, range]]:
        """The goals that hold for the first time, each with the steps that went into it.

        `commands` are all so far, with "" for an invalid one. It must be asked at every step.
        """
        if len(commands) != self._steps + 1:
            raise RuntimeError("Call achieved() once after every step of the episode.")
        self._steps += 1
        if self._replays:
            self._engine.step(commands[-1])
        found = []
        for goal, first_step in self._candidates(commands[-1].split()):
            if goal not in self._have_held and self._engine.holds(goal):
                self._have_held.add(goal)
                if first_step is not None and not self._at_the_start().holds(goal):
                    found.append((goal, range(first_step, self._steps)))
        return found

    def _candidates(self, words: Sequence[str]) -> list[tuple[Goal, int | None]]:
        """Every goal that this command could have met. An unclean one has no first step."""
        errand, things = self._errand, self._scene.things
        match words:
            case ["take", kind, number, *_]:
                errand.thing = f"{kind} {number}"
            case ["use", *_]:
                self._has_used_a_lamp = True
            case [verb, *_] if verb in _KINDS:
                errand.treatments.add(_KINDS[verb])
            case ["put" | "move", *_, kind, number]:
                return self._put_down(self._scene.receptacles[f"{kind} {number}"].type)
        if not (errand.thing and self._has_used_a_lamp):
            return []
        item, first = things[errand.thing].type, None if errand.treatments else errand.first_step
        return [(Goal(LOOK, item, things[n].type), first) for n in self._engine.lamps_in_reach()]

    def _put_down(self, target: str) -> list[tuple[Goal, int | None]]:
        earlier, errand, things = self._earlier, self._errand, self._scene.things
        self._earlier, self._errand = errand, _Errand(self._steps)
        item, firsts = things[errand.thing].type, dict[str, int]()
        if len(errand.treatments) <= 1:
            firsts[next(iter(errand.treatments), PLACE)] = errand.first_step
        is_another = earlier.thing not in ("", errand.thing) and things[earlier.thing].type == item
        if is_another and not (earlier.treatments or errand.treatments):
            firsts[TWO] = earlier.first_step
        return [(Goal(kind, item, target), firsts.get(kind)) for kind in (PLACE, TWO, *TREATMENTS)]

    def _at_the_start(self) -> NativeEngine:
        engine = NativeEngine()
        engine.reset(self._game)
        return engine
