"""Train the model behind an agent from another framework. It needs `pip install openai-agents`."""

import random

from help_desk import REMEDIES, TASKS, serve_customer

import agentgym_roleagent as ra

TRAINING, HELD_OUT = TASKS[:600], TASKS[600:]
MUON = {"optimizer": "muon", "decay": 0.3}
RECIPE = {
    "iterations": 32,
    "rollout": {"tasks": 10, "group_size": 6, "max_new_tokens": 16},
    "advantage": {"divide_by_std": False},
    "update": {"learning_rate": 5e-4, "warmup": 3, "minibatch_size": 45, "epochs": 2, **MUON},
    "update.kl_weight": 0.0,
}


def desk(tasks):
    return lambda: ra.envs.AgentEnv(serve_customer, tasks)


def new_model(out, seed, episodes=200):
    """Stands in for a pretrained model: it calls tools, knows 4 of the 16 codes and guesses others.

    Shown only the codes that it knows, it would be sure of wrong remedies, and never try another.
    """
    guess = random.Random(0).choice
    lessons = [t if t["code"] in "ABCD" else {**t, "remedy": guess([*REMEDIES])} for t in TRAINING]

    def teacher(prompt, info):
        task = lessons[int(info["task_id"])]
        if info["raw_observation"] == task["question"]:
            return f"track(item={task['item']!r})"
        if info["raw_observation"] == task["code"]:
            return f"settle(remedy={task['remedy']!r})"
        return "Done."

    ra.evaluate(teacher, f"{out}/teacher", env=desk(lessons), tasks=episodes)
    imitation = {
        "seed": seed,
        "iterations": 0,
        "model": {"name": "tiny", "tiny_phrases": r'<tool_call>.*?"arguments": \{"\w+": "'},
        "warm_start": {"steps": 60, "batch_size": 8, "learning_rate": 2e-3, **MUON},
        "warm_start.recorded": f"{out}/teacher",
        "rollout.max_new_tokens": 16,
    }
    ra.train(imitation, f"{out}/imitation", env=desk(lessons), eval_env=desk(HELD_OUT[:4]))
    return f"{out}/imitation/model"


def train(out, held_out, settings):
    return ra.train(RECIPE, out, env=desk(TRAINING), eval_env=desk(held_out), settings=settings)


if __name__ == "__main__":
    short = {"model.name": new_model("runs/new-model", 0, 40), "iterations": 2, "rollout.tasks": 4}
    summary = train("runs/own-agent", HELD_OUT[:24], short)
