"""Train the ALFWorld recipes over several seeds, and check their wins in the official engine.

python -m benchmarks.learning.alfworld_cpu --out runs/alfworld
python -m benchmarks.learning.alfworld_cpu --out runs/one --arms alfworld-zero --replay

Each run has one core, and is timed from the start of its process. Finished runs are kept, so the
command can be repeated. The games are those in $ALFWORLD_DATA.
"""

import argparse
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium

from agentgym_roleagent.episodes import read_episodes
from benchmarks.commands import roleagent, timed_training

ARMS = {
    "alfworld-zero": ["alfworld-zero"],
    "no-hindsight": ["alfworld-zero", "aiw.hindsight=0"],
    "alfworld-cpu": ["alfworld-cpu"],
    "alfworld-cpu-rl": ["alfworld-cpu-rl"],
    "control": ["alfworld-cpu-rl", "advantage.episode_weight=0", "advantage.state_weight=0"],
}
FIGURES = ("seen_before_rl", "valid_seen", "valid_unseen", "minutes")


def measure(run: Path, arm: str, seed: int) -> dict:
    result, unseen = run / "benchmark.json", run / "valid_unseen"
    if not result.exists():
        summary, minutes = timed_training(run, *ARMS[arm], f"seed={seed}")
        roleagent("eval", run, "split=valid_unseen", "--out", unseen)
        wins = [each.success for each in read_episodes(unseen / "episodes/judge-off.jsonl")]
        seen = summary["success_before"], summary["success_after"]
        figures = zip(FIGURES, (*seen, statistics.fmean(wins), minutes), strict=True)
        result.write_text(json.dumps({"arm": arm, "seed": seed, **dict(figures)}))
    print(result.read_text(), flush=True)
    return json.loads(result.read_text())


def replay(run: Path) -> dict:
    """Send each win's commands to the official engine, which must say the same and agree."""
    files = {
        "valid_seen": max(run.glob("episodes/eval-*.jsonl")),
        "valid_unseen": run / "valid_unseen/episodes/judge-off.jsonl",
    }
    confirmed = []
    for split, file in files.items():
        with gymnasium.make("RoleAgent-ALFWorld-v0", split=split, engine="textworld") as env:
            for episode in filter(lambda each: each.success, read_episodes(file)):
                observation, info = env.reset(options={"task_id": episode.task.id})
                same = True
                for step in episode.steps:
                    same &= observation == step.observation
                    observation, *_, info = env.step(step.response.command)
                confirmed.append(same and info["success"])
    result = {"run": run.name, "wins": len(confirmed), "confirmed": sum(confirmed)}
    print(json.dumps(result), flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=[*ARMS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--replay", action="store_true", help="Needs the textworld extra")
    args = parser.parse_args()
    runs = [(args.out / f"{arm}-{seed}", arm, seed) for arm in args.arms for seed in args.seeds]
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(lambda run: measure(*run), runs))
    replays = [replay(run) for run, _, _ in runs] if args.replay else []
    means = {
        arm: {
            key: statistics.fmean(each[key] for each in results if each["arm"] == arm)
            for key in FIGURES
        }
        for arm in args.arms
    }
    print(json.dumps({**means, "replays": replays}))


if __name__ == "__main__":
    main()
