"""What works, and what is said, without the extras."""

import random
import runpy
import subprocess
import sys

import numpy as np
from helpers import ROOT, generated
from numpy.testing import assert_allclose

from agentgym_roleagent import credit, wrappers

EXAMPLE = str(ROOT / "wrappers/verl_agent_advantages.py")
WITHOUT_EXTRAS = """
import importlib, runpy, sys

sys.modules.update(dict.fromkeys(["torch", "transformers", "stable_baselines3", "trl"]))
sys.modules.update(gem=None, openenv=None)
import agentgym_roleagent.integrations

runpy.run_path(sys.argv[1], run_name="__main__")
for name in ("sb3", "trl", "gem", "openenv"):
    try:
        importlib.import_module(f"agentgym_roleagent.integrations.{name}")
    except ImportError as error:
        print(error)
"""


def test_the_flat_example_needs_no_extra_and_the_adapters_name_theirs():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_EXTRAS, EXAMPLE], text=True)
    assert output.startswith("[[") and "'sb3' extra" in output and "'trl' extra" in output
    assert "'gem' extra" in output and "'openenv' extra" in output


def test_foresight_earns_more_in_the_flat_example():
    example = runpy.run_path(EXAMPLE)
    advantages = example["role_agent_advantages"](example["BATCH"], horizon=1)
    assert (advantages[:2, 0] > advantages[2:4, 0] + 0.5).all()
    assert ((advantages != 0) == example["BATCH"]["response_mask"]).all()


def test_the_flat_example_agrees_with_the_wrappers_on_interleaved_episodes():
    env = generated(task_types="look_at_obj_in_light")
    env, rng, rows = wrappers.wrap(env, wia={"horizon": 2}), random.Random(0), []
    for number in range(8):
        task = env.unwrapped.tasks[number % 2]
        _, info = env.reset(options={"task_id": task.id})
        results = []
        while "recorded_episode" not in info:
            command = rng.choice([*info["admissible_actions"], "fly"])
            guesses = f"<predict>You {command}.</predict>" * rng.randrange(3)
            info = env.step(f"<action>{command}</action>{guesses}")[4]
            results.append(info["raw_observation"])
        for time, step in enumerate(info["recorded_episode"].steps):
            rows.append((time, number, task.id, step, results[time]))
    _, episodes, groups, steps, results = zip(*sorted(rows, key=lambda row: row[:2]), strict=True)
    batch = {
        "uid": np.array(groups),
        "traj_uid": np.array(episodes),
        "anchor_obs": np.array([step.observation for step in steps], object),
        "response_text": [step.action for step in steps],
        "next_obs": results,
        "rewards": np.array([step.reward for step in steps]),
        "is_action_valid": np.array([step.valid for step in steps]),
        "response_mask": np.ones((len(steps), 1)),
    }
    expected = credit.step_advantages(
        batch["rewards"],
        episodes,
        groups,
        [step.state_hash for step in steps],
        penalties=0.1 * ~batch["is_action_valid"],
        prediction_returns=[step.prediction_return for step in steps],
        baseline="steps",
    )
    assert batch["rewards"].sum() >= 2
    advantages = runpy.run_path(EXAMPLE)["role_agent_advantages"](batch, horizon=2)
    assert_allclose(advantages[:, 0], expected)
