import dataclasses
import json
import shutil

import pytest
from helpers import ROOT

from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.types import Episode, Response, Step, Task

FORMATS = ROOT / "tests/formats"
HEALTHY_ROW = {"success": 0.5, "entropy": 0.3, "cut_off": 0.0, "logprob_gap": 0.012}


def write_lines(path, records):
    path.write_text("".join(json.dumps({"version": 1, **each}) + "\n" for each in records))


def healthy_episode(iteration, number):
    """Two groups of two an iteration. In each, the first episode wins and the second loses."""
    won, kind = number % 2 == 0, ("fetch", "clean")[number // 2]
    commands = ["look", "go north", "go east", "take key" if won else "wait"]
    steps = tuple(
        Step(
            f"room {index}",
            f"<think>plan {index}</think><action>{command}</action>",
            Response(f"plan {index}", command, (f"perhaps room {index + 1}",)),
            reward=float(command == "take key"),
            valid=True,
            state_hash=f"state {index}",
            prediction_scores=(0.8,),
            copy_scores=(0.5,),
            advantage=0.7 if won else -0.7,
        )
        for index, command in enumerate(commands)
    )
    task = Task(f"{kind}-{iteration}", f"{kind} thing {iteration}", kind)
    return Episode(task, "tests", steps, "the end", won, float(won), not won)


def changed(episode, iteration, episode_changes, step_changes):
    steps = tuple(
        dataclasses.replace(step, **step_changes(step, episode, iteration))
        for step in episode.steps
    )
    return dataclasses.replace(episode, **{"steps": steps, **episode_changes(episode, iteration)})


def nothing(*_):
    return {}


@pytest.fixture
def training(tmp_path):
    """Write a healthy run of 12 iterations, but for the fields that the functions return."""

    def write(*, episode=nothing, step=nothing, row=nothing, config=()):
        run, iterations = tmp_path / "run", range(1, 13)
        for at in iterations:
            episodes = [changed(healthy_episode(at, n), at, episode, step) for n in range(4)]
            append_episodes(run / f"episodes/train-{at:05}.jsonl", episodes)
        rows = [{"iteration": at, **HEALTHY_ROW, **row(at)} for at in iterations]
        write_lines(run / "metrics.jsonl", rows)
        base = ["version = 1", "iterations = 12", "model.name = 'tiny'", "rollout.group_size = 2"]
        (run / "config.toml").write_text("\n".join([*base, *config]))
        return run

    return write


@pytest.fixture
def evaluation(tmp_path):
    """The same for an evaluation of 12 tasks. Only those with the judge off are changed."""

    def write(*, step=nothing, result=nothing, **settings):
        run, results = tmp_path / "evaluation", []
        for condition in ("judge-off", "judge-on")[: 1 + ("judge" in settings)]:
            for at in range(12):
                change = step if condition == "judge-off" else nothing
                episode = changed(healthy_episode(at, at % 4), at, nothing, change)
                append_episodes(run / f"episodes/{condition}.jsonl", [episode])
                task = {"task_id": episode.task.id, "kind": episode.task.kind, "steps": 4}
                outcome = {"condition": condition, "success": episode.success, "error": None}
                results.append({**task, **outcome, **result(at)})
        write_lines(run / "results.jsonl", results)
        stored = {"settings": {"agent": "a-model", "env": {}, **settings}}
        write_lines(run / "settings.json", [stored])
        return run

    return write


@pytest.fixture
def sample(tmp_path):
    """Copy a stored sample, without its weights."""
    skip = shutil.ignore_patterns("checkpoints")
    return lambda name: shutil.copytree(FORMATS / name, tmp_path / name, ignore=skip)
