"""Train on the official ALFWorld games with your own prompt and advantage, and score the result.

Run `roleagent data download alfworld` first. The model is tiny and the run is short, so this shows
the parts at work and learns little. For more, set model.name and raise the counts.
"""

import statistics

import agentgym_roleagent as ra


def prompt(situation):
    done = "; ".join(command for _, command in situation.turns[-2:]) or "nothing"
    return [
        {"role": "system", "content": situation.task},
        {"role": "user", "content": f"You did: {done}. You see: {situation.observation[-200:]}"},
    ]


def advantage(episodes):
    """Leave one out: a win counts for more if it is short, against the rest of its group."""
    values = [episode.success * 0.95 ** len(episode.steps) for episode in episodes]
    others = [statistics.fmean(values[:n] + values[n + 1 :] or [0]) for n in range(len(values))]
    return [[v - o] * len(e.steps) for v, o, e in zip(values, others, episodes, strict=True)]


recipe = {
    "iterations": 3,
    "model": {"name": "tiny"},
    "env": {"split": "train", "task_types": ["pick_and_place_simple"], "max_episode_steps": 15},
    "eval": {"env": {"split": "valid_seen"}},
    "prompt": {"style": "compact"},
    "warm_start": {"steps": 150, "episodes": 400, "learning_rate": 2e-3},
    "rollout": {"tasks": 8, "group_size": 4, "max_new_tokens": 24, "restrict_actions": True},
    "update": {"learning_rate": 1e-4, "minibatch_size": 64},
}
run = ra.train(recipe, "runs/alfworld", prompt=prompt, advantage=advantage)
score = ra.evaluate("runs/alfworld", "runs/unseen", env={"split": "valid_unseen"}, prompt=prompt)
print(f"valid_seen: {run['success_after']:.1%}")
print(f"valid_unseen: {score['conditions']['judge-off']['success']:.1%}")
