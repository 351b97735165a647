"""`train` and `evaluate`. The commands of those names come here too."""

import os
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from rich.console import Console

from agentgym_roleagent._functions import Function
from agentgym_roleagent._support import check_choice
from agentgym_roleagent.display import Display
from agentgym_roleagent.envs.factory import changed, with_functions
from agentgym_roleagent.evaluation import runner
from agentgym_roleagent.evaluation.text import as_text
from agentgym_roleagent.llm.interfaces import ChatModel
from agentgym_roleagent.report.table import printable
from agentgym_roleagent.report.writing import write_report
from agentgym_roleagent.runs.evaluation_folder import EvaluationFolder
from agentgym_roleagent.runs.stored_settings import config_to_resume, evaluation_settings
from agentgym_roleagent.settings.base import plain
from agentgym_roleagent.settings.evaluation import Resources, Settings
from agentgym_roleagent.settings.recipe import Recipe, load_config
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.settings.trust import how_to_resume, refuse_hidden_keys, refuse_untrusted
from agentgym_roleagent.types import TextEnv

Own: TypeAlias = Callable[..., Any] | str | None
EnvArgument: TypeAlias = Mapping[str, Any] | Callable[..., TextEnv] | str | None

_SETTING_OF = {
    "env": "env",
    "eval_env": "eval.env",
    "prompt": "prompt.function",
    "parser": "prompt.parser",
    "writer": "prompt.writer",
    "reward": "advantage.reward",
    "advantage": "advantage.function",
    "keep_group": "advantage.keep_group",
    "policy_loss": "update.policy_loss",
    "objectives": "update.objectives",
    "schedule": "rollout.schedule",
    "achieved": "aiw.achieved",
}


def train(
    recipe: Recipe,
    out: str | os.PathLike[str],
    *,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    env: EnvArgument = None,
    eval_env: EnvArgument = None,
    prompt: Own = None,
    parser: Own = None,
    writer: Own = None,
    reward: Own = None,
    advantage: Own = None,
    keep_group: Own = None,
    policy_loss: Own = None,
    objectives: Sequence[Own] | Own = None,
    schedule: Own = None,
    achieved: Own = None,
    on_iteration: Own = None,
    allow_import: bool = False,
    trust: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Train a model by RL, as `roleagent train` does, and return the run's `summary.json`.

    Each function may be given as itself or as "module:name". docs/extending.md has examples.
    Under torchrun, every rank but the first returns {}.

    Args:
        recipe: A TOML file, an algorithm's name, or a dict of settings. None is a small default or,
            with `resume`, the run's own settings.
        out: A new folder for the run.
        settings: Changes to the recipe, with the command's dotted keys. None restores a default.
        resume: Go on with the run in `out`, from its checkpoint.
        env: Replaces the recipe's `env` and `eval.env`: an id, the arguments of `gymnasium.make`,
            or a function that makes an env.
        eval_env: What differs for evaluation. An env that lists no tasks needs nothing here.
        prompt: Maps a `roles.Situation` to text, or to a list of messages.
        parser: Maps a reply to a `types.Response`.
        writer: Maps a `Response` to a reply, for a warm start and for restricted decoding.
        reward: Maps a `types.Episode` to a number, or one for each step, in place of the env's.
        advantage: Maps the episodes of a group to a list for each, with a number for each step.
            An argument named `built_in` gets the recipe's own advantage, to build on.
        keep_group: Maps those episodes, with their advantages, to whether to learn from them.
        policy_loss: Maps tensors of (log-probs, old log-probs, advantages) to each token's loss.
        objectives: Each maps an iteration's groups to `types.Target`s, to teach as well.
        schedule: Maps the list of tasks to an object with `draw(iteration, count)`.
        achieved: Maps a lost episode to a task that it did complete, for `aiw.hindsight`.
        on_iteration: Called with each iteration's line of `metrics.jsonl`.
        allow_import: When resuming, import the modules that the run's settings name.
        trust: Also contact the addresses, and read the environment variables, that they name.
        quiet: Print nothing.
    """
    own = own_settings(
        env=env,
        eval_env=eval_env,
        prompt=prompt,
        parser=parser,
        writer=writer,
        reward=reward,
        advantage=advantage,
        keep_group=keep_group,
        policy_loss=policy_loss,
        objectives=objectives or None,
        schedule=schedule,
        achieved=achieved,
    )
    if resume and recipe is None:
        config = config_to_resume(
            Path(out), changes=[own, settings or {}], allow_import=allow_import, trust=trust
        )
    else:
        config = load_config(recipe, changes=[without_env(own), own, settings or {}])
    return run_training(config, Path(out), Display(Console(quiet=quiet)), resume, on_iteration)


def own_settings(**keywords: Any) -> dict[str, Any]:
    """The settings that those keywords of `train` stand for."""
    for name in keywords:
        check_choice("The keyword", name, _SETTING_OF)
    for name in {"env", "eval_env"} & {*keywords}:
        keywords[name] = _env_settings(keywords[name]) or None
    return {_SETTING_OF[name]: value for name, value in keywords.items() if value is not None}


def without_env(own: Mapping[str, Any]) -> dict[str, Any]:
    """The changes that clear a recipe's envs, if the user gives an env of their `own`."""
    return {"env": None, "eval.env": None} if "env" in own else {}


def run_training(
    config: Config,
    out: Path,
    display: Display,
    resume: bool,
    on_iteration: Own = None,
    starts: Path | None = None,
) -> dict[str, Any]:
    refuse_hidden_keys(config)
    callback = None
    if on_iteration is not None:
        callback = Function.of(on_iteration).check("callback", "metrics").load()
    with display.never_silent():
        # torch takes seconds to import, so a bad recipe is reported first.
        from agentgym_roleagent.trainers import trainer

        summary = trainer.train(
            config, out, display, resume=resume, on_iteration=callback, starts=starts
        )
    if summary is None:
        return {}
    if config.only_imitates:
        display.say(f"With no env, nothing was evaluated. The model is in {out / 'model'}.")
        return summary
    display.say(
        f"Held-out success went from {summary['success_before']:.1%} to "
        f"{summary['success_after']:.1%} in {summary['seconds']:.0f} s. The run is in {out}."
    )
    if summary["eval_errors"]:
        low, high = summary["success_after_range"]
        display.say(
            f"That leaves out {summary['eval_errors']} tasks that met an error. Over all of them, "
            f"it ended between {low:.1%} and {high:.1%}."
        )
    if "success_after_judged" in summary:
        display.say(
            f"With the judge on, it went from {summary['success_before_judged']:.1%} to "
            f"{summary['success_after_judged']:.1%}, with a verdict on "
            f"{summary['share_after_judged']:.0%} of the turns."
        )
    try:
        with display.never_silent():
            write_report(out, display)
    except Exception as error:
        # The run is whole without its report.
        warnings.warn(printable(f"The report was not written: {error}"), stacklevel=1)
    return summary


def evaluate(
    agent: str | os.PathLike[str] | ChatModel | Callable[[str, dict[str, Any]], Any] | None,
    out: str | os.PathLike[str],
    *,
    env: EnvArgument = None,
    resume: bool = False,
    allow_import: bool = False,
    trust: bool = False,
    quiet: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Score an agent, as `roleagent eval` does, and return the evaluation's `summary.json`.

    Args:
        agent: `expert`, `random`, a training run's folder, a model's name or folder, an
            `llm.ChatModel`, or a function `(observation, info) -> reply`. A function sees the
            env's own text, unless the options ask for a prompt. With `resume`, None stands for
            the stored agent.
        out: A new folder for the evaluation.
        env: An id, the arguments of `gymnasium.make`, or a function that makes an env. The default
            is a run's held-out env, or else ALFWorld's.
        resume: Play what is left of the evaluation in `out`.
        allow_import: Import the modules that a run's or the evaluation's settings name.
        trust: Also contact the addresses, and read the environment variables, that they name.
        quiet: Print nothing.
        options: The command's, such as `tasks=50`, `repeats=4`, `prompt=my_prompt` or `base_url`.
    """
    given = plain({key: value for key, value in options.items() if value is not None})
    resources = Resources.read(
        {key: given.pop(key) for key in [*given] if key in Resources.model_fields}
    )
    folder, display = EvaluationFolder(Path(out)), Display(Console(quiet=quiet))
    stored = folder.settings() if resume else None
    if agent is not None:
        if stored:
            given.setdefault("tasks", stored.tasks)
        settings = evaluation_settings(
            plain(agent), _env_settings(env), given, allow_import=allow_import, trust=trust
        )
    elif stored:
        changed_env = changed(stored.env, with_functions(_env_settings(env)))
        settings = Settings.read({**stored.model_dump(), "env": changed_env, **given})
        own = [given, _env_settings(env)]
        refuse_untrusted(
            settings, folder.settings_file, own, allow_import=allow_import, trust=trust
        )
    else:
        raise ValueError("Name the agent first: expert, random, a run's folder, or a model.")
    refuse_hidden_keys(settings)
    started = time.perf_counter()
    try:
        with display.never_silent():
            summary = runner.evaluate(settings, resources, folder.path, display, resume=resume)
    except (KeyboardInterrupt, OSError):
        if folder.results_file.exists() and not folder.summary_file.exists():
            display.say(f"To go on, {how_to_resume('eval', folder.path, settings)}")
        raise
    display.say(as_text(summary))
    display.say(f"That took {time.perf_counter() - started:.0f} s. The evaluation is in {out}.")
    return summary


def _env_settings(env: object) -> dict[str, Any]:
    if env is None or isinstance(env, Mapping):
        return {**plain(env or {})}
    if isinstance(env, str):
        return {"id": env}
    if not callable(env):
        raise ValueError(
            "Episodes are played side by side, so env must be an id, the arguments of "
            f"gymnasium.make, or a function that makes a new env; got {env!r:.80}."
        )
    return {"function": env}
