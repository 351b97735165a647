import contextlib
import importlib.util
import json
import re
from pathlib import Path

import gymnasium
import pytest
from typer.testing import CliRunner

import agentgym_roleagent  # noqa: F401
from agentgym_roleagent._threads import OwnThread
from agentgym_roleagent.cli import app
from agentgym_roleagent.llm.batcher import Batcher
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import Episode, Response, Step, Task

ROOT = Path(__file__).parent.parent
ALFWORLD = "RoleAgent-ALFWorld-v0"


def roleagent(*arguments, code=0, input=None):
    """Run the command in process, and return its output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), input, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def generated(**options):
    return gymnasium.make(ALFWORLD, **{"split": "generated/test", "size": "tiny", **options})


def make(name, **options):
    return gymnasium.make(f"RoleAgent-{name}-v0", **options)


def play_expert(env, task_id, **options):
    """Return the commands that the expert sent, and the last info."""
    observation, info = env.reset(options={"task_id": task_id})
    expert = env.unwrapped.expert(**options)
    commands, done = [], False
    while not done:
        commands.append(expert(observation, info).command)
        observation, _, terminated, truncated, info = env.step(commands[-1])
        assert info["valid"], commands
        done = terminated or truncated
    return commands, info


def scripted(task, commands=("look",), *, success=False, truncated=True, observations=None):
    """An episode of `commands`, in which those that begin with "!" were rejected."""
    task = Task(task, task, "") if isinstance(task, str) else task
    observations = observations or [f"seen {number}" for number in range(len(commands))]
    steps = []
    for observation, marked in zip(observations, commands, strict=True):
        command = marked.removeprefix("!")
        response = Response(command=command, format_ok=bool(command))
        steps.append(Step(observation, command, response, 0.0, bool(command) and command == marked))
    return Episode(task, "tests", tuple(steps), "end", success, float(success), truncated)


class Corridor(gymnasium.Env):
    """A foreign env with none of this package's info keys: "go" three times to win."""

    def __init__(self, prize=1):
        self.observation_space = TextSpace()
        self.action_space = TextSpace()
        self.prize = prize
        self.received = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return "café 0", {}

    def step(self, action):
        self.received.append(action)
        self.position += action == "go"
        won = self.position == 3
        return f"café {self.position}", self.prize * won, won, False, {}


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=6)


def alfworld_logic():
    """The domain and grammar in the `alfworld` package."""
    info = pytest.importorskip("alfworld.info")
    return Path(info.ALFRED_PDDL_PATH).read_text(), Path(info.ALFRED_TWL2_PATH).read_text()


def kitchen(extra_facts=""):
    """A room of quirks: two receptacles in one place, an apple in both, a tomato lying apart."""
    holders = {
        "countertop_bar_a": ("countertop", 1),
        "drawer_bar_a": ("drawer", 1),
        "drawer_bar_b": ("drawer", 2),
        "sink_bar_a_sinkbasin": ("sinkbasin", 2),
        "fridge_bar_a": ("fridge", 3),
        "microwave_bar_a": ("microwave", 3),
    }
    food = "pickupable cleanable heatable coolable sliceable"
    things = {
        "apple_bar_a": ("countertop_bar_a drawer_bar_a", 1, food),
        "apple_bar_b": ("fridge_bar_a", 3, f"{food} iscool"),
        "tomato_bar_a": ("countertop_bar_a", 2, food),
        "knife_bar_a": ("countertop_bar_a", 1, "pickupable cleanable"),
        "bowl_bar_a": ("sink_bar_a_sinkbasin", 2, "pickupable cleanable isreceptacleobject"),
        "desklamp_bar_a": ("drawer_bar_b", 2, "toggleable pickupable"),
    }
    rtypes = ["countertop", "drawer", "sinkbasin", "fridge", "microwave", "sink"]
    otypes = ["apple", "tomato", "knife", "bowl", "desklamp", "butterknife"]
    objects = ["agent1 - agent", "apple_bar_c - object"]
    objects += [f"loc_bar_{number} - location" for number in range(4)]
    objects += [f"{name} - receptacle" for name in holders] + [f"{t} - object" for t in things]
    objects += [f"{t}type - rtype" for t in rtypes] + [f"{t}type - otype" for t in otypes]
    facts = ["atlocation agent1 loc_bar_0", "inreceptacleobject tomato_bar_a bowl_bar_a"]
    facts += ["pickupable apple_bar_c"]
    facts += [f"cancontain {r}type {o}type" for r in rtypes[:4] for o in otypes]
    for name, (type_, place) in holders.items():
        facts += [f"receptacletype {name} {type_}type"]
        facts += [f"receptacleatlocation {name} loc_bar_{place}"]
        facts += [f"openable {name}"] * (type_ in ("drawer", "fridge", "microwave"))
    for name, (inside, place, traits) in things.items():
        facts += [f"objecttype {name} {name.split('_')[0]}type"]
        facts += [f"objectatlocation {name} loc_bar_{place}"]
        facts += [f"inreceptacle {name} {holder}" for holder in inside.split()]
        facts += [f"{trait} {name}" for trait in traits.split()]
    return f"""(define (problem quirks) (:domain alfred) (:objects {" ".join(objects)})
        (:init {" ".join(f"({fact})" for fact in facts)} {extra_facts})
        (:goal (and (exists (?r - receptacle) (exists (?o - object) (and (heatable ?o)
            (objectType ?o TomatoType) (receptacleType ?r FridgeType) (isHot ?o)
            (inReceptacle ?o ?r)))))))"""


def write_game(data_dir, trial="trial_1", split="train", **changes):
    domain, grammar = alfworld_logic()
    game = {
        "pddl_domain": domain,
        "grammar": grammar.replace("UNKNOWN GOAL", "put a hot tomato in fridge"),
        "pddl_problem": kitchen(),
        "solvable": True,
        **changes,
    }
    folder = "pick_heat_then_place_in_recep-Tomato-None-Fridge-1"
    path = Path(data_dir, "json_2.1.1", split, folder, trial, "game.tw-pddl")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(game))
    return path


def run_together(episodes, threaded=True):
    """Run coroutines that await a model's calls. Returns their batcher."""
    batcher = Batcher()
    with contextlib.ExitStack() as threads:
        for number, episode in enumerate(episodes):
            thread = threads.enter_context(contextlib.closing(OwnThread())) if threaded else None
            batcher.start(number, episode, thread)
        list(batcher.results())
    return batcher


def needs_extras(text):
    """The marks of a case whose text names an integration that `make test` does not install."""
    if re.search(r"integrations\.verl", text):
        return [pytest.mark.skipif(not importlib.util.find_spec("verl"), reason="needs verl")]
    is_named = re.search(r"integrations(\.| import )(sb3|gem|openenv)", text)
    return [pytest.mark.extras] if is_named else []
