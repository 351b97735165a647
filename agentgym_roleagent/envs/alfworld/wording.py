"""ALFWorld's longer messages and its way of writing lists (see NOTICE)."""

import functools
import re
from collections.abc import Iterable, Sequence

from agentgym_roleagent.envs.alfworld.scene import Thing

NOTHING_HAPPENS = "Nothing happens."

HELP = """\
Available commands:
  look:                             look around your current location
  inventory:                        check your current inventory
  go to (receptacle):               move to a receptacle
  open (receptacle):                open a receptacle
  close (receptacle):               close a receptacle
  take (object) from (receptacle):  take an object from a receptacle
  move (object) to (receptacle):  place an object in or on a receptacle
  examine (something):              examine a receptacle or an object
  use (object):                     use an object
  heat (object) with (receptacle):  heat an object using a receptacle
  clean (object) with (receptacle): clean an object using a receptacle
  cool (object) with (receptacle):  cool an object using a receptacle
  slice (object) with (object):     slice an object using a sharp object
"""

_THING = re.compile(r"(\w+) \d+")
_CONTENTS = re.compile(r"(?:On the \w+ \d+|In it), you see (.*)")
_DONE = re.compile(r"You (?:pick up|put|move|clean|heat|cool|close|turn on|sliced) the ")

# The first row whose conditions all hold is used.
_ADJECTIVES = (
    ({"clean", "hot", "sliced"}, "hot and clean sliced"),
    ({"clean", "cool", "sliced"}, "cool and clean sliced"),
    ({"clean", "sliced"}, "clean sliced"),
    ({"hot", "sliced"}, "hot sliced"),
    ({"cool", "sliced"}, "cool sliced"),
    ({"clean", "hot"}, "hot and clean"),
    ({"clean", "cool"}, "cool and clean"),
    ({"hot"}, "hot"),
    ({"clean"}, "clean"),
    ({"cool"}, "cold"),
)


def listing(items: Sequence[str]) -> str:
    if len(items) < 2:
        return items[0] if items else "nothing"
    return f"{', '.join(items[:-1])}, and {items[-1]}"


def some(names: Iterable[str]) -> str:
    return listing([f"a {name}" for name in names])


def middle_of_room(receptacles: Iterable[str]) -> str:
    seen = some(receptacles)
    return f"You are in the middle of a room. Looking quickly around you, you see {seen}."


def intro(view: str, description: str) -> str:
    return f"-= Welcome to TextWorld, ALFRED! =-\n\n{view}\n\nYour task is to: {description}"


def place_command(verb: str, thing: str, receptacle: str) -> str:
    return f"{verb} {thing} {'to' if verb == 'move' else 'in/on'} {receptacle}"


@functools.lru_cache(maxsize=16384)
def shortened(observation: str) -> str:
    """It leaves out what the task, the last command or the admissible commands already say."""
    if "Your task is to: " in observation:
        return "start"
    if contents := _CONTENTS.search(observation):
        return " ".join(_THING.findall(contents[1])) or "nothing"
    if observation.endswith(" is closed."):
        return "closed"
    return "done" if _DONE.match(observation) else observation


def describe_thing(name: str, thing: Thing, conditions: set[str]) -> str:
    if "isreceptacleobject" in thing.traits:
        inside = some(other for other in thing.inside if other != name)
        return f"This is a normal {name}. In it, you see {inside}."
    for needed, adjectives in _ADJECTIVES:
        if needed <= conditions:
            return f"This is a {adjectives} {name}."
    if "on" in conditions:
        return f"This {name} is on."
    if "sliced" in conditions and "sliceable" in thing.traits:
        return f"This is a sliced {name}."
    return f"There's nothing special about {name}."
