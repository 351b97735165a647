"""`eval.final_repeats`: several tries at each held-out task, when a run ends."""

import collections
import json

import pytest
from helpers import roleagent
from reciting import one_iteration, reciter, tool_env
from training import QUICK, episodes, train, weights

import agentgym_roleagent as ra

SAMPLED = [*QUICK, "eval.temperature=1"]


def tries(out, name):
    commands = collections.defaultdict(list)
    for episode in episodes(out, name):
        commands[episode.task.id].append(tuple(step.action for step in episode.steps))
    return commands


def test_only_the_last_evaluation_is_repeated_and_eval_plays_the_same(tmp_path):
    summary, _ = train(tmp_path / "run", *SAMPLED, "eval.final_repeats=3")
    first, last = (tries(tmp_path / "run", name) for name in ("eval-00000", "eval-00001"))
    assert [*map(len, first.values())] == [1] * 4
    assert [len({*each}) for each in last.values()] == [3] * 4
    assert (summary["eval_episodes"], summary["eval_errors"], summary["eval_repeats"]) == (4, 0, 3)
    roleagent("eval", tmp_path / "run", "--out", tmp_path / "again")
    again = tries(tmp_path / "again", "judge-off")
    assert {task: {*each} for task, each in again.items()} == {
        task: {*each} for task, each in last.items()
    }
    roleagent("export", tmp_path / "run", "--out", tmp_path / "export")
    assert "The last row is the mean of 3 tries." in (tmp_path / "export/README.md").read_text()


def test_a_finished_sweep_gets_more_tries_with_no_more_training(tmp_path):
    command, run = ["sweep", "gigpo", *SAMPLED, "--seeds", "0"], tmp_path / "recipe-seed0"
    roleagent(*command, "--out", tmp_path)
    trained = weights(run)
    assert "1 of 1 runs to do" in roleagent(*command, "eval.final_repeats=2", "--out", tmp_path)
    assert len(episodes(run, "eval-00001")) == 8 and weights(run) == trained
    # Asking for fewer throws none away.
    summary, [row] = train(run, "--resume", "eval.final_repeats=1")
    assert summary["eval_repeats"] == 2 and row["eval_errors"] == 0


def test_a_task_with_an_error_in_one_try_is_left_out_and_counted(tmp_path):
    faults = [ra.envs.EpisodeError("503")]

    def check(task, answer):
        is_trained = (tmp_path / "run/episodes/train-00001.jsonl").exists()
        if is_trained and task["id"] == "test-0" and faults:
            raise faults.pop()
        return task["id"] != "test-1"

    model, settings = reciter(tmp_path / "model", "Hello."), {"eval.final_repeats": 3}
    with pytest.warns(UserWarning) as warned:
        one_iteration(model, tmp_path / "run", lambda split: tool_env(split, check=check), settings)
    assert any("gives the same answers" in str(each.message) for each in warned)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["eval_episodes"], summary["eval_errors"]) == (3, 1)
    assert (summary["success_after"], summary["success_after_range"]) == (2 / 3, [0.5, 0.75])
