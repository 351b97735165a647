"""Measure the WebShop env: a step's time on the real 1,000 products, and time and memory at scale.

python -m benchmarks.speed.webshop_env DATA_DIR [--products 100000]
"""

import argparse
import json
import os
import random
import re
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium

import agentgym_roleagent  # noqa: F401
from benchmarks.measuring import Memory, folder_megabytes, in_new_process

ENV_ID = "RoleAgent-WebShop-v0"
FULL_SHOP = 1_181_436


def expert_steps(envs: list, episodes: int) -> dict:
    rng, seconds, wins = random.Random(0), [], 0
    for number, task in enumerate(rng.sample(envs[0].unwrapped.tasks, episodes)):
        env, ended = envs[number % len(envs)], [False]
        observation, info = env.reset(options={"task_id": task.id})
        expert = env.unwrapped.expert()
        while not any(ended):
            command = expert(observation, info).command
            started = time.perf_counter()
            observation, _, *ended, info = env.step(command)
            seconds.append(time.perf_counter() - started)
        wins += info["success"]
    return {
        "episodes": episodes,
        "expert_wins": wins,
        "step_ms_mean": 1000 * statistics.fmean(seconds),
        "step_ms_99th_percentile": 1000 * statistics.quantiles(seconds, n=100)[-1],
    }


def build(data_dir: Path) -> dict:
    started = time.perf_counter()
    with Memory() as memory:
        env = gymnasium.make(ENV_ID, data_dir=data_dir, split="all", scorer="approximate")
    seconds = time.perf_counter() - started
    return {"goals": len(env.unwrapped.tasks), "seconds": seconds, **memory.megabytes}


def play(data_dir: Path, episodes: int, scorer: str) -> dict:
    with Memory() as memory:
        options = {"data_dir": data_dir, "split": "all", "scorer": scorer}
        envs = [gymnasium.make(ENV_ID, **options) for _ in range(128)]
        result = expert_steps(envs, episodes)
    return {"scorer": envs[0].unwrapped.scorer, **result, **memory.megabytes}


def write_larger_shop(source: Path, folder: Path, count: int) -> None:
    """Copies of the real products under new ids. Each gets new words, as a real shop's would."""
    products = json.loads((source / "items_shuffle_1000.json").read_text())
    labels = json.loads((source / "items_ins_v2_1000.json").read_text())
    with (
        (folder / "items_shuffle.json").open("w") as items,
        (folder / "items_ins_v2.json").open("w") as attributes,
    ):
        for number in range(count):
            product, asin = products[number % len(products)], f"X{number:09}"
            name = re.sub(r"^\w+", f"brand{number // 4} model{number}", product["name"])
            items.write(
                ("," if number else "[") + json.dumps({**product, "asin": asin, "name": name})
            )
            attributes.write(
                ("," if number else "{") + f'"{asin}":{json.dumps(labels[product["asin"]])}'
            )
        items.write("]")
        attributes.write("}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--products", type=int, default=100_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/small"
        small = {"build": in_new_process(build, args.data_dir)}
        small["play"] = in_new_process(play, args.data_dir, small["build"]["goals"], "auto")
        baseline = in_new_process(play, args.data_dir, 200, "approximate")
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/large"
        write_larger_shop(args.data_dir, Path(scratch), args.products)
        large = {"build": in_new_process(build, Path(scratch))}
        large["play"] = in_new_process(play, Path(scratch), 500, "approximate")
        large["index_megabytes"] = folder_megabytes(Path(scratch, "large"))
    scale = FULL_SHOP / args.products

    def projected(at_1000: dict, at_scale: dict) -> float:
        return at_1000["private"] + scale * (at_scale["private"] - at_1000["private"])

    full = {
        "build_minutes": scale * large["build"]["seconds"] / 60,
        "build_private_megabytes": projected(small["build"], large["build"]),
        "private_megabytes_of_128_envs": projected(baseline, large["play"]),
        "index_megabytes": scale * large["index_megabytes"],
    }
    print(json.dumps({"1000": small, str(args.products): large, "projected_full_shop": full}))


if __name__ == "__main__":
    main()
