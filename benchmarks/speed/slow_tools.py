"""Count the episodes a second with slow tools, with and without rollout.staleness.

OMP_NUM_THREADS=1 python -m benchmarks.speed.slow_tools

Each step of a generated room first waits for a log-normal time. Short runs set its median so that
play takes as long as the update.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable

import gymnasium

import agentgym_roleagent as ra

# One wait in a hundred is over 30 times the median.
SPREAD = 1.5
SETTINGS = {
    "warm_start.steps": 0,
    "rollout.tasks": 8,
    "rollout.group_size": 8,
    "update.epochs": 2,
    "eval.tasks": 1,
    "eval.every": None,
}


class SlowTools(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, wait: Callable[[], None]) -> None:
        super().__init__(env)
        self._wait = wait

    def step(self, action):
        self._wait()
        return super().step(action)


def measure(median: float, staleness: int, iterations: int) -> dict:
    rng, evaluated, rows, ends = random.Random(0), [], [], []

    def make(split: str = "generated/train") -> gymnasium.Env:
        env = gymnasium.make("RoleAgent-ALFWorld-v0", split=split, size="tiny", max_episode_steps=8)
        if split == "generated/test":
            return SlowTools(env, lambda: evaluated.append(time.perf_counter()))
        return SlowTools(env, lambda: time.sleep(median * rng.lognormvariate(0, SPREAD)))

    def note(row: dict) -> None:
        rows.append(row)
        ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as out:
        ra.train(
            None,
            out,
            settings={**SETTINGS, "iterations": iterations, "rollout.staleness": staleness},
            env=make,
            eval_env={"split": "generated/test"},
            on_iteration=note,
            quiet=True,
        )
    # From the end of the first evaluation, so the first rollout counts though nothing overlaps it.
    seconds = ends[-1] - max(each for each in evaluated if each < ends[0])
    update = statistics.fmean(row["seconds_update"] + row["seconds_log_probs"] for row in rows)
    return {
        "staleness": staleness,
        "episodes": sum(row["episodes"] for row in rows),
        "seconds": seconds,
        "update": update,
        "rest_of_an_iteration": seconds / iterations - update,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=24)
    args, median = parser.parse_args(), 0.01
    for _ in range(2):
        trial = measure(median, 0, 4)
        median *= trial["update"] / trial["rest_of_an_iteration"]
    exact, stale = (measure(median, staleness, args.iterations) for staleness in (0, 1))
    ratio = (stale["episodes"] / stale["seconds"]) / (exact["episodes"] / exact["seconds"])
    print(json.dumps({"median_wait": median, "runs": [exact, stale], "ratio": ratio}))


if __name__ == "__main__":
    main()
