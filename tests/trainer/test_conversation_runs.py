"""Whole runs on conversations, and the recipes for the official games."""

import json

import pytest
import transformers
from training import QUICK, episodes, invoke, train, weights

import agentgym_roleagent as ra
from agentgym_roleagent.settings.base import read_assignments
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers.supervised import warm_start

WHOLE = [*QUICK, "prompt.history=all", "env.max_episode_steps=6"]
SHORT = ["iterations=1", "warm_start.steps=3", "warm_start.episodes=12", "eval.tasks=2"]
SHORT += ["rollout.tasks=2", "rollout.group_size=2", "model.device=cpu"]
pytestmark = pytest.mark.filterwarnings(
    "ignore:WIA has little", "ignore:Most of the analyst", "ignore:The judge"
)


def test_every_method_with_lora_and_muon_resumes_bit_for_bit(tmp_path):
    settings = [*WHOLE, "algorithm=all", "aiw.analyst=policy", "aiw.max_new_tokens=2"]
    settings += ["wia.audit_rate=1", "wia.max_new_tokens=200", "wia.horizon=1", "cope.update=joint"]
    settings += ["editact.enabled=true", "model.lora_rank=4", "update.optimizer=muon"]
    settings += ["update.epochs=2", "update.warmup=3", "env.max_episode_steps=4"]
    _, rows = train(tmp_path / "whole", *settings, "iterations=2")
    train(tmp_path / "parts", *settings)
    train(tmp_path / "parts", "iterations=2", "--resume")
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    assert [row["learning_rate"] for row in rows] == pytest.approx([0.75e-4, 1.5e-4])
    for row in rows:
        assert row["logprob_gap"] < 1e-4 and row["prediction_tokens"]
        assert row["aiw_analyses"] == round(row["episodes"] * (1 - row["success"]))


def test_more_episodes_than_slots_still_compute_each_token_once(tmp_path):
    (_, [few]), (_, [many]) = (
        train(tmp_path / str(slots), *WHOLE, f"rollout.batch_size={slots}") for slots in (2, 6)
    )
    assert few["prompt_tokens"] == many["prompt_tokens"]
    assert few["computed_tokens"] < 1.3 * many["computed_tokens"] < many["prompt_tokens"] / 2


@pytest.mark.parametrize("slips", [0, 0.4])
def test_imitation_takes_a_row_an_episode_and_leaves_out_the_slips(tmp_path, monkeypatch, slips):
    def noting(turns):
        rows = joined(turns)
        seen.append(rows)
        return rows

    seen, joined = [], warm_start.joined
    monkeypatch.setattr(warm_start, "joined", noting)
    settings = ["iterations=0", f"warm_start.slips={slips}", "warm_start.restrict_actions=true"]
    train(tmp_path, *WHOLE, *settings, "env.max_episode_steps=20")
    end = transformers.AutoTokenizer.from_pretrained(tmp_path / "model").eos_token_id
    untaught = sum((row.prompt_ids + row.token_ids).count(end) - row.turns for [row] in seen)
    assert len(seen) > 10 and bool(untaught) == bool(slips)
    for [row] in seen:
        assert all(token in offered for token, offered in zip(row.scored, row.allowed, strict=True))
        assert row.scored.count(end) == row.turns


def test_a_writers_replies_are_imitated_and_stay_in_the_history(tmp_path, monkeypatch):
    def writer(response):
        return f"Thought: {response.reasoning}\nAction: {response.command}"

    def noting(*given):
        seen.extend(given[-1])
        rows.extend(made := imitate(*given))
        return made

    seen, rows, imitate = [], [], warm_start.imitation_samples
    monkeypatch.setattr(warm_start, "imitation_samples", noting)
    settings = read_assignments([*WHOLE, "iterations=0", "warm_start.restrict_actions=true"])
    ra.train(None, tmp_path, settings=settings, writer=writer, quiet=True)
    assert max(seen, key=lambda each: len(each.prompt)).prompt.since(1)[0].content[:8] == "Thought:"
    assert all(t in among for row in rows for t, among in zip(row.scored, row.allowed, strict=True))


def test_an_expert_with_a_fixed_plan_is_not_made_to_slip(tmp_path):
    search = {"id": "RoleAgent-SearchQA-v0"}
    settings = {"warm_start.slips": 0.1, "rollout.tasks": 1, "eval.tasks": 1}
    with pytest.raises(ValueError, match="keeps to a fixed plan"):
        ra.train(None, tmp_path, settings=settings, env=search, eval_env={"split": "test"})


def test_the_test_beds_control_leaves_the_weights_as_they_were(tmp_path):
    rooms = ["alfworld-cpu-rl", *SHORT, "env.split=generated/train", "env.size=tiny"]
    rooms += ["eval.env.split=generated/test", "warm_start.steps=20", "env.max_episode_steps=12"]
    rooms += ["rollout.tasks=6", "rollout.group_size=4"]
    zeroed = ["advantage.episode_weight=0", "advantage.state_weight=0"]
    train(tmp_path / "start", *rooms, "iterations=0")
    rooms += [f"model.name={tmp_path / 'start/model'}", "warm_start.steps=0"]
    train(tmp_path / "control", *rooms, *zeroed)
    train(tmp_path / "rl", *rooms)
    assert weights(tmp_path / "start") == weights(tmp_path / "control") != weights(tmp_path / "rl")


def test_the_recipe_trains_on_official_games_and_its_model_loads(tmp_path, test_data):
    data = f"env.data_dir={test_data / 'alfworld-put'}"
    entropy = "update.entropy_weight=0.01"  # Or groups that all lose would not be read.
    summary, [row] = train(run := tmp_path / "run", "alfworld-cpu-rl", data, *SHORT, entropy)
    assert (summary["train_task_set"], summary["task_set"]) == (
        "alfworld/train",
        "alfworld/valid_seen",
    )
    assert row["invalid"] == 0 and row["logprob_gap"] < 1e-4
    assert max(len(episode.steps) for episode in episodes(run)) == 50
    transformers.AutoModelForCausalLM.from_pretrained(run / "model", trust_remote_code=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model")
    for command in ("go to countertop 1", "go to spaceship 77"):
        assert tokenizer.decode(tokenizer.encode(command)) == command
    assert len(tokenizer.encode("go to countertop 1")) == 1
    ra.evaluate(str(run), tmp_path / "again", quiet=True)
    played = episodes(tmp_path / "again", "judge-off"), episodes(run, "eval-00001")
    assert (
        len({json.dumps(sorted([s.action for s in e.steps] for e in each)) for each in played}) == 1
    )


@pytest.mark.parametrize("name", ["alfworld-cpu", "alfworld-cpu-rl"])
def test_the_recipes_play_the_whole_benchmark_and_learn_from_what_an_agent_sees(name):
    config = load_config(name)
    assert config.env == {"split": "train"} and config.eval.env == {"split": "valid_seen"}
    assert config.eval.tasks is None and config.advantage.state_key == "observation"


def test_role_agent_can_predict_from_the_test_beds_warm_start(tmp_path):
    rooms = ["alfworld-cpu-rl", *SHORT, "env.split=generated/train", "env.size=tiny"]
    rooms += ["eval.env.split=generated/test", "warm_start.steps=40", "env.max_episode_steps=12"]
    role_agent = ["algorithm=role-agent", "wia.audit_rate=1", "wia.max_new_tokens=256"]
    _, [row] = train(tmp_path, *rooms, *role_agent)
    assert row["predictions_missing"] < 0.5


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("prompt.history=some", "whole number of turns, 0 or more, or all"),
        ("warm_start.expert.sorted=true", "warm_start.expert does not suit"),
        ("model.tiny_phrases=(go", "not a regular expression"),
        ("model.tiny_heads=3", "multiple of twice tiny_heads"),
        ("model.tiny_key_heads=3", "multiple of tiny_key_heads"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, setting, message):
    result = invoke(tmp_path, *WHOLE, setting)
    assert result.exit_code and message in " ".join(result.output.split())
