"""Run every method on `alfworld-cpu-rl`, from the same warm starts, and compare them.

python -m benchmarks.learning.methods --out runs/methods

Runs train on `train/rest`, so that rates and methods can be chosen on `train/tuning`. Each takes
about 8 minutes of one core and adds a line to the results file. Run the command again, on any
machine that has the file, and it does only the runs that are missing.
"""

import argparse
import json
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.report.runs import read_run
from benchmarks.commands import roleagent, train
from benchmarks.learning.methods_arms import ARMS, PLAIN, PREDICTING, STARTS, start_of
from benchmarks.learning.methods_table import Result, search_table, table

RECIPE = ["alfworld-cpu-rl", "env.split=train/rest"]
SPLITS = {"tuning": "train/tuning", "unseen": "valid_unseen"}
COMPARED = [*PLAIN, *PREDICTING]
MAIN = ("grpo", "gigpo", "gigpo-predicting", "role-agent", "cope")
NEWER = ("graphgpo", "g2po", "hgpo")
# The table's seeds follow it, which leaves the usual ones for the recipe's own figures.
RATE_SEED = 10
RATES = [1.3e-3, 7e-4, 2.5e-3]


class Job(NamedTuple):
    arm: str
    rate: float
    seed: int

    @property
    def start(self) -> tuple[str, int]:
        return start_of(self.arm), self.seed


class Study:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._file = args.results or args.out / "results.jsonl"

    def results(self, jobs: list[Job]) -> list[Result]:
        stored = self._stored()
        missing = [] if self._args.no_runs else [job for job in jobs if job not in stored]
        self._each(self._warm_start, sorted({job.start for job in missing}))
        self._each(self._run, missing)
        stored = self._stored()
        return [stored[job] for job in jobs if job in stored]

    def _stored(self) -> dict[Job, Result]:
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        results = [Result(**json.loads(line)) for line in lines]
        if any(each.settings != self._args.settings for each in results):
            raise SystemExit(f"{self._file} has runs with other settings. Name another file.")
        return {Job(each.arm, each.rate, each.seed): each for each in results}

    def _each(self, work: Callable, items: list) -> None:
        # In processes, since only a process can tell its own children's CPU time.
        with ProcessPoolExecutor(self._args.jobs) as pool:
            list((map if self._args.jobs == 1 else pool.map)(work, items))

    def _train(self, folder: Path, seed: int, *settings: str) -> None:
        train(folder, [*RECIPE, *self._args.settings, f"seed={seed}", *settings])

    def _folder(self, start: tuple[str, int]) -> Path:
        return self._args.out / "-".join(map(str, start))

    def _warm_start(self, start: tuple[str, int]) -> None:
        name, seed = start
        self._train(self._folder(start), seed, *STARTS[name].split(), "iterations=0")

    def _run(self, job: Job) -> None:
        folder = self._args.out / f"{job.arm}-{job.rate:g}-{job.seed}"
        start = f"model.name={self._folder(job.start) / 'model'}"
        settings = [*ARMS[job.arm].split(), f"update.learning_rate={job.rate}"]
        resumed, before = folder.exists(), cpu_seconds()
        self._train(folder, job.seed, *settings, start, "warm_start.steps=0")
        seconds = None if resumed else round(cpu_seconds() - before)
        run = read_run(folder)
        result = Result(
            *job,
            settings=self._args.settings,
            episodes=[run.played[point] for point in run.outcomes],
            curve=[round(sum(each.values()) / len(each), 4) for each in run.outcomes.values()],
            seconds=seconds,
            seen=wins(run.outcomes[run.budget]),
            **{name: wins(evaluate(folder, name)) for name in SPLITS},
        )
        with self._file.open("a") as file:
            file.write(json.dumps(result._asdict()) + "\n")


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def wins(outcomes: dict[str, bool]) -> str:
    return "".join(str(int(outcomes[task])) for task in sorted(outcomes))


def evaluate(run: Path, name: str) -> dict[str, bool]:
    out = run / name
    if not (out / "summary.json").exists():
        resume = ["--resume"] if out.exists() else []
        roleagent("eval", run, f"split={SPLITS[name]}", "--out", out, *resume)
    return {each.task.id: each.success for each in read_episodes(out / "episodes/judge-off.jsonl")}


def best(results: list[Result]) -> Result:
    return max(results, key=lambda each: each.tuning.count("1"))


def study_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("settings", nargs="*", help="key=value, for every run")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--results", type=Path, help="By default, results.jsonl in --out")
    parser.add_argument("--no-runs", action="store_true", help="Only print what the results hold")
    parser.add_argument("--jobs", type=int, default=2)
    return parser


def main(arguments: list[str] | None = None) -> None:
    parser = study_parser(__doc__)
    parser.add_argument("--arms", nargs="+", choices=COMPARED, default=COMPARED)
    parser.add_argument("--rates", type=float, nargs="+", default=RATES, help="The first wins ties")
    parser.add_argument("--seeds", type=int, nargs=2, default=[5, 3], metavar=("MAIN", "OTHERS"))
    parser.add_argument("--level", type=float, default=0.55, help="The success to time")
    args = parser.parse_args(arguments)
    study = Study(args)

    rates, searched = dict.fromkeys(args.arms, args.rates[0]), []
    if len(args.rates) > 1:
        for arm in args.arms:
            tried = study.results([Job(arm, rate, RATE_SEED) for rate in args.rates])
            searched += tried
            if len(tried) == len(args.rates):
                rates[arm] = best(tried).rate

    def play(arms: list[str], seeds: range) -> list[Result]:
        # A seed at a time, so that a study that is cut short has every arm.
        return study.results([Job(a, rates[a], RATE_SEED + 1 + n) for n in seeds for a in arms])

    def tuning_wins(arm: str) -> int:
        return sum(each.tuning.count("1") for each in results if each.arm == arm)

    most, fewest = args.seeds
    results = play(args.arms, range(fewest))
    newer = max(NEWER, key=tuning_wins)
    results += play([arm for arm in args.arms if arm in (*MAIN, newer)], range(fewest, most))
    if searched:
        print(f"\n{search_table(searched)}")
    for arms in (PLAIN, PREDICTING):
        if found := [each for arm in arms for each in results if each.arm == arm]:
            print(f"\n{table(found, args.level)}")


if __name__ == "__main__":
    main()
