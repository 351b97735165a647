import re
from pathlib import Path

import pytest
from helpers import ROOT

from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.settings.training import Config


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
        ("algorithm=ppo", "one of grpo, gigpo, role-agent, cope, all, .*g2po"),
        ("algorithm=role-agent wia.enabled=false", "includes wia, but wia.enabled is false"),
        ("algorithm=cope advantage.state_weight=1", "cope has no state advantage"),
        ("algorithm=all aiw=3", "aiw: "),
        ("editact.judge=mine", "without editact.enabled=true"),
        ("cope.weight=0", "cope.weight: .* greater than 0"),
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
    keys = Config.dotted_keys()
    settings = {key for key in keys if not any(other.startswith(f"{key}.") for other in keys)}
    assert settings - documented == set()


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("grpo", (0, False, False, False)),
        ("gigpo", (1, False, False, False)),
        ("role-agent", (1, True, True, False)),
        ("cope", (0, False, False, True)),
        ("all", (1, True, True, True)),
    ],
)
def test_a_name_is_a_recipe_and_an_algorithm(name, parts):
    qwen = load_config(ROOT / "trainers/qwen2.5-7b.toml", [f"algorithm={name}"])
    for each in (load_config(Path(name)), qwen):
        assert (each.state_weight, each.wia.enabled, each.aiw.enabled, each.cope.enabled) == parts


def test_a_recipe_extends_another(tmp_path):
    (tmp_path / "base.toml").write_text('seed = 1\nmodel.name = "tiny"\nmodel.tiny_width = 32')
    (tmp_path / "sub").mkdir()
    child = tmp_path / "sub/child.toml"
    child.write_text('extends = "../base.toml"\nmodel.tiny_width = 64')
    config = load_config(child)
    assert (config.seed, config.model.name, config.model.tiny_width) == (1, "tiny", 64)
    (tmp_path / "base.toml").write_text('extends = "sub/child.toml"')
    with pytest.raises(ValueError, match="extends itself"):
        load_config(child)
    with pytest.raises(FileNotFoundError, match="Did you mean 'role-agent'"):
        load_config(Path("roleagent"))
