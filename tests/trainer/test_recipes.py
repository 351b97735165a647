import re

import pytest
from helpers import ROOT

from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.trainers.recipe import _keys, load_config


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("trainers/*.toml")), ids=lambda path: path.name)
def test_shipped_recipes_parse(recipe):
    assert load_config(recipe).iterations > 0


def test_overrides_read_as_a_shell_leaves_them():
    overrides = ["seed=3", "update.learning_rate=1e-5", "wia.enabled=True", "model.name=org/a=b"]
    config = load_config(None, [*overrides, "env.task_types=[a, b]", "advantage.reward_scale=1"])
    assert (config.seed, config.update.learning_rate, config.wia.enabled) == (3, 1e-5, True)
    assert (config.model.name, config.env["task_types"]) == ("org/a=b", ["a", "b"])
    assert config.rollout == load_config().rollout


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("iteratons=3", "Unknown setting iteratons. Did you mean 'iterations'"),
        ("rollout.groupsize=3", "Did you mean 'rollout.group_size'"),
        ("group_size=3", "Did you mean 'rollout.group_size'"),
        ("rollout.group_size=1", "rollout.group_size: .* 2; got 1"),
        ("update.minibatch_size=0", "update.minibatch_size: .*; got 0"),
        ("update.microbatch_size=9999", r"microbatch_size \(9999\) cannot be larger"),
        ("update.learning_rate=nan", "update.learning_rate: .* finite"),
        ("iterations=true", "iterations: .* integer; got True"),
        ("seed", "form key=value"),
        ("algorithm.name=x", "algorithm is a value"),
        ("algorithm=ppo", "'grpo' or 'gigpo'"),
        ("algorithm=grpo wia.enabled=true", "wia.enabled would do nothing"),
        ("algorithm=grpo advantage.state_weight=1", "grpo has no state advantage"),
        ("prompt.style=think", "no room for reasoning"),
        ("version=2", "version: .* 1; got 2"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(ValueError, match=message):
        load_config(None, overrides.split())


def test_recipe_files(tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_bytes(b'\xef\xbb\xbfseed = 4\r\n[model]\r\nname = "tiny"\r\n')
    assert load_config(recipe).seed == 4
    recipe.write_text("seed = 4")
    with pytest.raises(ValueError, match=r"model\.name is required"):
        load_config(recipe)
    recipe.write_text("seed = 4\nname = tiny")
    with pytest.raises(ValueError, match=r"recipe\.toml is not valid TOML.*line 2"):
        load_config(recipe)


def test_every_setting_is_documented():
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/training.md").read_text()))
    keys = _keys(Config)
    settings = {key for key in keys if not any(other.startswith(f"{key}.") for other in keys)}
    assert settings - documented == set()
