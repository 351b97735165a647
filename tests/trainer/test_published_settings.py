"""The Qwen recipes against their sources.

verl-agent's values are from examples/gigpo_trainer/run_{alfworld,webshop,search}.sh, and from
verl/trainer/config/ppo_trainer.yaml where a script sets none.
"""

import gymnasium
import pytest
from helpers import ROOT

from agentgym_roleagent.settings.base import flatten
from agentgym_roleagent.settings.recipe import load_config

VERL_AGENT_ALFWORLD = {
    "iterations": 150,
    "env.split": "train",
    "env.max_episode_steps": 50,
    "prompt.style": "think",
    "prompt.history": 2,
    "warm_start.steps": 0,
    "rollout.tasks": 16,
    "rollout.group_size": 8,
    "rollout.temperature": 1.0,
    "rollout.max_new_tokens": 512,
    "rollout.restrict_actions": False,
    "advantage.gamma": 0.95,
    "advantage.episode_weight": 1,
    "advantage.state_weight": 1,
    "advantage.divide_by_std": True,
    "advantage.baseline": "steps",
    "advantage.reward_scale": 10,
    "advantage.invalid_penalty": 0.1,
    "advantage.state_key": "observation",
    "update.learning_rate": 1e-6,
    "update.minibatch_size": 256,
    "update.clip_low": 0.2,
    "update.clip_high": 0.2,
    "update.dual_clip": 3,
    "update.kl_weight": 0.01,
    "update.entropy_weight": 0.001,
    "update.average": "tokens",
    "update.max_grad_norm": 1,
    "update.weight_decay": 0.01,
    "eval.env.split": "valid_seen",
    "eval.temperature": 0.4,
    "eval.every": 5,
}
VERL_AGENT_WEBSHOP = {
    **VERL_AGENT_ALFWORLD,
    "env.max_episode_steps": 15,
    "env.reward": "success",
    "advantage.divide_by_std": False,
    "update.minibatch_size": 64,
    "eval.env.split": "test",
}
VERL_AGENT_SEARCH = {
    **VERL_AGENT_ALFWORLD,
    "env.max_episode_steps": 4,
    "prompt.history": 4,
    "rollout.tasks": 256,
    "rollout.group_size": 5,
    "advantage.reward_scale": 1,
    "advantage.invalid_penalty": 0.01,
    "advantage.state_key": "similarity",
    "advantage.similarity_threshold": 0.9,
    "update.minibatch_size": 512,
    "update.warmup": 15,
    "update.kl_weight": 0.001,
    "update.entropy_weight": 0,
    "eval.env.split": "test",
    "eval.temperature": 0,
    "eval.every": 50,
}
ROLE_AGENT_PAPER = {
    "iterations": 150,
    "rollout.temperature": 0.9,
    "advantage.baseline": "episodes",
    "advantage.reward_scale": 1,
    # The paper gives none, and its script has none.
    "advantage.invalid_penalty": 0,
    "advantage.prediction_weight": 1,
    "wia.loss_weight": 0,
    "aiw.fade_in": False,
    "wia.enabled": True,
    "aiw.enabled": True,
    "aiw.analyst": "policy",
    "aiw.temperature": 0.5,
    "update.clip_high": 0.28,
    "update.kl_weight": 0.001,
    "update.average": "episodes",
    "eval.temperature": 0,
}
COPE_SCRIPT = {
    "env.max_episode_steps": 20,
    "rollout.tasks": 16,
    "rollout.group_size": 8,
    "rollout.max_new_tokens": 512,
    "advantage.state_weight": 0,
    "cope.enabled": True,
    "prompt.history": "all",
    "cope.window": 3,
    "cope.layout": "list",
    "cope.update": "separate",
    "cope.weight": 0.01,
    "cope.skip_invalid": True,
    "cope.group_weighting": True,
    "update.learning_rate": 1e-6,
    "update.kl_weight": 0.001,
    "update.entropy_weight": 0.002,
}
PUBLISHED = {
    "qwen2.5-1.5b": VERL_AGENT_ALFWORLD,
    "qwen2.5-7b": VERL_AGENT_ALFWORLD,
    "role-agent-qwen2.5-1.5b": VERL_AGENT_ALFWORLD | ROLE_AGENT_PAPER,
    "role-agent-qwen2.5-7b": VERL_AGENT_ALFWORLD | ROLE_AGENT_PAPER,
    "webshop-qwen2.5-1.5b": VERL_AGENT_WEBSHOP | ROLE_AGENT_PAPER,
    "search-qwen2.5-3b": VERL_AGENT_SEARCH | ROLE_AGENT_PAPER,
    "cope-qwen2.5-1.5b": COPE_SCRIPT,
    "cope-qwen2.5-7b": COPE_SCRIPT,
}


def settings_of(recipe):
    """With dotted keys, and with the defaults that are decided elsewhere filled in."""
    config = load_config(ROOT / f"trainers/{recipe}.toml")
    settings = flatten(config.model_dump())
    settings["advantage.state_weight"] = config.state_weight
    spec = gymnasium.spec(config.env.get("id", "RoleAgent-ALFWorld-v0"))
    settings.setdefault("env.max_episode_steps", spec.max_episode_steps)
    return settings


@pytest.mark.parametrize("recipe", PUBLISHED)
def test_published_settings(recipe):
    settings, published = settings_of(recipe), PUBLISHED[recipe]
    assert {key: settings[key] for key in published} == published
    size = recipe.rpartition("-")[2].upper()
    assert settings["model.name"] == f"Qwen/Qwen2.5-{size}-Instruct"


def test_the_methods_are_compared_on_the_same_games():
    recipes = ("qwen2.5-7b", "role-agent-qwen2.5-7b", "cope-qwen2.5-7b")
    assert {settings_of(recipe)["eval.env.split"] for recipe in recipes} == {"valid_seen"}
