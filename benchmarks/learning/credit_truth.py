"""Hold each credit method against the true advantages of a fixed, half-trained policy.

roleagent train alfworld-cpu-rl iterations=0 --out runs/half
python -m benchmarks.learning.credit_truth runs/half --out runs/truth

Each task has one probed episode and a pool of others. A method credits the probed episode in
groups drawn from that pool. What was played is kept in --out, so the command can be repeated.
"""

import argparse
import contextlib
import json
import random
from pathlib import Path

import numpy as np

from agentgym_roleagent._storage import write_atomically
from agentgym_roleagent._threads import taking_long_turns
from agentgym_roleagent.envs.factory import make_env
from agentgym_roleagent.episodes import episode_line, read_episodes
from agentgym_roleagent.report.table import markdown
from agentgym_roleagent.runs.stored_settings import config_to_resume
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers.algorithms.algorithm import Algorithm
from agentgym_roleagent.trainers.learning.allocator import sparing_the_collector
from agentgym_roleagent.wrappers import StateHash
from benchmarks.learning.true_advantages import Prober, rehashed

PLAIN, FINEST = "advantage.divide_by_std=false", "advantage.state_key=finest"
METHODS = {
    "GRPO": "algorithm=grpo",
    "RLOO": "algorithm=rloo",
    "GiGPO": "algorithm=gigpo",
    "HGPO": "algorithm=hgpo",
    "GraphGPO": "algorithm=graphgpo",
    "GraphGPO, no std": f"algorithm=graphgpo {PLAIN}",
    "G2PO": "algorithm=g2po",
    "G2PO, true state, no A_E": f"algorithm=g2po {PLAIN} {FINEST} advantage.episode_weight=0",
}
TASKS_AT_ONCE, DRAWS, CLEAR = 8, 8, 0.1


def probe(args) -> list[tuple[list, np.ndarray]]:
    """Each task's episodes, and the estimates for the first of them as (rollouts, steps)."""
    files = [args.out / f"{first}.json" for first in range(0, args.tasks, TASKS_AT_ONCE)]
    if missing := [file for file in files if not file.exists()]:
        with contextlib.ExitStack() as resources, taking_long_turns():
            prober = Prober(args.run, resources, args.at_once)
            resources.enter_context(sparing_the_collector())
            tasks = random.Random(args.seed).sample(prober.suite.tasks, len(prober.suite.tasks))
            for file in missing:
                first = int(file.stem)
                own, seed = tasks[first : first + TASKS_AT_ONCE], args.seed * len(tasks) + first
                groups = prober.groups(own, max(args.sizes) + 8, seed)
                lines = [episode_line(each) for group in groups for each in group.episodes]
                write_atomically(file.with_suffix(".jsonl"), "".join(lines))
                write_atomically(file, json.dumps(prober.truths(groups, args.rollouts, seed)))
    probed = []
    for file in files:
        truths, episodes = (
            json.loads(file.read_text()),
            [*read_episodes(file.with_suffix(".jsonl"))],
        )
        size = len(episodes) // len(truths)
        probed += [(episodes[n * size :][:size], np.array(each)) for n, each in enumerate(truths)]
    return probed


def credited(algorithm: Algorithm, pool: list, size: int) -> np.ndarray:
    """The first episode's advantages as (draws, steps). Every method gets the same draws."""
    rng = random.Random(size)
    groups = [(pool[0], *rng.sample(pool[1:], size - 1)) for _ in range(DRAWS)]
    return np.array([[s.advantage for s in each[0].steps] for each in algorithm.credit(groups)])


def agreement(estimates: list[np.ndarray], truths: list[np.ndarray]) -> dict[str, float]:
    """The interval is over tasks. Signs count where the truth is clear, and a 0 is half right."""

    def correlation(tasks) -> float:
        ours = np.concatenate([estimates[task] for task in tasks], 1)
        true = np.concatenate([truths[task] for task in tasks])
        return np.corrcoef(ours.flatten(), np.tile(true, len(ours)))[0, 1]

    count = len(truths)
    again = [*map(correlation, np.random.default_rng(0).integers(count, size=(200, count)))]
    ours, true = np.concatenate(estimates, 1), np.concatenate(truths)
    signs = (np.sign(ours.round(9)) * np.sign(true))[:, abs(true) >= CLEAR]
    return {
        "correlation": correlation(range(count)),
        "margin": 1.96 * np.nanstd(again),
        "signs": (1 + signs.mean()) / 2,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", type=int, default=32)
    parser.add_argument("--rollouts", type=int, default=16)
    parser.add_argument("--sizes", type=int, nargs="+", default=[4, 8, 16])
    parser.add_argument("--at-once", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    pools, rollouts = zip(*probe(args), strict=True)
    truths = [each.mean(0) for each in rollouts]

    results, by_key = {}, {}
    with make_env(config_to_resume(args.run, allow_import=False, trust=False).env) as env:
        for name, settings in METHODS.items():
            config = load_config({"model": {"name": "tiny"}}, settings.split())
            if (key := config.advantage.state_key) not in by_key:
                hashing = StateHash(env, key)
                by_key[key] = [[rehashed(each, hashing) for each in pool] for pool in pools]
            algorithm = Algorithm.of(config)
            results[name] = {
                size: agreement([credited(algorithm, pool, size) for pool in by_key[key]], truths)
                for size in args.sizes
            }
    cell = "{correlation:.2f} ± {margin:.2f}; {signs:.0%}".format_map
    rows = [[name, *map(cell, each.values())] for name, each in results.items()]
    print(markdown(["Correlation; signs right", *(f"Groups of {n}" for n in args.sizes)], rows))

    halves = [[each[start::2].mean(0) for each in rollouts] for start in (0, 1)]
    noise = agreement([each[None] for each in halves[0]], halves[1])
    # Spearman and Brown's formula, from two halves to the whole.
    ceiling = (2 * noise["correlation"] / (1 + noise["correlation"])) ** 0.5
    whole = {
        "steps": sum(map(len, truths)),
        "clear_steps": sum(int((abs(each) >= CLEAR).sum()) for each in truths),
        "success": np.mean([each.success for pool in pools for each in pool]),
        "half_against_half": noise,
        "correlation_of_a_perfect_method": ceiling,
    }
    print(json.dumps({**whole, "methods": results}))


if __name__ == "__main__":
    main()
