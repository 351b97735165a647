"""GiGPO in this trainer and in TRL's, from the same warm starts and with the same settings.

python -m benchmarks.learning.trl_parity --out runs/trl

The games are generated tiny rooms. Decoding is free, since TRL's learner cannot restrict it.
"""

import argparse
import json
from pathlib import Path

import gymnasium
from trl import GRPOConfig

import agentgym_roleagent as ra
from agentgym_roleagent.integrations.trl import EnvRollout, StepCreditTrainer, task_dataset
from agentgym_roleagent.report.intervals import over_seeds

ENV = {"id": "RoleAgent-ALFWorld-v0", "split": "generated/train", "size": "tiny"}
ENV |= {"task_types": ["pick_and_place_simple"], "max_episode_steps": 8}
PROMPT = {"style": "brief", "history": "all"}
ITERATIONS, TASKS, GROUP, RATE, REPLY = 40, 16, 4, 5e-4, 12
RECIPE = {
    "iterations": ITERATIONS,
    "model": {"name": "tiny", "tiny_width": 64},
    "env": ENV,
    "prompt": PROMPT,
    "warm_start": {"steps": 200, "episodes": 1000, "batch_size": 16, "learning_rate": 3e-3},
    "rollout": {"tasks": TASKS, "group_size": GROUP, "max_new_tokens": REPLY},
    "advantage": {"divide_by_std": False},
    # One step an iteration, as in TRL.
    "update": {"learning_rate": RATE, "minibatch_size": 10**6, "kl_weight": 0, "entropy_weight": 0},
    "eval": {"env": {"split": "generated/test"}},
}


def make_env() -> gymnasium.Env:
    return ra.wrappers.wrap(gymnasium.make(**ENV), **PROMPT)


def in_trl(start: Path, out: Path, seed: int) -> float:
    config = GRPOConfig(
        out,
        seed=seed,
        max_steps=ITERATIONS,
        per_device_train_batch_size=TASKS * GROUP,
        num_generations=GROUP,
        max_completion_length=512,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        weight_decay=0.01,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        report_to="none",
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = StepCreditTrainer(
        str(start),
        args=config,
        train_dataset=task_dataset(make_env()),
        rollout_func=EnvRollout(make_env, max_reply_tokens=REPLY),
        advantage=RECIPE["advantage"],
    )
    trainer.train()
    trainer.save_model(out / "model")
    options = {"env": ENV | RECIPE["eval"]["env"], "max_new_tokens": REPLY, "quiet": True}
    summary = ra.evaluate(out / "model", out / "eval", **PROMPT, **options)
    return summary["conditions"]["judge-off"]["success"]


def measure(out: Path, seed: int) -> dict:
    start = ra.train(RECIPE, out / "start", settings={"seed": seed, "iterations": 0}, quiet=True)
    settings = {"seed": seed, "model.name": out / "start/model", "warm_start.steps": 0}
    ours = ra.train(RECIPE, out / "ours", settings=settings, quiet=True)["success_after"]
    theirs = in_trl(out / "start/model", out / "trl", seed)
    return {"seed": seed, "start": start["success_after"], "ours": ours, "trl": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    runs = [measure(args.out / str(seed), seed) for seed in args.seeds]
    gap = over_seeds([run["trl"] - run["ours"] for run in runs])
    print(json.dumps({"runs": runs, "trl_less_ours": gap.mean, "margin": gap.margin}))


if __name__ == "__main__":
    main()
