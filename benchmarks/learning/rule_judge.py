"""Time the judge and the reviser that need no model, beside the env's step.

python -m benchmarks.learning.rule_judge DATA_DIR

A random agent plays `valid_seen` to the limit of 50 steps, so its histories are long.
"""

import json
import random
import sys
import time

import gymnasium

from agentgym_roleagent.wrappers import EditAct


def main() -> None:
    env = EditAct(gymnasium.make("RoleAgent-ALFWorld-v0", split="valid_seen", data_dir=sys.argv[1]))
    rng, turns, seconds = random.Random(0), 0, 0.0
    for task in env.unwrapped.tasks:
        env.reset(options={"task_id": task.id})
        started, over = time.perf_counter(), False
        while not over:
            over, turns = any(env.step(env.unwrapped.random_action(rng))[2:4]), turns + 1
        seconds += time.perf_counter() - started
    judging, stepping = env.report.seconds, seconds - env.report.seconds
    times = {"judge_ms": 1e3 * judging / turns, "env_ms": 1e3 * stepping / turns}
    print(json.dumps({"turns": turns, "revised": env.report.edit_rate, **times}))


if __name__ == "__main__":
    main()
