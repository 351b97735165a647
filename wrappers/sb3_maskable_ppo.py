"""MaskablePPO learns household tasks in generated rooms, and plays rooms it has not seen.

Needs the `sb3` extra. Generated games are not the ALFWorld benchmark.
"""

import argparse
import time
from collections.abc import Callable

import gymnasium
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv

from agentgym_roleagent import wrappers
from agentgym_roleagent.integrations import sb3

SLOTS = 48


def rooms(split: str, size: str) -> gymnasium.Env:
    return gymnasium.make("RoleAgent-ALFWorld-v0", split=f"generated/{split}", size=size)


def train(size: str, steps: int, seed: int) -> MaskablePPO:
    def make_env() -> gymnasium.Env:
        return sb3.ActionSlots(wrappers.AgentInWorld(rooms("train", size)), SLOTS)

    # These envs step faster than a pipe carries their results. Use SubprocVecEnv for slow ones.
    envs = sb3.SharedCurriculum(DummyVecEnv([make_env] * 32))
    model = MaskablePPO(
        sb3.ActionScoringPolicy,
        envs,
        learning_rate=2e-3,
        n_steps=64,
        batch_size=512,
        n_epochs=3,
        gamma=0.95,
        gae_lambda=0.9,
        ent_coef=0.01,
        seed=seed,
        device="cpu",
    )
    return model.learn(steps)


def success_rate(choose: Callable[[np.ndarray, np.ndarray], int], size: str, games: int) -> float:
    """Play each held-out game once. `choose` maps an observation and its mask to a slot."""
    env = sb3.ActionSlots(rooms("test", size), SLOTS)
    wins = []
    for task in env.unwrapped.tasks[:games]:
        observation, info = env.reset(options={"task_id": task.id})
        terminated = truncated = False
        while not (terminated or truncated):
            action = choose(observation, env.action_masks())
            observation, _, terminated, truncated, info = env.step(action)
        wins.append(info["success"])
    return float(np.mean(wins))


def main(size: str, steps: int, games: int, seed: int) -> tuple[float, float]:
    """Return the success rates of the random agent and of the trained one."""
    model, rng = train(size, steps, seed), np.random.default_rng(seed)

    def at_random(observation: np.ndarray, mask: np.ndarray) -> int:
        return rng.choice(np.flatnonzero(mask))

    def trained(observation: np.ndarray, mask: np.ndarray) -> int:
        return int(model.predict(observation, action_masks=mask)[0])

    return success_rate(at_random, size, games), success_rate(trained, size, games)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="small", choices=["tiny", "small"])
    parser.add_argument("--steps", type=int, default=150_000)
    parser.add_argument("--games", type=int, default=300, help="held-out games to play")
    parser.add_argument("--seed", type=int, default=0)
    torch.set_num_threads(1)
    started = time.perf_counter()
    chance, learnt = main(**vars(parser.parse_args()))
    print(f"Held-out success: random {chance:.1%}, MaskablePPO {learnt:.1%}")
    print(f"Training and evaluation took {time.perf_counter() - started:.0f} s.")
