"""Train the model behind an agent from another framework. It needs `pip install openai-agents`."""

from help_desk import TASKS, serve_customer

import agentgym_roleagent as ra

TRAINING, HELD_OUT = TASKS[:600], TASKS[600:]
ONE_TOKEN = r'<tool_call>.*?"arguments": \{"\w+": "'
MUON = {"optimizer": "muon", "decay": 0.3}
RECIPE = {
    "iterations": 32,
    "model": {"name": "tiny", "tiny_phrases": ONE_TOKEN},
    "warm_start": {"steps": 60, "batch_size": 8, "learning_rate": 2e-3, **MUON},
    "rollout": {"tasks": 10, "group_size": 6, "max_new_tokens": 16},
    "advantage": {"divide_by_std": False},
    "update": {"learning_rate": 5e-4, "warmup": 3, "minibatch_size": 45, "epochs": 2, **MUON},
    "update.kl_weight": 0.0,
}


def desk(tasks):
    return lambda: ra.envs.AgentEnv(serve_customer, tasks)


def teacher(prompt, info):
    """A new model must first be shown how to call a tool. A pretrained one needs no teacher."""
    task = TASKS[int(info["task_id"])]
    if info["raw_observation"] == task["question"]:
        return f"track(item={task['item']!r})"
    if info["raw_observation"] == task["code"]:
        return f"settle(remedy={task['remedy']!r})"
    return "Done."


def train(out, held_out, settings):
    # It is shown 4 of the 16 codes, and must find out the rest from its rewards.
    shown = [task for task in TRAINING if task["code"] in "ABCD"]
    ra.evaluate(teacher, f"{out}-teacher", env=desk(shown), tasks=48)
    settings = {**settings, "warm_start.recorded": f"{out}-teacher"}
    return ra.train(RECIPE, out, env=desk(TRAINING), eval_env=desk(held_out), settings=settings)


if __name__ == "__main__":
    summary = train("runs/own-agent", HELD_OUT[:24], {"iterations": 2, "rollout.tasks": 4})
