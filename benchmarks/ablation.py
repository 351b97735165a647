"""Run every method from the same warm starts, over several seeds, and compare them.

python benchmarks/ablation.py --out runs/ablation

Run it again to go on after an interruption, or to add seeds or studies.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROLEAGENT = Path(sys.executable).with_name("roleagent")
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


def train(folder: Path, arguments: list[str]) -> None:
    if (folder / "summary.json").exists():
        return
    resume = ["--resume"] if (folder / "config.toml").exists() else []
    command = [ROLEAGENT, "train", *arguments, "--out", folder, *resume]
    one_core = {**os.environ, "OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=one_core, stdout=subprocess.DEVNULL, check=True)
    print(f"Finished {folder}", flush=True)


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
        subprocess.run([ROLEAGENT, "compare", *folders, "--plot", plot], check=True)


if __name__ == "__main__":
    main()
