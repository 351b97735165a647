"""Run the demo over several seeds: plain, with advantages of zero, and with a judge.

python -m benchmarks.learning.demo_seeds --out runs/demo-seeds
"""

import argparse
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.commands import train

ARMS = {
    "rl": [],
    "control": ["advantage.episode_weight=0", "advantage.state_weight=0"],
    "judge": ["editact.enabled=true"],
    "editor": ["editact.enabled=true", "editact.mode=edit", "editact.penalty=1", "editact.bonus=1"],
}


def run(out: Path, arm: str, seed: int) -> dict:
    folder = out / f"{arm}-{seed}"
    train(folder, [f"seed={seed}", *ARMS[arm]])
    summary = json.loads((folder / "summary.json").read_text())
    keys = ("success_before", "success_after", "eval_episodes", "task_set")
    result = {"arm": arm, "seed": seed, **{key: summary[key] for key in keys}}
    print(json.dumps(result), flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=[*ARMS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    with ThreadPoolExecutor(args.jobs) as pool:
        jobs = [pool.submit(run, args.out, arm, seed) for seed in args.seeds for arm in args.arms]
    results = [job.result() for job in jobs]
    gains = {
        f"{arm}_mean_gain": statistics.fmean(
            each["success_after"] - each["success_before"] for each in results if each["arm"] == arm
        )
        for arm in args.arms
    }
    print(json.dumps(gains))


if __name__ == "__main__":
    main()
