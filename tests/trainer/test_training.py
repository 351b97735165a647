"""Whole runs, through the command line."""

import pytest
import torch
import transformers
from helpers import ROOT
from training import QUICK, RECYCLING, episodes, invoke, steps, train, weights

from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers.learning.learner import Learner
from agentgym_roleagent.trainers.supervised import fitting


def test_a_run_leaves_a_whole_folder(tmp_path):
    arguments = [*QUICK, "iterations=3", "eval.tasks=30", "eval.every=2", "rollout.batch_size=7"]
    summary, rows = train(tmp_path, *arguments)
    assert load_config(tmp_path / "config.toml") == load_config(None, arguments)
    assert summary["task_set"].startswith("generated/tiny/test")
    assert [(row["iteration"], "eval_success" in row) for row in rows] == [
        (1, False),
        (2, True),
        (3, True),
    ]
    for name, key in (("eval-00000", "success_before"), ("eval-00003", "success_after")):
        played = episodes(tmp_path, name)
        assert (
            len({each.task.id for each in played}) == len(played) == summary["eval_episodes"] == 30
        )
        assert summary[key] == sum(each.success for each in played) / 30

    row, played = rows[0], episodes(tmp_path)
    assert [each.task for each in played] == [played[0].task] * 3 + [played[3].task] * 3
    assert row["success"] == sum(each.success for each in played) / 6
    assert row["invalid"] == row["unparseable"] == 0 and row["logprob_gap"] < 1e-5
    assert row["reply_tokens"] > len(steps(tmp_path)) and row["state_group_max"] >= 3
    assert rows[1]["kl"] > 0 and row["entropy"] > 0 and row["prediction_score"] is None
    idle = {key for key, value in row.items() if key.startswith("seconds") and value <= 0}
    assert idle == {
        f"seconds_{part}" for part in ("prediction", "curriculum", "forecast", "editing")
    }

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    module = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    assert module(**tokenizer("go to café 1", return_tensors="pt")).logits.isfinite().all()
    assert tokenizer.decode(tokenizer.encode("go to café 1.")) == "go to café 1."


def test_a_run_depends_on_its_seed_alone(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(tmp_path / name, *QUICK, f"seed={seed}")
    assert episodes(tmp_path / "a") == episodes(tmp_path / "b") != episodes(tmp_path / "c")
    assert weights(tmp_path / "a") == weights(tmp_path / "b")


def test_with_a_horizon_of_its_own_every_method_has_the_same_warm_start(tmp_path):
    for name in ("grpo", "all"):
        train(tmp_path / name, name, *QUICK, "iterations=0")
    train(tmp_path / "none", "grpo", *QUICK, "iterations=0", "warm_start.horizon=0")
    assert weights(tmp_path / "grpo") == weights(tmp_path / "all") != weights(tmp_path / "none")


def test_rl_learns_and_does_not_with_zeroed_advantages(tmp_path):
    common = [RECYCLING]
    learned, _ = train(tmp_path / "rl", *common)
    zeroed = ["advantage.episode_weight=0", "advantage.state_weight=0"]
    control, rows = train(tmp_path / "control", *common, *zeroed)
    assert learned["success_before"] == control["success_before"]
    assert learned["success_after"] > learned["success_before"] + 0.4
    assert control["success_after"] < control["success_before"] + 0.1
    assert all(row["groups_no_signal"] == row["groups"] for row in rows)


@pytest.mark.parametrize(
    "change",
    [
        "wia.enabled=true wia.max_new_tokens=24",
        "algorithm=grpo",
        "advantage.baseline=steps",
        "advantage.divide_by_std=false",
        "advantage.gamma=0.5",
        "advantage.state_key=similarity advantage.similarity_threshold=0.7",
    ],
)
def test_each_method_changes_the_advantages_of_the_same_episodes(
    tmp_path, predicting_model, plain_run, change
):
    _, [row] = train(tmp_path, *predicting_model, *change.split())
    ours, plain = steps(tmp_path), steps(plain_run)
    assert [step.action for step in ours] == [step.action for step in plain]
    assert max(abs(a.advantage - b.advantage) for a, b in zip(ours, plain, strict=True)) > 0.05
    assert weights(tmp_path) != weights(plain_run)
    if change.startswith("wia"):
        assert (
            row["prediction_score"] > 0 and row["copy_score"] > 0.5 and row["prediction_tokens"] > 0
        )
        assert not any(each.steps[0].prediction_scores for each in episodes(tmp_path, "eval-00001"))
    if change == "algorithm=grpo":
        assert all(len({s.advantage for s in each.steps}) == 1 for each in episodes(tmp_path))


def test_the_reward_scale_reaches_the_advantages(tmp_path, predicting_model):
    for scale in (1, 4):
        settings = ["advantage.divide_by_std=false", f"advantage.reward_scale={scale}"]
        train(tmp_path / str(scale), *predicting_model, *settings)
    small, large = ([step.advantage for step in steps(tmp_path / name)] for name in "14")
    assert any(small) and large == pytest.approx([4 * each for each in small])


def test_averaging_by_episode_changes_the_update_only(tmp_path, predicting_model, plain_run):
    train(tmp_path, *predicting_model, "update.average=episodes")
    assert steps(tmp_path) == steps(plain_run) and weights(tmp_path) != weights(plain_run)


def test_inline_predictions_follow_a_restricted_action(tmp_path):
    inline = ["wia.enabled=true", "wia.mode=inline", "rollout.max_new_tokens=24"]
    _, [row] = train(tmp_path, RECYCLING, "iterations=1", "warm_start.steps=80", *inline)
    assert row["invalid"] == 0 and row["prediction_tokens"] == 0 and row["logprob_gap"] < 1e-5
    assert row["prediction_score"] > 0.5


def test_wia_warns_when_the_model_predicts_nothing(tmp_path):
    wia = ["wia.enabled=true", "wia.audit_rate=1", "warm_start.steps=0"]
    with pytest.warns(UserWarning, match="WIA has little to score"):
        train(tmp_path, *QUICK, *wia)


def test_a_sampler_that_disagrees_with_the_learner_is_warned_of(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "agentgym_roleagent.llm.local.scoring.scorer.policy_logprobs",
        lambda logits, temperature, allowed: logits.log_softmax(-1),
    )
    with pytest.warns(UserWarning, match="sampler and the learner disagree"):
        train(tmp_path, *QUICK)


def test_free_replies_are_counted_and_cut_off_ones_never_executed(tmp_path):
    free = ["rollout.restrict_actions=false", "warm_start.steps=0", "advantage.state_key=state"]
    short = ["env.max_episode_steps=2", "rollout.max_new_tokens=40"]
    with pytest.warns(UserWarning, match="Most replies were cut off"):
        _, [row] = train(tmp_path, *QUICK, *free, *short, "prompt.style=think")
    assert row["invalid"] == 1 and row["unparseable"] >= row["cut_off"] > 0.5
    assert all(step.action for step in steps(tmp_path))
    assert row["state_group_max"] == 6


def test_invalid_steps_are_penalised(tmp_path):
    _, [row] = train(
        tmp_path, RECYCLING, "iterations=1", "warm_start.steps=8", "rollout.restrict_actions=false"
    )
    assert 0 < row["invalid"] < 1
    valid, invalid = ([s.advantage for s in steps(tmp_path) if s.valid == v] for v in (True, False))
    assert sum(valid) / len(valid) > sum(invalid) / len(invalid) + 0.5


@pytest.mark.parametrize("more", ["seed=0", "model.lora_rank=4 model.gradient_checkpointing=true"])
def test_bfloat16(tmp_path, more):
    settings = ["model.precision=bfloat16", "env.max_episode_steps=5", *more.split()]
    _, [row] = train(tmp_path, *QUICK, *settings)
    assert row["updates"] == 1 and row["logprob_gap"] < 0.05


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("update.learning_rat=1", "Did you mean 'update.learning_rate'?"),
        ("env.splitt=x", "Unknown setting env.splitt. Did you mean 'split'?"),
        ("env.id=RoleAgent-Alfworld-v0", "Did you mean: `RoleAgent-ALFWorld`?"),
        ("eval.env.splt=x", "Unknown setting eval.env.splt."),
        (
            "wia.enabled=true warm_start.horizon=1 wia.max_new_tokens=9",
            "wia.max_new_tokens is 9, but one correct",
        ),
        ("wia.enabled=true wia.mode=inline rollout.max_new_tokens=16", "one correct prediction"),
        ("env.max_episode_steps=-1", "has no step limit"),
        ("rollout.tasks=31", "has only 30 tasks"),
        ("eval.env.split=generated/train", "Evaluation needs held-out tasks"),
        ("rollout.max_new_tokens=2040", "context of 2048. Lower prompt.history"),
        ("rollout.max_new_tokens=2", "but the action"),
        ("env.max_episode_steps=1", "The expert won no episode"),
        ("model.device=cuda:99", "no such GPU"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, mistake, message):
    result = invoke(tmp_path / "run", *QUICK, *mistake.split())
    assert result.exit_code == 1 and message in result.output
    assert not (tmp_path / "run").exists()


def test_every_seed_sizes_up_the_same_predictions(tmp_path, monkeypatch):
    def noting(policy, suite, examples, config):
        sized_up.append([step.response.predictions for step in examples if step.prediction_prompt])
        raise ValueError("Enough.")

    sized_up = []
    monkeypatch.setattr(fitting, "check_fits", noting)
    for seed in (1, 2):
        invoke(tmp_path / "run", *QUICK, "wia.enabled=true", "warm_start.steps=0", f"seed={seed}")
    assert sized_up[0] == sized_up[1] != []


def test_an_existing_run_is_not_overwritten(tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    assert "not an empty folder" in invoke(tmp_path, *QUICK).output
    assert (tmp_path / "config.toml").read_text() == "mine"


def test_ctrl_c_keeps_the_weights_and_the_log(tmp_path, monkeypatch):
    common = [*QUICK, "warm_start.steps=0"]
    train(tmp_path / "one", *common)
    update, calls = Learner.update, iter([True, False])

    def interrupted(*arguments):
        if not next(calls):
            raise KeyboardInterrupt
        return update(*arguments)

    monkeypatch.setattr(Learner, "update", interrupted)
    assert invoke(tmp_path / "cut", *common, "iterations=5").exit_code == 130
    assert weights(tmp_path / "cut") == weights(tmp_path / "one")
    assert len((tmp_path / "cut/metrics.jsonl").read_text().splitlines()) == 1


@pytest.mark.filterwarnings("ignore:Skipped an update")
@pytest.mark.parametrize("learning_rate", [1e30, 1e38])
def test_a_diverged_run_fails_and_keeps_its_last_sound_model(tmp_path, learning_rate):
    train(tmp_path / "start", *QUICK, "iterations=0")
    wild = [f"update.learning_rate={learning_rate}", "update.minibatch_size=16", "save_every=1"]
    result = invoke(tmp_path / "wild", *QUICK, *wild, "iterations=9")
    assert result.exit_code == 1 and "Try a lower learning rate" in result.output
    assert weights(tmp_path / "wild") == weights(tmp_path / "start")


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        (
            "trainers.learning.learner.Learner._learn",
            "Lower update.microbatch_tokens, or set model.gradient",
        ),
        ("llm.local.sampling.step_stream.StepStream.launch", "Lower rollout.batch_size"),
        ("trainers.learning.ranks.Ranks.add_up", "Set model.lora_rank"),
    ],
)
def test_running_out_of_memory_names_the_setting_and_keeps_the_model(
    tmp_path, monkeypatch, where, advice
):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(f"agentgym_roleagent.{where}", exhausted)
    assert advice in invoke(tmp_path, *QUICK).output
    assert weights(tmp_path)


def test_smollm2_trains_on_official_games(tmp_path, test_data):
    short = [
        "iterations=1",
        "warm_start.steps=1",
        "warm_start.batch_size=2",
        "warm_start.episodes=8",
        "eval.tasks=1",
        "rollout.tasks=1",
        "rollout.group_size=2",
        "env.max_episode_steps=5",
        "eval.env.max_episode_steps=3",
        "update.entropy_weight=0.001",
    ]
    recipe, data = ROOT / "trainers/smollm2-135m.toml", test_data / "alfworld-put"
    summary, [row] = train(
        tmp_path, str(recipe), f"env.data_dir={data}", "model.device=cpu", *short
    )
    assert summary["task_set"].startswith("alfworld/valid_seen")
    assert row["updates"] == 1 and row["invalid"] == 0 and row["logprob_gap"] < 1e-3
    assert (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model").num_parameters() > 1e8
    )
