"""Labels a command from the simulator's state, for training a judge."""

from agentgym_roleagent.envs.alfworld.game import Game
from agentgym_roleagent.envs.alfworld.goals import LOOK, TREATMENTS, TWO
from agentgym_roleagent.envs.alfworld.native import NativeEngine


class Labeller(NativeEngine):
    """The engine, keeping track of what the player has been shown."""

    def reset(self, game: Game) -> str:
        self._seen: set[str] = set()
        return super().reset(game)

    def verdict(self, command: str) -> str:
        """What the command would do now, without doing it.

        `critical` makes a required change, or goes or opens where one is known to be due.
        `exploratory` goes to or into an unseen place while something needed is still unfound.
        """
        action = self._actions.get(command.strip())
        if action is None or self.won:
            return "noisy"
        verb, arguments = command.split()[0], action[1:]
        if self._is_required(verb, arguments):
            return "critical"
        if verb not in ("go", "open", "examine") or arguments[0] not in self._scene.receptacles:
            return "noisy"
        place, due = arguments[0], self._due()
        if not due:
            futile = verb == "examine" and self._is_closed(place)
            return "noisy" if place in self._seen or futile else "exploratory"
        if verb == "go":
            arriving = self._scene.reachable[self._scene.receptacles[place].location]
            return "critical" if due & {*arriving} and not due & {*self._here} else "noisy"
        treating = self._held is not None and self._needs_treatment(self._held)
        return "critical" if verb == "open" and place in due and not treating else "noisy"

    def _describe(self, name: str) -> str:
        if not self._is_closed(name):
            self._seen.add(name)
        return super()._describe(name)

    def step(self, command: str) -> str:
        # The table of actions holds the engine's own methods, so `examine` passes by ours.
        action = self._actions.get(command.strip())
        if action and action[0] is NativeEngine._describe:
            return self._describe(action[1])
        return super().step(command)

    def _is_required(self, verb: str, arguments: tuple[str, ...]) -> bool:
        goal, held = self._scene.goal, self._held
        if verb == "take":
            return self._is_wanted(*arguments)
        if verb in ("put", "move"):
            thing, place = arguments
            # Putting down the wrong object frees the hand.
            return self._type(thing) != goal.item or (
                self._counts_for(goal, thing) and place in self._destinations()
            )
        if verb == "use":
            return (
                self._type(arguments[0]) == goal.target
                and (arguments[0], "on") not in self._conditions
            )
        return (
            verb == TREATMENTS.get(goal.kind) and held is not None and self._needs_treatment(held)
        )

    def _due(self) -> set[str]:
        """Where the next required change can be made, as far as the player knows."""
        goal, held, receptacles = self._scene.goal, self._held, self._scene.receptacles
        if held is None:
            return {
                place
                for place in self._seen
                if any(self._is_wanted(thing, place) for thing in self._contents[place])
            }
        if self._type(held) != goal.item:
            return {name for name, each in receptacles.items() if self._type(held) in each.accepts}
        if goal.kind == LOOK:
            return {
                place
                for place in self._seen
                if any(self._type(thing) == goal.target for thing in self._contents[place])
            }
        if self._needs_treatment(held):
            verb = TREATMENTS[goal.kind]
            return {name for name, each in receptacles.items() if each.treatment == verb}
        return self._destinations()

    def _destinations(self) -> set[str]:
        """Two objects must end in one receptacle, so one known to hold the first is the place."""
        goal, receptacles = self._scene.goal, self._scene.receptacles
        targets = {name for name, each in receptacles.items() if each.type == goal.target}
        begun = {
            name
            for name in targets & self._seen
            if goal.kind == TWO
            and any(self._counts_for(goal, each) for each in self._contents[name])
        }
        return begun or targets

    def _is_wanted(self, thing: str, place: str) -> bool:
        goal = self._scene.goal
        delivered = goal.kind == TWO and self._destinations() == {place}
        return self._type(thing) == goal.item and not delivered

    def _needs_treatment(self, thing: str) -> bool:
        return self._type(thing) == self._scene.goal.item and not self._counts_for(
            self._scene.goal, thing
        )

    def _type(self, thing: str) -> str:
        return self._scene.things[thing].type
