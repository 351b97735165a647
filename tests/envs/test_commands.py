"""Each env goes through `roleagent eval` and `roleagent train`, and an env's failure is no loss."""

import json

import gymnasium
import pytest
from helpers import ROOT, roleagent
from training import episodes, train

from agentgym_roleagent.curriculum.taxonomies import TAXONOMIES
from agentgym_roleagent.envs import EpisodeError
from agentgym_roleagent.envs.webshop import WebShopEnv

pytestmark = pytest.mark.extras

TINY = [
    "model.name=tiny",
    "model.tiny_width=16",
    "model.device=cpu",
    "iterations=1",
    "algorithm=role-agent",
    "aiw.analyst=rules",
    "aiw.encoder=lexical",
    "prompt.style=compact",
    "prompt.history=1",
    "rollout.tasks=1",
    "rollout.group_size=2",
    "rollout.max_new_tokens=16",
    "wia.max_new_tokens=16",
    "env.max_episode_steps=2",
    "eval.tasks=1",
    "warm_start.horizon=0",
]
ENVS = {
    "WebShop": ("webshop-qwen2.5-1.5b", []),
    "SearchQA": ("search-qwen2.5-3b", []),
    "TextWorld": ("textworld-qwen2.5-1.5b", ["challenge=tw-simple", "count=1", "options={}"]),
    "ScienceWorld": ("scienceworld-qwen2.5-1.5b", ["task_types=lifespan-longest-lived"]),
    "Tau2": ("tau2-qwen2.5-7b", []),
}


def evaluate(out, agent, name, *arguments):
    output = roleagent("eval", agent, f"id={name}", *arguments, "--out", out)
    return output, json.loads((out / "summary.json").read_text())


@pytest.mark.parametrize("name", ENVS)
def test_its_recipe_trains_and_its_expert_is_evaluated(name, tmp_path):
    recipe, arguments = ENVS[name]
    arguments = [*arguments, *["workers=1"] * (name not in ("WebShop", "SearchQA"))]
    env_id = f"RoleAgent-{name}-v0"
    # An open env keeps its worker for both commands.
    with gymnasium.make(env_id, **{"workers": 1} if "workers=1" in arguments else {}) as env:
        if name != "TextWorld":
            env.reset(seed=0)
        recipe = str(ROOT / f"trainers/{recipe}.toml")
        summary, [row] = train(tmp_path / "run", recipe, *TINY, *(f"env.{a}" for a in arguments))
        assert row["episodes"] == 2 and summary["task_set"] != summary["train_task_set"]
        assert {*row["aiw_failure_types"]} <= {*TAXONOMIES[env.unwrapped.failure_taxonomy]}
        _, summary = evaluate(tmp_path / "eval", "expert", env_id, *arguments, "--tasks", 2)
    assert summary["conditions"]["judge-off"]["success"] == 1 and "/test" in summary["task_set"]


@pytest.mark.parametrize(("name", "column"), [("WebShop", "Score %"), ("SearchQA", "F1 %")])
def test_the_table_has_the_envs_own_measure(tmp_path, name, column):
    output, summary = evaluate(tmp_path / "eval", "random", f"RoleAgent-{name}-v0")
    whole = summary["conditions"]["judge-off"]
    assert column in output and len(whole["by_kind"]) > 2 and whole["invalid"] == 0
    assert whole["success"] <= whole["measures"][column[:-2].lower()] < 0.5


class Failing(WebShopEnv):
    """The first `failures` steps of each task set raise."""

    failed: list = []  # noqa: RUF012

    def __init__(self, split="train", failures=1):
        super().__init__(split)
        self.failures = failures

    def _act(self, action):
        if action.startswith("search[") or self.failed.count(self.task_set) >= self.failures:
            return super()._act(action)
        self.failed.append(self.task_set)
        raise EpisodeError("The engine's worker process died.")


gymnasium.register("Failing-v0", Failing, max_episode_steps=15)


def test_an_error_is_neither_a_win_nor_a_loss_and_is_played_again(tmp_path, monkeypatch):
    monkeypatch.setattr(Failing, "failed", [])
    out = tmp_path / "eval"
    output, summary = evaluate(out, "expert", "Failing-v0", "--tasks", 4, "--concurrency", 1)
    whole = summary["conditions"]["judge-off"]
    assert (whole["tasks"], whole["errors"], whole["success"]) == (3, 1, 1) and "died" in output
    roleagent("eval", "--out", out, "--resume")
    assert json.loads((out / "summary.json").read_text())["conditions"]["judge-off"]["tasks"] == 4


def test_training_leaves_a_failed_episode_out(tmp_path, monkeypatch):
    monkeypatch.setattr(Failing, "failed", [])
    monkeypatch.setattr("agentgym_roleagent.trainers.trainer._PROBE_EPISODES", 2)
    settings = [*TINY, "env.id=Failing-v0", "env.max_episode_steps=1", "eval.env.split=test"]
    recipe = tmp_path / "recipe.toml"
    recipe.write_text("")
    with pytest.warns(UserWarning, match="1 of 3 episodes met an error"):
        summary, [row] = train(
            tmp_path / "run", str(recipe), *settings, "rollout.group_size=3", "eval.tasks=3"
        )
    assert (row["episodes"], row["episode_errors"], len(episodes(tmp_path / "run"))) == (2, 1, 2)
    assert (summary["eval_episodes"], summary["eval_errors"]) == (2, 1)
