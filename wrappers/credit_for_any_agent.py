"""Role-Agent's advantages for an agent of your own, with no torch and no trainer."""

import random

import gymnasium

from agentgym_roleagent import credit, wrappers


def agent(prompt: str, info: dict, rng: random.Random) -> str:
    """Stands in for a language model: it acts at random, and guesses what it will see."""
    command = rng.choice(info["admissible_actions"])
    guess = f"You arrive at {command.removeprefix('go to ')}."
    return f"<think>Why not?</think><action>{command}</action><predict>{guess}</predict>"


env = gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/train", size="tiny")
env = wrappers.wrap(env, state_key="state", wia={"horizon": 1})
task, rng = env.unwrapped.tasks[0], random.Random(0)

episodes = []
for _ in range(16):
    prompt, info = env.reset(options={"task_id": task.id})
    while "recorded_episode" not in info:
        prompt, _, _, _, info = env.step(agent(prompt, info, rng))
    episodes.append(info["recorded_episode"])

rows = [(number, step) for number, episode in enumerate(episodes) for step in episode.steps]
advantages = credit.step_advantages(
    rewards=[step.reward for _, step in rows],
    episodes=[number for number, _ in rows],
    groups=[task.id] * len(rows),
    states=[step.state_hash for _, step in rows],
    prediction_returns=[step.prediction_return for _, step in rows],
)
_, best = rows[advantages.argmax()]
print(f"{task.description} Won {sum(each.success for each in episodes)} of {len(episodes)}.")
print(f"Best step: {best.response.command!r}, advantage {advantages.max():+.2f}")
