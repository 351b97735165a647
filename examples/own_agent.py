"""Train the model behind an agent from another framework. It needs `pip install openai-agents`."""

from functools import partial

from help_desk import TASKS, serve_customer

import agentgym_roleagent as ra

DEMOS = 12
RECIPE = {
    "iterations": 2,
    "model": {"name": "tiny", "tiny_width": 64, "tiny_heads": 4},
    "warm_start": {"steps": 100, "batch_size": 8, "learning_rate": 3e-3},
    "rollout": {"tasks": 8, "group_size": 6, "max_new_tokens": 32},
    "update": {"learning_rate": 5e-4, "minibatch_size": 72, "kl_weight": 0.0},
}


def teacher(observation, info):
    """A new model must first be shown how to call a tool. A pretrained one needs no teacher."""
    task = TASKS[int(info["task_id"])]
    if info["raw_observation"] == task["question"]:
        return f"track(item={task['item']!r})"
    if info["raw_observation"] == task["status"]:
        return f"settle(remedy={task['remedy']!r})"
    return "Done."


def desk(start, end):
    return ra.envs.AgentEnv(serve_customer, TASKS[start:end])


def train(out, held_out, **settings):
    ra.evaluate(teacher, f"{out}-teacher", env=partial(desk, 0, 600), tasks=DEMOS)
    settings["warm_start.recorded"] = f"{out}-teacher"
    env, eval_env = partial(desk, 0, 600), partial(desk, *held_out)
    return ra.train(RECIPE, out, env=env, eval_env=eval_env, settings=settings)


if __name__ == "__main__":
    train("runs/own-agent", held_out=(600, 624))
