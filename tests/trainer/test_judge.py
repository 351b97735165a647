"""Training a judge, training with one, and fine-tuning on what it helped to win."""

import dataclasses
import json

import pytest
from helpers import roleagent
from training import QUICK, episodes, invoke, steps, train, weights

from agentgym_roleagent import credit
from agentgym_roleagent.episodes import append_episodes, read_episodes
from agentgym_roleagent.trainers.supervised import warm_start

pytestmark = pytest.mark.filterwarnings("ignore:.*proposal stands")
ROOMS = ["size=tiny", "task_types=pick_and_place_simple", "max_episode_steps=8"]


ONLY_EDITS = ["editact.mode=edit", "editact.penalty=0", "editact.bonus=0"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A random agent's episodes with and without the rules, their labels, and a judge."""
    root = tmp_path_factory.mktemp("judge")
    for split, games in (("train", 100), ("test", 20)):
        env = [*ROOMS, f"split=generated/{split}", f"games={games}"]
        roleagent(
            "eval", "random", *env, "--judge", "rules", "--concurrency", 1, "--out", root / split
        )
        roleagent("judge", "label", root / split, "--out", root / f"{split}.jsonl")
    short = ["--steps", 120, "--batch-size", 16]
    roleagent("judge", "train", root / "train.jsonl", *short, "--out", root / "judge")
    return root


def scores(data, judge, split="test"):
    return json.loads(
        roleagent("judge", "eval", data / f"{split}.jsonl", "--judge", judge, "--json")
    )


def test_a_trained_judge_beats_the_majority_and_an_untrained_one(data, tmp_path):
    roleagent("judge", "train", data / "train.jsonl", "--steps", 1, "--out", tmp_path)
    trained = scores(data, data / "judge")
    assert trained["judge"]["macro_f1"] > trained["majority class"]["macro_f1"] + 0.2
    untrained = ["judge", "eval", data / "test.jsonl", "--judge", tmp_path, "--max-new-tokens", 3]
    assert json.loads(roleagent(*untrained, "--json"))["judge"]["macro_f1"] < 0.3
    with pytest.warns(UserWarning, match="trained on 100 of these tasks"):
        scores(data, data / "judge", "train")


def test_one_model_judges_and_revises(data, tmp_path):
    env = [*ROOMS, "split=generated/test", "games=12"]
    roleagent("eval", "random", *env, "--judge", data / "judge", "--out", tmp_path)
    editing = json.loads((tmp_path / "summary.json").read_text())["conditions"]["judge-on"][
        "editing"
    ]
    assert (
        editing["edit_rate"] > 0.05
        and editing["tokens"] > 0
        and "judge_failed" not in editing["outcomes"]
    )


def test_the_first_stage_mixes_in_raw_episodes(data, tmp_path, batches):
    stages = ["--episodes", data / "train", "--mid-steps", 2, "--steps", 2, "--batch-size", 8]
    roleagent("judge", "train", data / "train.jsonl", *stages, "--out", tmp_path)
    assert [sum(len(row.token_ids) > 40 for row in batch) for batch in batches] == [4, 4, 0, 0]
    assert {row.loss for batch in batches for row in batch} == {"ce"}
    assert "not an empty" in roleagent(
        "judge", "train", data / "train.jsonl", "--out", tmp_path, code=1
    )


def test_overridden_steps_are_in_no_state_group(tmp_path):
    judged = ["editact.enabled=true", "rollout.group_size=8", "rollout.tasks=4", "eval.tasks=30"]
    summary, [row] = train(tmp_path, *QUICK, *judged, *ONLY_EDITS, "advantage.episode_weight=0")
    own = [step for step in steps(tmp_path) if not step.edited]
    assert 0.1 < row["edit_rate"] == pytest.approx(1 - len(own) / len(steps(tmp_path)))
    assert all(step.advantage == 0 for step in steps(tmp_path) if step.edited)

    # The state advantage, worked out again from the policy's own steps alone.
    returns = {}
    for episode in episodes(tmp_path):
        rewards = credit.discounted_returns([10 * step.reward for step in episode.steps])
        for step, value in zip(episode.steps, rewards, strict=True):
            if not step.edited:
                returns.setdefault((episode.task.id, step.state_hash), []).append((step, value))
    for members in returns.values():
        mean = sum(value for _, value in members) / len(members)
        assert [step.advantage for step, _ in members] == pytest.approx(
            [v - mean for _, v in members]
        )
    assert any(step.advantage for step in own)

    assert summary["success_after_judged"] > summary["success_after"] == row["eval_success"]
    assert not any(
        step.intervention for each in episodes(tmp_path, "eval-00001") for step in each.steps
    )


def test_a_local_judge_is_batched_and_a_run_with_one_resumes_exactly(data, tmp_path):
    common = [*QUICK, "editact.enabled=true", f"editact.judge={data / 'judge'}"]
    _, rows = train(tmp_path / "whole", *common, "iterations=2")
    assert rows[0]["seconds_editing"] > 0 and rows[0]["edit_tokens"] > 0
    train(tmp_path / "parts", *common)
    train(tmp_path / "parts", "iterations=2", "--resume")
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")


def test_a_served_judge_that_overrides_everything_or_is_down(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    common = [*QUICK, "editact.enabled=true", "editact.judge=m", f"editact.base_url={server.url}"]
    common += ["env.max_episode_steps=1", "warm_start.steps=0", "prompt.style=action"]
    revision = "<think>So.</think><action>help</action>"
    server.answer = lambda asked: "noisy" if "<action_type>" in str(asked) else revision
    _, [row] = train(tmp_path / "all", *common, "editact.mode=edit")
    assert (row["edit_rate"], row["updates"]) == (1, 1)
    server.answer = lambda asked: (401, "sk-secret", {})
    result = invoke(tmp_path / "down", *common)
    assert result.exit_code == 1 and "401" in result.output and "secret" not in result.output
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*.*"))


@pytest.mark.filterwarnings("ignore:The judge ran out")
def test_the_policy_can_be_its_own_judge(tmp_path):
    own = ["editact.enabled=true", "editact.judge=policy", "editact.max_new_tokens=2"]
    _, [row] = train(tmp_path, *QUICK, *own, "env.max_episode_steps=1", "warm_start.steps=0")
    assert row["edit_tokens"] > 0 and row["edit_outcomes"] == {"judge_failed": 6}


def test_eval_takes_a_runs_folder_with_its_settings(tmp_path):
    train(tmp_path / "run", *QUICK, "warm_start.steps=20")
    roleagent("eval", tmp_path / "run", "--tasks", 4, "--out", tmp_path / "eval")
    again = read_episodes(tmp_path / "eval/episodes/judge-off.jsonl")
    assert {*again} == {*episodes(tmp_path / "run", "eval-00001")}


def test_rft_imitates_the_executed_turns_of_verified_wins(data, tmp_path, monkeypatch):
    recorded = list(read_episodes(data / "train/episodes/judge-on.jsonl"))
    wins = [episode for episode in recorded if episode.success]
    false_win = dataclasses.replace(next(e for e in recorded if not e.success), success=True)
    append_episodes(tmp_path / "played.jsonl", [*recorded, false_win])
    seen, imitate = [], warm_start.imitation_samples
    monkeypatch.setattr(
        warm_start, "imitation_samples", lambda *given: seen.extend(given[-1]) or imitate(*given)
    )
    rft = [*QUICK, "env.games=100", "warm_start.episodes=100", "iterations=0"]
    with pytest.warns(UserWarning, match="1 recorded wins did not replay"):
        train(tmp_path / "run", *rft, f"warm_start.recorded={tmp_path / 'played.jsonl'}")
    executed = [step.response.command for episode in wins for step in episode.steps]
    assert sorted(each.response.command for each in seen) == sorted(executed)
    assert any(step.edited for episode in wins for step in episode.steps)
    both = invoke(tmp_path / "both", *rft, f"warm_start.recorded={data / 'train'}")
    assert "must say which to imitate" in both.output
    held_out = invoke(
        tmp_path / "leak", *rft, f"warm_start.recorded={data / 'test/episodes/judge-on.jsonl'}"
    )
    assert "Record them on the training split" in held_out.output
