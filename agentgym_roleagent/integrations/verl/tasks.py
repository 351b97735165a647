"""A recipe as verl uses it: its settings, and its tasks as verl's data files."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets

from agentgym_roleagent.rollout import held_out
from agentgym_roleagent.settings.recipe import Recipe, load_config
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers import environments

NAME = "roleagent"
"""Of the agent loop, of the trainer, and of the section in verl's config."""

_NOT_IN_VERL = {
    "aiw.enabled": "verl draws the tasks",
    "aiw.hindsight": "verl has only the policy's loss",
    "cope.enabled": "verl has only the policy's loss",
    "editact.enabled": "the judge is not loaded there",
    "rollout.restrict_actions": "verl's engines decode freely",
    "advantage.reward": "pay that reward in a wrapper of the env",
    "advantage.keep_group": "use verl's algorithm.filter_groups",
}


def named_in(verl_config: Any) -> tuple[str, tuple[str, ...]]:
    """The recipe that verl's config names, and the changes to it."""
    section = verl_config.get(NAME) or {}
    if "recipe" not in section:
        raise ValueError(f"Give verl the recipe that has the env: +{NAME}.recipe=FILE.")
    return str(section["recipe"]), tuple(section.get("settings", ()))


def read_recipe(recipe: Recipe, settings: Sequence[str]) -> Config:
    config = load_config(recipe, settings, [{"model.name": "verl's", "wia.loss_weight": 0.0}])
    for key, reason in _NOT_IN_VERL.items():
        section, _, name = key.partition(".")
        if getattr(getattr(config, section), name):
            raise ValueError(f"{key} does not work in verl: {reason}.")
    return environments.with_suited_prompt(config)


def write_tasks(
    recipe: Recipe, folder: str | os.PathLike[str], settings: Sequence[str] = ()
) -> None:
    """Write a recipe's tasks for verl's `data.train_files` and `data.val_files`.

    Args:
        recipe: A TOML file, or a built-in name.
        folder: It gets `train.parquet`, and `test.parquet` with the held-out tasks.
        settings: Changes to the recipe, each as `key=value`.
    """
    with contextlib.ExitStack() as resources:
        training, test = environments.open_suites(read_recipe(recipe, settings), resources)
        test = held_out.without(test, {task.id for task in held_out.leaked_tasks(training, test)})
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, suite in (("train", training), ("test", test)):
        rows = [
            {
                "agent_name": NAME,
                "data_source": suite.source_of(task).task_set,
                # verl requires these two, and the env takes their places.
                "prompt": [{"role": "user", "content": task.id}],
                "reward_model": {"style": "rule", "ground_truth": ""},
                "extra_info": {"index": index, "task_id": task.id, "held_out": suite is test},
            }
            for index, task in enumerate(suite.tasks)
        ]
        datasets.Dataset.from_list(rows).to_parquet(Path(folder, f"{name}.parquet"))
