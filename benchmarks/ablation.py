"""Run every method from the same warm starts, over several seeds, and compare them.

python benchmarks/ablation.py --out runs/ablation

Run it again to go on after an interruption, or to add seeds or studies.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from commands import roleagent, train

WIA = "gigpo wia.enabled=true"
# The first arm of each study is its baseline.
STUDIES = {
    "methods": {
        "grpo": "grpo",
        "gigpo": "gigpo",
        "wia": WIA,
        "aiw": "gigpo aiw.enabled=true",
        "role-agent": "role-agent",
        "cope": "cope",
        "all": "all",
    },
    "sweep": {
        "wia": WIA,
        "wia-alpha-0.5": f"{WIA} advantage.episode_weight=0.5",
        "wia-alpha-2": f"{WIA} advantage.episode_weight=2",
        "wia-horizon-1": f"{WIA} wia.horizon=1",
    },
    # A separate forecast step also replays Adam's momentum. The last arm takes only that.
    "cope": {
        "grpo": "grpo",
        "cope": "cope",
        "cope-no-forecast": "cope cope.weight=1e-12",
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=["methods"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()

    arms = {name: recipe for study in args.studies for name, recipe in STUDIES[study].items()}
    warm_starts, runs = {}, {}
    for seed in args.seeds:
        warm = args.out / f"warm-{seed}"
        warm_starts[warm] = ["gigpo", f"seed={seed}", "iterations=0"]
        start = [f"seed={seed}", "warm_start.steps=0", f"model.name={warm / 'model'}"]
        runs |= {args.out / f"{name}-{seed}": [*arms[name].split(), *start] for name in arms}
    with ThreadPoolExecutor(args.jobs) as pool:
        for stage in (warm_starts, runs):
            list(pool.map(train, stage, stage.values()))

    for study in args.studies:
        folders = [args.out / f"{name}-{seed}" for name in STUDIES[study] for seed in args.seeds]
        plot = args.out / f"{study}.png"
        print(roleagent("compare", *folders, "--plot", plot))


if __name__ == "__main__":
    main()
