"""Measure, from the ablation's own records, how much each method changed what was trained.

python benchmarks/ablation_causes.py runs/ablation
"""

import argparse
import collections
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from agentgym_roleagent import credit
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.types import Episode


def iterations(root: Path, arm: str) -> Iterator[list[Episode]]:
    for path in sorted(root.glob(f"{arm}-[0-9]/episodes/train-*.jsonl")):
        yield list(read_episodes(path))


def logged(root: Path, arm: str, key: str, last: int | None = None) -> float:
    logs = [path.read_text().splitlines() for path in root.glob(f"{arm}-[0-9]/metrics.jsonl")]
    values = [json.loads(line)[key] for lines in logs for line in lines[-(last or 0) :]]
    return float(np.mean([value for value in values if value is not None]))


def wia(root: Path) -> dict:
    """The advantages as trained, against those of the same episodes without predictions."""
    trained, plain, earned = [], [], []
    for episodes in iterations(root, "wia"):
        rows = [(n, each, step) for n, each in enumerate(episodes) for step in each.steps]
        trained += [step.advantage for _, _, step in rows]
        earned += [step.prediction_return for _, each, step in rows if each.success]
        plain += credit.step_advantages(
            [10 * step.reward for _, _, step in rows],
            [number for number, _, _ in rows],
            [each.task.id for _, each, _ in rows],
            [step.state_hash for _, _, step in rows],
        ).tolist()
    trained, plain = np.array(trained), np.array(plain)
    scores = ("prediction_score", "copy_score", "prediction_score_failed", "copy_score_failed")
    return {
        **{key: logged(root, "wia", key) for key in scores},
        "r_pre_mean": np.mean(earned),
        "r_pre_std": np.std(earned),
        "correlation": np.corrcoef(trained, plain)[0, 1],
        "changed_by_0.1": np.mean(abs(trained - plain) > 0.1),
        "sign_flipped": np.mean(trained * plain < 0),
        "signal_where_gigpo_has_none": np.mean((plain == 0) & (abs(trained) > 0.1)),
    }


def aiw(root: Path, arm: str) -> dict:
    episodes = list(itertools.chain.from_iterable(iterations(root, arm)))
    kinds = collections.Counter(each.task.kind for each in episodes)
    return {
        "training_success": logged(root, arm, "success"),
        "mixed_groups": logged(root, arm, "groups_mixed") / logged(root, arm, "groups"),
        "kind_shares": {kind: round(kinds[kind] / len(episodes), 3) for kind in sorted(kinds)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    root = parser.parse_args().root
    results = {
        "wia": wia(root),
        "uniform": aiw(root, "gigpo"),
        "aiw": {**aiw(root, "aiw"), "steered": logged(root, "aiw", "aiw_steered")},
        "cope": {
            "final_forecast_accuracy": logged(root, "cope", "forecast_accuracy", last=1),
            "updates": logged(root, "cope", "updates"),
            "updates_of_grpo": logged(root, "grpo", "updates"),
        },
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
