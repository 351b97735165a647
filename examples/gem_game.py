"""A tiny model learns GEM's Guess The Number from its rewards alone. It needs the `gem` extra.

With three numbers and two turns, only a player who opens with 2 and follows the hint always wins.
"""

import agentgym_roleagent as ra


def won(episode):
    """GEM also pays for a near miss, which teaches a player to keep 2 for last."""
    return float(episode.success)


recipe = {
    "iterations": 20,
    "env": {
        "function": "agentgym_roleagent.integrations.gem:GemEnv",
        "name": "game:GuessTheNumber-v0-easy",
        "max_number": 3,
        "max_turns": 2,
        # A model this small cannot write, so it picks from these.
        "actions": ["1", "2", "3"],
    },
    "model": {"name": "tiny", "tiny_width": 64, "tiny_layers": 1},
    "prompt": {"style": "raw"},
    "rollout": {"tasks": 16, "group_size": 4, "max_new_tokens": 4, "restrict_actions": True},
    "advantage": {"reward": won},
    # Without the entropy bonus it often settles on its opening before it can read the hint.
    "update": {"learning_rate": 1e-3, "minibatch_size": 32, "entropy_weight": 0.3},
}

if __name__ == "__main__":
    summary = ra.train(recipe, "runs/gem")
