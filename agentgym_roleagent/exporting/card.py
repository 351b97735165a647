"""The model card of an export. It may be published, so it holds no key and no local path."""

import json
import textwrap
from pathlib import Path, PurePath
from typing import Any

import tomli_w

from agentgym_roleagent.llm.interfaces import TINY_MODEL
from agentgym_roleagent.report.table import markdown, printable
from agentgym_roleagent.runs.checkpoints import read_progress
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.training import Config


def model_card(folder: RunFolder, config: Config, adapter: bool) -> str:
    base = config.model.name
    head = {
        "library_name": "peft" if adapter else "transformers",
        "pipeline_tag": "text-generation",
    }
    if base != TINY_MODEL and not Path(base).exists() and not PurePath(base).is_absolute():
        head["base_model"] = base
    began = "random weights" if base == TINY_MODEL else _code(_without_paths(base))
    settings = tomli_w.dumps(_without_paths(config.stored()))
    method = "imitation" if config.only_imitates else config.algorithm
    parts = [
        "---\n" + "".join(f"{key}: {json.dumps(value)}\n" for key, value in head.items()) + "---",
        f"# An agent's {'LoRA adapter' if adapter else 'model'}",
        f"It was trained from {began} by agentgym-roleagent, with {method}.",
        "## Results",
        _results(folder, config),
        "## Use",
        _use(config, adapter),
        "## Settings",
        textwrap.indent("\n".join(map(printable, settings.splitlines())), "    "),
    ]
    return "\n\n".join(parts) + "\n"


def _results(folder: RunFolder, config: Config) -> str:
    if (summary := folder.summary()) is None:
        latest = folder.checkpoints.latest()
        done = read_progress(latest).iteration if latest else 0
        return f"None: the run was not finished. It was last saved after {done} iterations."
    if config.only_imitates:
        loss = summary.get("held_out_loss")
        said = "It only imitated chats, and was not scored on any task."
        return said if loss is None else f"{said} Its loss on held-out chats is {loss:.3f}."
    first = "After the warm start" if config.warm_start.steps else "Before RL"
    rows = [
        [label, f"{summary[f'success_{at}']:.1%}", f"{summary.get(f'reward_{at}', 0):.3f}"]
        for at, label in (("before", first), ("after", f"After {config.iterations} iterations"))
    ]
    errors, repeats = summary.get("eval_errors"), summary.get("eval_repeats", 1)
    return (
        f"{markdown(['', 'Success', 'Mean reward'], rows)}\n\n"
        f"That is one try at each of {summary['eval_episodes']} held-out tasks of "
        f"{_code(summary['task_set'])}, at a temperature of {config.eval.temperature:g}, with the "
        f"seed {config.seed}."
        + (f" The last row is the mean of {repeats} tries." if repeats > 1 else "")
        + (f" {errors} more met an error, and are left out." if errors else "")
    )


def _use(config: Config, adapter: bool) -> str:
    parts = [
        "Give it the system prompt and the tools that it was trained with, through this folder's "
        "chat template. With this folder as `MODEL`:",
        "    model = peft.AutoPeftModelForCausalLM.from_pretrained(MODEL)\n"
        "    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)"
        if adapter
        else "    transformers serve MODEL",
    ]
    if config.rollout.restrict_actions:
        parts.append(
            "**It was trained and scored with its replies restricted to the admissible actions.** "
            "A server does not restrict them unless it is asked to, and may score far lower."
        )
    return "\n\n".join(parts)


def _code(text: str) -> str:
    return f"`{printable(text).replace('`', '?')}`"


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_without_paths, value)]
    is_a_path = isinstance(value, str) and PurePath(value).is_absolute()
    return f".../{PurePath(value).name}" if is_a_path else value
