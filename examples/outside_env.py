"""An env that knows nothing of this library: it lists no tasks, and its seed picks one."""

import gymnasium

import agentgym_roleagent as ra

HOMES = {"cow": "barn", "hen": "coop", "bee": "hive", "pig": "sty"}


class Farm(gymnasium.Env):
    """Send three animals home. Each is worth a third."""

    observation_space = gymnasium.spaces.Text(20)
    action_space = gymnasium.spaces.Text(20)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waiting = self.np_random.choice(list(HOMES), 3).tolist()
        self.mistakes = 0
        return self.waiting[0], self.info()

    def step(self, action):
        right = action == HOMES[self.waiting.pop(0)]
        self.mistakes += not right
        observation = self.waiting[0] if self.waiting else "done"
        return observation, right / 3, not self.waiting, False, self.info()

    def info(self):
        return {
            "admissible_actions": list(HOMES.values()),
            "success": not self.waiting and not self.mistakes,
            "mistakes": self.mistakes,  # Any other number reaches the metrics.
        }


if __name__ == "__main__":
    recipe = {
        "iterations": 12,
        "model": {"name": "tiny", "tiny_width": 64},
        "prompt": {"style": "raw"},
        "rollout": {"tasks": 8, "max_new_tokens": 4, "restrict_actions": True},
        "update": {"learning_rate": 5e-4, "minibatch_size": 64},
    }
    ra.train(recipe, "runs/farm", env=Farm)
    ra.evaluate("runs/farm", "runs/farm-sampled", env=Farm, temperature=1.0, repeats=4)
