"""What the base install must do with no extra: win in each built-in env, under every wrapper."""

import importlib.resources
import importlib.util

import gymnasium

from agentgym_roleagent import wrappers

package = importlib.resources.files("agentgym_roleagent")
assert "site-packages" in str(package) and not importlib.util.find_spec("torch")
assert all(package.joinpath(name).is_file() for name in ("py.typed", "settings/recipes/demo.toml"))

for name, split in (("ALFWorld", "generated/test"), ("WebShop", "test"), ("SearchQA", "test")):
    base = gymnasium.make(f"RoleAgent-{name}-v0", split=split)
    env = wrappers.wrap(base, wia={}, editact={"mode": "observe"}, aiw={})
    _, info = env.reset(seed=0)
    expert = env.unwrapped.expert()
    while "recorded_episode" not in info:
        command = expert(info["raw_observation"], info).command
        *_, info = env.step(f"<action>{command}</action><predict>You see</predict>")
    assert info["success"] and info["wia"].returns[0] > 0, name
