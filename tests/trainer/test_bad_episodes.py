"""One bad episode costs one episode, and the choice of algorithm leaves the start alone."""

import math

import pytest
from helpers import roleagent
from reciting import one_iteration, reciter, tool_env
from training import QUICK, train, weights

import agentgym_roleagent as ra
from agentgym_roleagent.settings.recipe import load_config


@pytest.mark.parametrize("fault", [ra.envs.EpisodeError("503"), ConnectionError(), math.nan])
def test_a_reward_function_that_fails_costs_its_episodes(fault, tmp_path):
    def reward(episode):
        if episode.task.id != "train-1":
            return 1.0
        if isinstance(fault, Exception):
            raise fault
        return fault

    with pytest.warns(UserWarning, match="An episode is left out"):
        row = one_iteration(reciter(tmp_path / "model", "Hello."), tmp_path / "run", reward=reward)
    assert (row["episodes"], row["episode_errors"]) == (6, 2)


@pytest.mark.parametrize("model", ["tiny", "reciter"])
def test_half_an_emoji_costs_nothing(model, tmp_path):
    def look(word: str = ""):
        return "Great stay \ud83d"

    if model == "reciter":
        model = reciter(tmp_path / "model", 'look(word="tea")')
    row = one_iteration(model, tmp_path / "run", lambda split: tool_env(split, [look]))
    assert (row["episodes"], row["episode_errors"]) == (8, 0)


def test_the_algorithm_leaves_the_warm_start_alone(tmp_path):
    train(tmp_path / "gigpo", *QUICK, "iterations=0")
    with pytest.warns(UserWarning, match="cannot predict until it is shown how"):
        train(tmp_path / "all", *QUICK, "iterations=0", "algorithm=all", "wia.loss_weight=0")
    assert weights(tmp_path / "gigpo") == weights(tmp_path / "all")
    train(tmp_path / "taught", *QUICK, "iterations=0", "algorithm=all", "warm_start.horizon=1")
    folders = [tmp_path / "gigpo", tmp_path / "taught"]
    said = roleagent("compare", *folders, "--plot", tmp_path / "curves.png")
    assert "differ in their warm start, and so Δ includes that: warm_start.horizon" in said


def test_a_judge_in_training_only_observes_unless_its_revisions_are_wanted():
    assert load_config(None, ["editact.enabled=true"]).editact.mode == "observe"
    taught = load_config(None, ["editact.enabled=true", "editact.revision_weight=1"])
    assert taught.editact.mode == "edit"
