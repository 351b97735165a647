"""Settings that come from a run's folder, to resume the run or to evaluate its model."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agentgym_roleagent._functions import Function, is_function_name
from agentgym_roleagent.chat.client import OpenAIChat
from agentgym_roleagent.envs import factory
from agentgym_roleagent.envs.base import TaskEnv
from agentgym_roleagent.envs.profile import built_in_class
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.base import flatten, is_incidental, read_assignments
from agentgym_roleagent.settings.evaluation import Settings
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.settings.trust import refuse_untrusted


def config_to_resume(
    out: Path,
    overrides: Sequence[str] = (),
    changes: Sequence[Mapping[str, Any]] = (),
    *,
    allow_import: bool,
    trust: bool,
) -> Config:
    """The run's own config, with these changes."""
    folder = RunFolder(out)
    folder.refuse_missing()
    unstored = [f"{key}={json.dumps(value)}" for key, value in folder.unstored_settings().items()]
    config = load_config(folder.settings_file, [*unstored, *overrides], changes)
    refuse_untrusted(
        config,
        folder.settings_file,
        [read_assignments(overrides), changes],
        allow_import=allow_import,
        trust=trust,
        has_weights=folder.checkpoints.latest() is not None,
    )
    return config


def evaluation_settings(
    agent: object,
    env: Mapping[str, Any],
    given: Mapping[str, Any],
    *,
    allow_import: bool,
    trust: bool,
) -> Settings:
    """What is not `given` comes from the training run that `agent` names, or else the defaults."""
    settings = {"send_seed": "seed" in given and "base_url" in given, **given}
    if given.get("best_of", 1) != 1:
        settings.setdefault("mode", "observe")
    env = factory.with_functions(env)
    if isinstance(agent, str) and "base_url" not in given and RunFolder(Path(agent)).exists():
        run = RunFolder(Path(agent))
        config = run.config()
        if config.only_imitates:
            return evaluation_settings(str(run.model), env, given, allow_import=False, trust=False)
        trained = _as_trained(config, env)
        if "prompt" in given or "template" in given:
            trained |= {"prompt": None, "template": None}
        found = Settings.read({"agent": run.model, **trained, **settings})
        own = [run.model, env, given]
        refuse_untrusted(found, run.settings_file, own, allow_import=allow_import, trust=trust)
        return found
    classes = [built_in_class(each) or TaskEnv for each in factory.members(env).values()]
    defaults = {"env": _held_out(env), "history": max(each.history for each in classes)}
    return Settings.read(defaults | _agent(agent, given) | settings)


def _agent(agent: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(agent, str):
        if "base_url" in given or not is_function_name(agent) or Path(agent).exists():
            return {"agent": agent}
    elif callable(getattr(agent, "chat", None)):
        chat = Function(agent.chat)
        name = repr(agent) if isinstance(agent, OpenAIChat) else chat.name
        return {"agent": name, "function": chat, "chats": True}
    elif not callable(agent):
        raise ValueError(f"The agent must be a name, a ChatModel or a function; got {agent!r:.80}.")
    function = Function(agent)
    style = "think" if "history" in given else "raw"
    return {"agent": function.name, "function": function, "style": style}


def _held_out(env: Mapping[str, Any]) -> dict[str, Any]:
    """An env's own default is its training split."""
    named = factory.members(env)
    for name, arguments in named.items():
        if kind := built_in_class(arguments):
            named[name] = kind.held_out(arguments)
    return factory.from_members(named)


def _as_trained(run: Config, changes: Mapping[str, Any]) -> dict[str, Any]:
    prompt = run.prompt.model_dump()
    prompt["prompt"] = prompt.pop("function")
    own_env = factory.changed(run.env, run.eval.env)
    env = _with_changes(own_env, changes)
    then, now = flatten(own_env, "env."), flatten(env, "env.")
    same_tasks = all(then.get(key) == now.get(key) or _keeps_the_tasks(key) for key in then | now)
    inline = run.wia.enabled and run.wia.mode == "inline"
    return {
        **prompt,
        "env": env,
        "seed": run.seed,
        "tasks": run.eval.tasks if same_tasks else None,
        "repeats": run.eval.final_repeats,
        "template_arguments": run.model.template_arguments,
        "temperature": run.eval.temperature,
        "max_new_tokens": run.rollout.max_new_tokens,
        "restrict_actions": run.rollout.restrict_actions,
        "inline_horizon": (run.wia.horizon or 0) if inline else None,
    }


def _keeps_the_tasks(key: str) -> bool:
    return is_incidental(key) or key.endswith((".max_episode_steps", ".wrappers", ".full_reward"))


def _with_changes(env: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A run's arguments do not carry over to an env of another kind."""
    kind = None if "mix" in env else built_in_class(env)
    other_built_in = "id" in changes and built_in_class(changes) not in (None, kind)
    other_function = "function" in changes and changes["function"] != env.get("function")
    other_envs = ("id" in changes and ("mix" in env or "function" in env)) or (
        "mix" in changes and "mix" not in env
    )
    if other_built_in or other_function or other_envs:
        return _held_out(changes)
    return kind.with_changes(env, **changes) if kind else factory.changed(env, changes)
