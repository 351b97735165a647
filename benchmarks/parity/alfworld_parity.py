"""Play the same seeded commands on the native and the official engine, and compare every step.

    python -m benchmarks.parity.alfworld_parity PUT_DIR MOVE_DIR --replies runs/replies

The official engine is slow, so `--replies` keeps its side of each episode for the next run.
"""

import argparse
import collections
import hashlib
import itertools
import json
import random
import sys
import warnings
from pathlib import Path

import gymnasium

from agentgym_roleagent.envs.alfworld import TASK_TYPES

WEIGHTS = {"take": 16, "put": 6, "move": 6, "heat": 30, "cool": 16, "clean": 20, "slice": 30}
WEIGHTS |= {"go": 12, "open": 10, "look": 2, "examine": 3, "use": 6}
WORTH_HANDLING = ("knife", "apple", "tomato", "potato")
WORTH_A_TRIP = ("microwave", "fridge", "sinkbasin", "countertop", "diningtable")
NONSENSE = ("", "xyzzy", "LOOK", " look\n", "go to", "go  to desk 1", "café", "help", "take all")


def random_command(rng: random.Random, admissible: tuple[str, ...], past: list[str]) -> str:
    """Favour the commands that change the world, and the places and tools that they need."""
    roll = rng.random()
    if roll < 0.04:
        return rng.choice(NONSENSE)
    if roll < 0.1 and past:
        # An old command, perhaps in the other grammar, tests preconditions.
        command = rng.choice(past)
        swapped = command.replace("put ", "move ").replace(" in/on ", " to ")
        return rng.choice([command, swapped])
    by_verb = collections.defaultdict(list)
    for command in admissible:
        by_verb[command.split()[0]].append(command)
    if past and past[-1].startswith(("put", "move")) and roll < 0.5:
        return "look"
    if past and past[-1].startswith(("heat", "cool", "clean")) and roll < 0.7:
        verb = "examine" if "examine" in by_verb else "look"
    else:
        [verb] = rng.choices(list(by_verb), [WEIGHTS.get(verb, 1) for verb in by_verb])
    favoured = WORTH_A_TRIP if verb == "go" else WORTH_HANDLING
    weights = [8 if any(word in command for word in favoured) else 1 for command in by_verb[verb]]
    return rng.choices(by_verb[verb], weights)[0]


def script(env: gymnasium.Env, task_id: str, random_steps: int) -> list[str]:
    """Random play, after which the expert finishes the game so that wins are compared too."""
    rng = random.Random(task_id)
    observation, info = env.reset(options={"task_id": task_id})
    expert = env.unwrapped.expert(omniscient=True)
    commands: list[str] = []
    while not info["success"] and len(commands) < random_steps + 20:
        command = expert(observation, info).command
        if len(commands) < random_steps:
            command = random_command(rng, info["admissible_actions"], commands)
        commands.append(command)
        observation, _, _, _, info = env.step(command)
    return commands


def transcript(env: gymnasium.Env, task_id: str, commands: list[str]) -> list:
    results = [env.reset(options={"task_id": task_id}), *map(env.step, commands)]
    return json.loads(json.dumps(results))


def make(engine: str, **options: object) -> gymnasium.Env:
    return gymnasium.make("RoleAgent-ALFWorld-v0", engine=engine, max_episode_steps=-1, **options)


def pick_games(data_dirs: list[Path], count: int) -> list[tuple[Path, str]]:
    """Take games in turn from each folder and task type."""
    pools = []
    for data_dir in data_dirs:
        splits = sorted(path.name for path in (data_dir / "json_2.1.1").iterdir())
        tasks = [
            task
            for split in splits
            if split in ("train", "valid_seen", "valid_unseen")
            for task in make("native", data_dir=data_dir, split=split).unwrapped.tasks
        ]
        random.Random(0).shuffle(tasks)
        pools += [[(data_dir, t.id) for t in tasks if t.kind == kind] for kind in TASK_TYPES]
    return [game for row in itertools.zip_longest(*pools) for game in row if game][:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dirs", type=Path, nargs="+")
    parser.add_argument("--games", type=int, default=504)
    parser.add_argument("--random-steps", type=int, default=40)
    parser.add_argument("--replies", type=Path)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "This game's grammar")

    envs, counts, verbs = {}, collections.Counter(), collections.Counter()
    for data_dir, task_id in pick_games(args.data_dirs, args.games):
        source = (data_dir, task_id.partition("/")[0])
        if source not in envs:
            envs[source] = [
                make(engine, data_dir=data_dir, split=source[1])
                for engine in ("native", "textworld")
            ]
        native, official = envs[source]
        commands = script(native, task_id, args.random_steps)
        key = hashlib.sha256(repr((data_dir.name, task_id, commands)).encode()).hexdigest()
        kept = args.replies and args.replies / f"{key}.json"
        if kept and kept.exists():
            expected = json.loads(kept.read_text())
        else:
            expected = transcript(official, task_id, commands)
            if kept:
                kept.parent.mkdir(parents=True, exist_ok=True)
                kept.write_text(json.dumps(expected))
        differs = transcript(native, task_id, commands) != expected
        counts.update(games=1, steps=len(commands), wins=expected[-1][-1]["success"])
        counts.update({data_dir.name: 1, "games_that_differ": differs})
        for command, (observation, *_, info) in zip(commands, expected[1:], strict=True):
            verbs[command.split()[0] if info["valid"] else "(invalid)"] += 1
            verbs["(look lists objects)"] += "Next to it, you see a " in observation
        print("DIFFERS" if differs else "same", data_dir.name, task_id, flush=True)
    print(json.dumps({**counts, "commands": dict(verbs.most_common())}))
    sys.exit(counts["games_that_differ"] > 0)


if __name__ == "__main__":
    main()
