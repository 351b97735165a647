"""An evaluation's settings. `roleagent eval --help` describes them."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from agentgym_roleagent._functions import Function, is_function_name
from agentgym_roleagent._support import check_choice, key_in
from agentgym_roleagent.editing import MODES
from agentgym_roleagent.envs import making
from agentgym_roleagent.envs.base import TaskEnv
from agentgym_roleagent.envs.profile import Profile, built_in_class
from agentgym_roleagent.llm.openai_chat import OpenAIChat, check_base_url
from agentgym_roleagent.roles.actor import STYLES
from agentgym_roleagent.runs.config import Config, Example, PromptConfig
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.runs.settings import (
    Count,
    Env,
    History,
    NonNegative,
    OneOrMany,
    OwnFunction,
    Positive,
    Section,
    Whole,
    flatten,
    is_incidental,
)
from agentgym_roleagent.runs.trust import refuse_untrusted

_MAX_NEW_TOKENS = 512


class Resources(Section):
    """What is not stored, and so may change when an evaluation is resumed."""

    concurrency: Count | None = None
    device: str = "auto"
    timeout: Positive = 120.0
    retries: Whole = 4


class Settings(Section):
    agent: str
    function: OwnFunction | None = None
    """The agent, if it is a user's function, or else the `chat` method of a user's model."""
    chats: bool = False
    env: Env
    base_url: str | None = None
    tasks: Count | None = None
    repeats: Count = 1
    seed: int = 0
    send_seed: bool = False
    """Only if a seed was asked for, since some servers refuse the field."""
    style: str = "think"
    history: History = 2
    prompt: OwnFunction | None = None
    parser: OwnFunction | None = None
    writer: OwnFunction | None = None
    system: str | None = None
    examples: list[Example] | None = None
    template: str | None = None
    temperature: NonNegative = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: Annotated[list[str], OneOrMany] | None = None
    extra_body: dict[str, Any] | None = None
    max_new_tokens: Count = _MAX_NEW_TOKENS
    template_arguments: dict[str, Any] | None = None
    restrict_actions: bool = False
    inline_horizon: Whole | None = None
    """For a model that was trained to predict inline: its WIA horizon, or 0 for the default."""
    judge: str | None = None
    judge_url: str | None = None
    judge_key: str | None = None
    """The name of the environment variable, and never the key."""
    judge_prompts: str | None = None
    judge_tokens: Count = 512
    judge_template_arguments: dict[str, Any] | None = None
    mode: str = "edit"
    rate: float | None = None
    samples: Count = 3
    best_of: Count = 1
    judge_off: bool = True

    @property
    def conditions(self) -> tuple[str, ...]:
        if self.judge is None:
            return ("judge-off",)
        return ("judge-off", "judge-on") if self.judge_off else ("judge-on",)

    @property
    def prompting(self) -> PromptConfig:
        names = {*PromptConfig.model_fields} - {"function"}
        shared = self.model_dump(include=names, exclude_unset=True)
        return PromptConfig.read({**shared, "function": self.prompt})

    def suited_to(self, envs: Sequence[Profile]) -> Self:
        prompt = self.prompting.suited_to(envs)
        return self.model_copy(update=prompt.model_dump(include={"style", "history"}))

    def judges_key(self) -> str:
        """The agent's key goes to no other server."""
        if self.judge_key is None:
            servers = {urlsplit(url)[:2] for url in (self.base_url, self.judge_url) if url}
            # A user's own agent may well use that key, on a server that is not known here.
            is_the_only_one = len(servers) == 1 and self.function is None
            return os.environ.get("OPENAI_API_KEY", "") if is_the_only_one else ""
        return key_in(self.judge_key, "--judge-key")

    def warn_of_equal_answers(self) -> None:
        asks_again = max(self.best_of, self.repeats) > 1 or self.mode in ("resample", "best")
        is_a_model = self.function is None and self.agent != "random"
        if asks_again and is_a_model and not self.temperature:
            warnings.warn("At temperature 0, asking again gives the same answer.", stacklevel=1)

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        check_choice("The style", self.style, STYLES)
        check_choice("The mode", self.mode, MODES)
        for url in filter(None, (self.base_url, self.judge_url)):
            check_base_url(url)
        of_a_judge = (self.mode, self.rate, self.samples, self.best_of, self.judge_url)
        if self.judge is None and of_a_judge != ("edit", None, 3, 1, None):
            raise ValueError(
                "--mode, --rate, --samples, --best-of and --judge-url need a --judge. To play each "
                "task several times, use --repeats."
            )
        if self.judge_prompts and not self.judge_url:
            raise ValueError("--judge-prompts is for a served model: give --judge and --judge-url.")
        if self.mode in ("reasoning", "action") and self.history != "all":
            raise ValueError(
                f"The {self.mode} mode is for agents whose history holds their reasoning, and "
                "these prompts hold only commands. Add --history all."
            )
        if self.restrict_actions and (self.base_url or self.function or self.style == "think"):
            raise ValueError(
                "--restrict-actions needs a local model, and a style other than think."
            )
        if self.base_url is None and (self.top_p or self.stop or self.extra_body):
            raise ValueError("--top-p, --stop and --extra-body are for a server: give --base-url.")
        if self.function and (
            self.base_url
            or self.template_arguments
            or self.temperature
            or self.max_new_tokens != _MAX_NEW_TOKENS
        ):
            raise ValueError(
                "base_url, temperature, max_new_tokens and template_arguments are for a model that "
                "is given by name. Your own agent chooses them itself."
            )
        return self


def resolve(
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
    env = making.with_functions(env)
    if isinstance(agent, str) and "base_url" not in given and RunFolder(Path(agent)).exists():
        run = RunFolder(Path(agent))
        trained = _as_trained(run.config(), env)
        if "prompt" in given or "template" in given:
            trained |= {"prompt": None, "template": None}
        found = Settings.read({"agent": run.model, **trained, **settings})
        own = [run.model, env, given]
        refuse_untrusted(found, run.settings_file, own, allow_import=allow_import, trust=trust)
        return found
    classes = [built_in_class(each) or TaskEnv for each in making.members(env).values()]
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
    named = making.members(env)
    for name, arguments in named.items():
        if kind := built_in_class(arguments):
            named[name] = kind.held_out(arguments)
    return making.from_members(named)


def _as_trained(run: Config, changes: Mapping[str, Any]) -> dict[str, Any]:
    prompt = run.prompt.model_dump()
    prompt["prompt"] = prompt.pop("function")
    own_env = making.changed(run.env, run.eval.env)
    env = _with_changes(own_env, changes)
    then, now = flatten(own_env, "env."), flatten(env, "env.")
    same_tasks = all(then.get(key) == now.get(key) or _keeps_the_tasks(key) for key in then | now)
    inline = run.wia.enabled and run.wia.mode == "inline"
    return {
        **prompt,
        "env": env,
        "tasks": run.eval.tasks if same_tasks else None,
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
    return kind.with_changes(env, **changes) if kind else making.changed(env, changes)
