"""Run every method on `alfworld-cpu-rl`, from the same warm starts, and compare them.

python benchmarks/methods.py --out runs/methods

Each method first tries the same learning rates on games held out of `train`. The whole study is
about 12 hours of one core. Run the command again to go on after an interruption.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from commands import roleagent, train

from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.report.comparison import compare
from agentgym_roleagent.report.intervals import over_seeds_and_tasks
from agentgym_roleagent.report.runs import read_run
from agentgym_roleagent.report.table import markdown, points

RECIPE = "alfworld-cpu-rl"
STD = "advantage.divide_by_std=true"
# The first is the baseline.
ARMS = {
    "grpo": "algorithm=grpo",
    "gigpo": "algorithm=gigpo",
    "role-agent": "algorithm=role-agent",
    "cope": "algorithm=cope",
    "graphgpo": f"algorithm=graphgpo {STD}",
    "g2po": f"algorithm=g2po {STD}",
    "hgpo": f"algorithm=hgpo {STD}",
    "rloo": "algorithm=rloo",
    "wia": "algorithm=gigpo wia.enabled=true",
    "aiw": "algorithm=gigpo aiw.enabled=true",
    "progpo": "algorithm=gigpo advantage.progress_weight=0.3",
    "dynamic": "algorithm=gigpo rollout.rounds=10",
    "gspo": "algorithm=gigpo update.loss=gspo update.average=replies",
    "cispo": "algorithm=gigpo update.loss=cispo",
    "dr-grpo": "algorithm=grpo update.average=constant",
}
MAIN = ("grpo", "gigpo", "role-agent", "cope")
NEWER = ("graphgpo", "g2po", "hgpo")
TUNING = ["env.split=train/rest", "eval.env.split=train/tuning"]
TUNING_SEED = 10


class Study:
    def __init__(self, args: argparse.Namespace, pool: ThreadPoolExecutor) -> None:
        self._args, self._pool = args, pool

    def run(self, jobs: list[tuple[str, int, float]], *, tuning: bool) -> list[Path]:
        """Each job is an arm, a seed and a learning rate."""
        root = self._args.out / ("tuning" if tuning else "runs")
        common = [RECIPE, *self._args.settings, *(TUNING if tuning else [])]
        # Every arm starts from a model that can predict, since WIA needs one.
        warm = {
            root / f"warm-{seed}": [*common, f"seed={seed}", "iterations=0", "warm_start.horizon=3"]
            for _, seed, _ in jobs
        }
        if tuning:
            common += [f"iterations={self._args.tuning_iterations}", "eval.every=1000"]
        runs = {
            root / f"{arm}-{rate:g}-{seed}": [
                *common,
                *ARMS[arm].split(),
                *(f"seed={seed}", f"update.learning_rate={rate}", "warm_start.steps=0"),
                f"model.name={root / f'warm-{seed}/model'}",
            ]
            for arm, seed, rate in jobs
        }
        for stage in (warm, runs):
            list(self._pool.map(train, stage, stage.values()))
        return [*runs]

    def tune(self) -> dict[str, tuple[float, float]]:
        """Each arm's best held-out success, and the rate that gave it."""
        jobs = [(arm, TUNING_SEED, rate) for arm in self._args.arms for rate in self._args.rates]
        best = {}
        for (arm, _, rate), run in zip(jobs, self.run(jobs, tuning=True), strict=True):
            success = json.loads((run / "summary.json").read_text())["success_after"]
            best[arm] = max(best.get(arm, (0, 0)), (success, rate))
        return best


def unseen_wins(run: Path) -> list[bool]:
    out = run / "valid_unseen"
    if not (out / "summary.json").exists():
        resume = ["--resume"] if out.exists() else []
        roleagent("eval", run, "split=valid_unseen", "--out", out, *resume)
    episodes = read_episodes(out / "episodes/judge-off.jsonl")
    return [each.success for each in sorted(episodes, key=lambda each: each.task.id)]


def seen_wins(run: Path) -> list[bool]:
    found = read_run(run)
    return [won for _, won in sorted(found.outcomes[found.budget].items())]


def row(runs: list[Path], baseline: list[Path], level: float) -> list[str]:
    """Differences are paired by seed and task. Seconds are at the arm's mean pace."""
    cells, pairs = [], min(len(runs), len(baseline))
    for wins in (seen_wins, unseen_wins):
        own, other = (np.array([*map(wins, each)], float) for each in (runs, baseline))
        gap = over_seeds_and_tasks(own[:pairs] - other[:pairs])
        cells.append(f"{100 * own.mean():.1f}")
        cells.append("" if runs == baseline else points(gap.mean, gap.margin, "+"))
    ours = [*map(read_run, runs)]
    [arm] = compare(ours, None, level).arms
    if (episodes := arm.episodes_to_target) is None:
        return [*cells, "not reached", ""]
    pace = sum(run.seconds for run in ours) / sum(run.played[run.budget] for run in ours)
    return [*cells, f"{episodes:,.0f}", f"{episodes * pace:.0f}"]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="key=value, for every run")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=[*ARMS])
    parser.add_argument("--rates", type=float, nargs="+", default=[7e-4, 1.3e-3, 2.5e-3])
    parser.add_argument("--tuning-iterations", type=int, default=32)
    parser.add_argument("--seeds", type=int, nargs=2, default=[5, 3], metavar=("MAIN", "OTHERS"))
    parser.add_argument("--level", type=float, default=0.55, help="The success to time")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args(arguments)

    with ThreadPoolExecutor(args.jobs) as pool:
        study = Study(args, pool)
        best = study.tune()
        newer = max((arm for arm in best if arm in NEWER), key=best.get, default=None)
        counts = {arm: args.seeds[0 if arm in (*MAIN, newer) else 1] for arm in best}
        # A seed at a time, so that a study that is cut short has every arm.
        seeds = range(max(args.seeds))
        jobs = [(arm, seed, best[arm][1]) for seed in seeds for arm in best if seed < counts[arm]]
        folders = study.run(jobs, tuning=False)
        list(pool.map(unseen_wins, folders))

    runs = {arm: [f for f, job in zip(folders, jobs, strict=True) if job[0] == arm] for arm in best}
    header = ["Method", "Seeds", "Rate", "valid_seen", "Δ", "valid_unseen", "Δ"]
    rows = [
        [arm, str(counts[arm]), f"{best[arm][1]:g}", *row(own, runs[args.arms[0]], args.level)]
        for arm, own in runs.items()
    ]
    print(markdown([*header, f"Episodes to {args.level:.0%}", "Seconds"], rows))


if __name__ == "__main__":
    main()
