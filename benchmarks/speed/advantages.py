"""Time the functions in `credit` beside a per-row torch loop of GiGPO: 128 episodes of 50 steps."""

import collections
import functools
import json
import random
import timeit

import numpy as np
import torch

from agentgym_roleagent import credit


def per_row_advantages(rewards, episodes, groups, states, penalties, gamma=0.95):
    """GiGPO with a baseline over steps. Each cohort's statistics are computed once."""
    totals, following, returns = collections.Counter(), collections.Counter(), [0.0] * len(rewards)
    for row in reversed(range(len(rewards))):
        totals[episodes[row]] += rewards[row]
        returns[row] = following[episodes[row]] = rewards[row] + gamma * following[episodes[row]]

    def normalise(values, cohorts):
        scores = torch.tensor(values, dtype=torch.float64) - torch.tensor(
            penalties, dtype=torch.float64
        )
        members = collections.defaultdict(list)
        for row, cohort in enumerate(cohorts):
            members[cohort].append(scores[row])
        statistics = {}
        for cohort, rows in members.items():
            stacked = torch.stack(rows)
            statistics[cohort] = stacked.mean(), stacked.std() if len(rows) > 1 else 1.0
        for row, cohort in enumerate(cohorts):
            mean, std = statistics[cohort]
            scores[row] = (scores[row] - mean) / (std + 1e-6)
        return scores

    by_episode = normalise([totals[episode] for episode in episodes], groups)
    return (by_episode + normalise(returns, list(zip(groups, states, strict=True)))).numpy()


def workload() -> dict[str, list]:
    rng = random.Random(0)
    rows = collections.defaultdict(list)
    for episode in range(128):
        won = rng.random() < 0.5
        for step in range(50):
            rows["rewards"].append(10.0 * (won and step == 49))
            rows["episodes"].append(f"episode {episode}")
            rows["groups"].append(f"task {episode // 8}")
            rows["states"].append(f"You arrive at cabinet {rng.randrange(60)}. It is closed.")
            rows["penalties"].append(0.1 * (rng.random() < 0.1))
    return rows


def main() -> None:
    rows = workload()
    runs = {
        "ours_ms": lambda: credit.step_advantages(**rows, baseline="steps"),
        "torch_loop_ms": lambda: per_row_advantages(**rows),
    }
    np.testing.assert_allclose(*(run() for run in runs.values()), atol=1e-5)
    next_states = [*rows["states"][1:], "the end"]
    for name in ("hgpo", "graphgpo", "g2po"):
        method = getattr(credit, f"{name}_advantages")
        runs[f"{name}_ms"] = functools.partial(method, **rows, next_states=next_states)
    result = {
        name: 1e3 * min(timeit.repeat(run, number=1, repeat=20)) for name, run in runs.items()
    }
    print(json.dumps({**result, "speedup": result["torch_loop_ms"] / result["ours_ms"]}))


if __name__ == "__main__":
    main()
