"""What WIA's predictions add to the advantage of each kind of action, in runs on ALFWorld.

python -m benchmarks.learning.wia_credit runs/methods/wia-*

It credits the recorded groups again, so it needs no model. WIA also makes every win's return
larger. To set that apart, "one score" gives all of a group's predictions their mean.
"""

import argparse
import collections
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.report.table import markdown
from agentgym_roleagent.roles.situation import results_of
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.settings.training import AdvantageConfig
from agentgym_roleagent.trainers.algorithms import gigpo
from agentgym_roleagent.types import Episode, Step
from benchmarks.learning.wia_stand_ins import is_bare, rescored


def kind_of(step: Step, result: str, episode: Episode) -> str:
    verb, *words = step.response.command.split()
    if verb == "go":
        return "go, and see no object" if is_bare(result) else "go, and see objects"
    if verb != "take":
        return verb
    # An id is like train/pick_and_place_simple-Mug-None-Desk-308/trial.
    wanted = episode.task.id.split("-")[1].lower()
    return "take the right object" if words[0] == wanted else "take a wrong object"


def credited(group: Sequence[Episode], settings: AdvantageConfig) -> Iterator[tuple[str, list]]:
    """For each step of a win: its score, and its advantage without WIA, with one score and with."""
    scores = [step.prediction_return for each in group if each.success for step in each.steps]
    if not scores:
        return
    mean = statistics.fmean(scores)
    versions = [rescored(group, lambda *_: 0.0), rescored(group, lambda *_: mean), group]
    tables = [gigpo.advantage(list(each), settings) for each in versions]
    for episode, *rows in zip(group, *tables, strict=True):
        if episode.success:
            steps = zip(episode.steps, results_of(episode), *rows, strict=True)
            for step, result, *advantages in steps:
                yield kind_of(step, result, episode), [step.prediction_return, *advantages]


def groups_of(run: Path, iterations: int, size: int) -> Iterator[list[Episode]]:
    for file in sorted(run.glob("episodes/train-*.jsonl"))[:iterations]:
        episodes = list(read_episodes(file))
        for start in range(0, len(episodes), size):
            group = episodes[start : start + size]
            if len({each.task.id for each in group}) > 1:
                raise SystemExit(f"A group in {file} has lost an episode to an error.")
            yield group


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--iterations", type=int, default=16, help="From the start of each run")
    args = parser.parse_args()
    by_kind = collections.defaultdict(list)
    for run in args.runs:
        config = load_config(run / "config.toml")
        for group in groups_of(run, args.iterations, config.rollout.group_size):
            for kind, figures in credited(group, config.advantage):
                by_kind[kind].append(figures)
    rows = [
        [kind, f"{len(steps):,}", *(f"{mean:.2f}" for mean in np.mean(steps, axis=0))]
        for kind, steps in sorted(by_kind.items())
    ]
    header = ["Action in a win", "Steps", "Score", "Advantage: no WIA", "One score", "WIA"]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
