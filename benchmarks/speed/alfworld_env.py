"""Measure the ALFWorld env: speed beside the official engine, memory, start-up, and the expert.

python -m benchmarks.speed.alfworld_env DATA_DIR
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import time

import gymnasium
import psutil

import agentgym_roleagent  # noqa: F401
from benchmarks.measuring import in_new_process

ENV_ID = "RoleAgent-ALFWorld-v0"


def play(env: gymnasium.Env, task_id: str, rng: random.Random) -> int:
    """Play admissible commands at random for 50 steps, or until a lucky win."""
    _, info = env.reset(options={"task_id": task_id})
    for step in range(1, 51):
        _, _, won, _, info = env.step(rng.choice(info["admissible_actions"]))
        if won:
            return step
    return 50


def episodes_per_cpu_second(data_dir: str, engine: str, games: int) -> dict:
    """Making the env and loading each game are counted. Starting the engine is not."""
    with gymnasium.make(ENV_ID, split="generated/test", size="tiny", engine=engine) as first:
        first.reset(seed=0)
        return timed_play(data_dir, engine, games)


def cpu_seconds() -> float:
    """Of this process and the official engine's worker."""
    workers = (sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.process_time() + sum(workers)


def timed_play(data_dir: str, engine: str, games: int) -> dict:
    rng = random.Random(0)
    started = cpu_seconds()
    env = gymnasium.make(ENV_ID, split="valid_unseen", data_dir=data_dir, engine=engine, workers=1)
    tasks = rng.sample(env.unwrapped.tasks, games)
    steps = sum(play(env, task.id, rng) for task in tasks for _ in range(8))
    return {"rate": 8 * games / (cpu_seconds() - started), "steps": steps}


def megabytes_of_128_envs(data_dir: str) -> float:
    """The whole process at its peak, with each env in a game of its own."""
    rng = random.Random(0)
    envs = [gymnasium.make(ENV_ID, split="train", data_dir=data_dir) for _ in range(128)]
    for env, task in zip(envs, rng.sample(envs[0].unwrapped.tasks, 128), strict=True):
        play(env, task.id, rng)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def seconds_to_start(data_dir: str) -> float:
    """A new interpreter that imports the package and makes the env over the train split."""
    code = (
        f"import agentgym_roleagent, gymnasium; gymnasium.make({ENV_ID!r}, data_dir={data_dir!r})"
    )
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - started


def expert_results(data_dir: str, omniscient: bool) -> dict:
    lengths, wins = [], 0
    for split in ("train", "valid_seen", "valid_unseen"):
        env = gymnasium.make(ENV_ID, split=split, data_dir=data_dir)
        for task in env.unwrapped.tasks:
            observation, info = env.reset(options={"task_id": task.id})
            expert, steps = env.unwrapped.expert(omniscient=omniscient), 0
            while steps < 50 and not info["success"]:
                observation, _, _, _, info = env.step(expert(observation, info).command)
                steps += 1
            lengths.append(steps)
            wins += info["success"]
    return {"games": len(lengths), "wins": wins, "mean_steps": sum(lengths) / len(lengths)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    parser.add_argument("--games", type=int, default=4)
    args = parser.parse_args()
    for split in ("train", "valid_unseen"):
        gymnasium.make(ENV_ID, split=split, data_dir=args.data_dir)  # Caches the index.

    native, official = (
        in_new_process(episodes_per_cpu_second, args.data_dir, engine, args.games)
        for engine in ("native", "textworld")
    )
    assert native["steps"] == official["steps"]
    result = {
        "native_episodes_per_cpu_second": native["rate"],
        "official_episodes_per_cpu_second": official["rate"],
        "speedup": native["rate"] / official["rate"],
        "steps": native["steps"],
        "megabytes_of_128_envs": in_new_process(megabytes_of_128_envs, args.data_dir),
        "seconds_to_start": seconds_to_start(args.data_dir),
        "omniscient_expert": expert_results(args.data_dir, True),
        "searching_expert": expert_results(args.data_dir, False),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
