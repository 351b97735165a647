"""Train the WebShop recipes over several seeds, beside a script that learns nothing.

python -m benchmarks.learning.webshop_cpu --data-dir DIR --out runs/webshop

Each run has one core, and is timed from the start of its process. Finished runs are kept, so the
command can be repeated.
"""

import argparse
import json
import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium

from benchmarks.commands import timed_training

SPLITS = {"webshop-cpu": "test", "webshop-cpu-unseen": "products/test"}
FIGURES = ("imitation", "rl", "minutes")
_VALUES = re.compile(r": (.+?)(?=, and |$)")


def script_wins(env: gymnasium.Env, task_id: str) -> bool:
    """Search the whole request, and buy the first result that has all its options."""
    _, info = env.reset(options={"task_id": task_id})
    clicks = [f"click[{value}]" for value in _VALUES.findall(info["task"])]
    *_, info = env.step(f"search[{info['task']}]")
    for result in [each for each in info["admissible_actions"] if each.startswith("click[result")]:
        *_, over, info = env.step(result)
        fits = {*clicks} <= {*info["admissible_actions"]}
        for action in [*clicks, "click[buy now]"] if fits else ["click[< prev]"]:
            if over:
                return False
            *_, bought, over, info = env.step(action)
        if bought or over:
            return info["success"]
    return False


def script(data_dir: Path, split: str) -> float:
    arguments = {"data_dir": data_dir, "split": split, "results": "positions"}
    with gymnasium.make("agentgym_roleagent:RoleAgent-WebShop-v0", **arguments) as env:
        return statistics.fmean(script_wins(env, task.id) for task in env.unwrapped.tasks)


def measure(run: Path, recipe: str, seed: int, data_dir: Path) -> dict:
    result = run / "benchmark.json"
    if not result.exists():
        summary, minutes = timed_training(run, recipe, f"env.data_dir={data_dir}", f"seed={seed}")
        figures = summary["success_before"], summary["success_after"], minutes
        named = dict(zip(FIGURES, figures, strict=True))
        result.write_text(json.dumps({"recipe": recipe, "seed": seed, **named}))
    print(result.read_text(), flush=True)
    return json.loads(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipes", nargs="+", choices=SPLITS, default=[*SPLITS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    runs = [
        (args.out / f"{recipe}-{seed}", recipe, seed, args.data_dir)
        for recipe in args.recipes
        for seed in args.seeds
    ]
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(lambda run: measure(*run), runs))
    for recipe in args.recipes:
        own = [each for each in results if each["recipe"] == recipe]
        means = {key: statistics.fmean(each[key] for each in own) for key in FIGURES}
        print(
            json.dumps({"recipe": recipe, "script": script(args.data_dir, SPLITS[recipe]), **means})
        )


if __name__ == "__main__":
    main()
