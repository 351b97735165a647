"""Train a small judge for a weak agent, and measure EditAct and AEWM-RFT against their controls.

python -m benchmarks.learning.editact --out runs/editact

Run it again to go on after an interruption.
"""

import argparse
import functools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from agentgym_roleagent.report.intervals import over_seeds_and_tasks
from agentgym_roleagent.report.table import markdown, points
from benchmarks.commands import roleagent


def once(out: Path, *arguments: object) -> Path:
    """Run a command that writes `out`, unless it has finished before."""
    done = out.with_name(f"{out.name}.done")
    if not done.exists():
        shutil.rmtree(out, ignore_errors=True) if out.is_dir() else out.unlink(missing_ok=True)
        roleagent(*arguments, "--out", out)
        done.touch()
    return out


def condition(evaluation: Path) -> dict:
    """Its summary with the judge on, if there was one."""
    return [*json.loads((evaluation / "summary.json").read_text())["conditions"].values()][-1]


def wins(evaluation: Path) -> list[bool]:
    results = map(json.loads, (evaluation / "results.jsonl").read_text().splitlines())
    return [each["success"] for each in sorted(results, key=lambda each: each["task_id"])]


def experiment(root: Path, seed: int) -> tuple[dict, dict[str, Path]]:
    """Return the judge's scores, and each arm's evaluation on the test games."""
    out = root / f"seed-{seed}"
    out.mkdir(parents=True, exist_ok=True)
    agent = once(out / "agent", "train", "gigpo", f"seed={seed}", "iterations=0")

    def play(name: str, *options: object, by: Path = agent) -> Path:
        sampling = ["--temperature", 1, "--seed", seed, "--concurrency", 128]
        return once(out / name, "eval", by, *options, *sampling)

    training = ["split=generated/train", "--tasks", 1500]
    recorded, alone = play("recorded", *training, "--judge", "rules"), play("alone")
    examples = once(out / "train.jsonl", "judge", "label", recorded)
    held_out = once(out / "test.jsonl", "judge", "label", alone)
    size = ["--steps", 2000, "--microbatch-size", 16, "--seed", seed]
    judge = once(out / "judge", "judge", "train", examples, *size)
    scores = json.loads(roleagent("judge", "eval", held_out, "--judge", judge, "--json"))

    judged = ["--judge", judge, "--no-judge-off"]
    editact = play("editact", *judged)
    editing = condition(editact)["editing"]
    noisy_rate = editing["verdicts"]["noisy"] / editing["turns"]
    arms = {
        "Agent alone": alone,
        "Random gate": play("random", *judged, "--mode", "random", "--rate", noisy_rate),
        "Resampling": play("resample", *judged, "--mode", "resample"),
        "Best of 3 steps": play("best-step", *judged, "--mode", "best"),
        "Best of 3 episodes": play("best-episode", *judged, "--best-of", 3),
        "EditAct, rules": play("rules", "--judge", "rules", "--no-judge-off"),
        "EditAct": editact,
    }

    own = json.loads((recorded / "summary.json").read_text())["conditions"]["judge-off"]
    tuning = [
        f"seed={seed}",
        "iterations=0",
        f"model.name={agent / 'model'}",
    ]
    tuning += [
        "warm_start.learning_rate=3e-4",
        f"warm_start.episodes={round(1500 * own['success'])}",
    ]
    sources = {
        "own": ("Fine-tuned on its own wins", recorded / "episodes/judge-off.jsonl"),
        "rft": ("AEWM-RFT", play("edited", *training, *judged)),
    }
    for name, (title, episodes) in sources.items():
        tuned = once(out / name, "train", "gigpo", *tuning, f"warm_start.recorded={episodes}")
        arms[title] = play(f"{name}-alone", by=tuned)
    return scores, arms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    with ThreadPoolExecutor(args.jobs) as pool:
        scores, arms = zip(
            *pool.map(functools.partial(experiment, args.out), args.seeds), strict=True
        )

    rows = [
        [
            name,
            *(
                ", ".join(f"{each[name][key]:.3f}" for each in scores)
                for key in ("macro_f1", "accuracy")
            ),
        ]
        for name in scores[0]
    ]
    print(markdown(["Judge", "Macro-F1 by seed", "Accuracy by seed"], rows), end="\n\n")

    tables = {name: np.array([wins(each[name]) for each in arms], float) for name in arms[0]}
    rows = []
    for name, table in tables.items():
        gains = [
            over_seeds_and_tasks(table - tables[other]) for other in ("Agent alone", "EditAct")
        ]
        played = [condition(each[name]) for each in arms]
        edits = [each.get("editing", {"edit_rate": 0, "tokens": 0}) for each in played]
        tokens = [
            each["prompt_tokens"] + each["reply_tokens"] + edit["tokens"] / each["tasks"]
            for each, edit in zip(played, edits, strict=True)
        ]
        by_seed = ", ".join(f"{100 * row.mean():.1f}" for row in table)
        rows.append(
            [
                name,
                f"{100 * table.mean():.1f} ({by_seed})",
                *(points(gain.mean, gain.margin, "+") if gain.mean else "" for gain in gains),
                f"{np.mean([each['edit_rate'] for each in edits]):.0%}",
                f"{np.mean(tokens):,.0f}",
            ]
        )
    header = ["Arm", "Success % (by seed)", "Δ alone", "Δ EditAct", "Edited", "Tokens a task"]
    print(markdown(header, rows))
    gain = over_seeds_and_tasks(tables["AEWM-RFT"] - tables["Fine-tuned on its own wins"])
    print(f"\nAEWM-RFT against its own wins: {points(gain.mean, gain.margin, '+')}")


if __name__ == "__main__":
    main()
