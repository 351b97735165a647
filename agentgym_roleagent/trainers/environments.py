"""The envs of a run, with their wrappers and schedules, checked before any work is done."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from agentgym_roleagent.editing.judge.loading import WorldModel, load_world_model
from agentgym_roleagent.envs.factory import changed, make_env, members
from agentgym_roleagent.envs.profile import Profile, built_in_class
from agentgym_roleagent.llm.interfaces import Sampler
from agentgym_roleagent.rollout.stack import Stack
from agentgym_roleagent.rollout.suite import Source, Suite
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.training import Config, EditActConfig
from agentgym_roleagent.trainers.algorithms import aiw, hindsight, schedules


def with_suited_prompt(config: Config) -> Config:
    """Only the env itself can tell whether it has tools, and a built-in one may be slow to make."""
    profiles = []
    for settings in members(config.env).values():
        if built_in_class(settings) and not settings.get("native_tools"):
            profiles.append(Profile())
            continue
        if "mix" in config.env:
            settings.pop("weight", None)
        with make_env(settings) as env:
            profiles.append(Profile.of(env))
    return config.model_copy(update={"prompt": config.prompt.suited_to(profiles)})


def open_suites(config: Config, resources: contextlib.ExitStack) -> tuple[Suite, Suite]:
    """Return the tasks to train on and to evaluate on."""
    training = Suite.open(config.env, config.prompt, resources, held_out=False)
    settings, count = changed(config.env, config.eval.env), config.eval.tasks
    held_out = Suite.open(
        settings, config.prompt, resources, held_out=True, count=count, section="eval.env"
    )
    for name, most in schedules.most_tasks(training, config.rollout.tasks).items():
        if most > len((source := training.sources[name]).tasks):
            raise ValueError(
                f"rollout.tasks is {config.rollout.tasks}, but {source.task_set} has only "
                f"{len(source.tasks)} tasks."
            )
    return training, held_out


def stack_for(config: Config, *, learning: bool, judge: WorldModel | None = None) -> Stack:
    """Only episodes that are learnt from get separate predictions, and hindsight."""
    separate, wia = config.wia.mode == "separate", None
    if config.wia.enabled and (learning or not separate):
        wia = config.wia.model_dump(include={"horizon", "similarity", "rescale", "audit_rate"})
        wia["gamma"] = config.advantage.gamma
    # Similar states are merged over a whole group, after the episodes.
    state_key = config.advantage.state_key.replace("similarity", "observation")
    editact = config.editact
    own_judge = judge and editact.judge == "policy" and editact.base_url is None
    analyses = learning and config.aiw.enabled and config.aiw.analyst == "policy"
    return Stack(
        state_key,
        wia,
        separate,
        judge,
        {"domain": editact.domain, "mode": editact.mode if learning else "edit"},
        own_judge_tokens=editact.max_new_tokens if own_judge else None,
        analyse=functools.partial(aiw.ask_why_it_failed, config.aiw) if analyses else None,
        hindsight=hindsight.arguments(config) if learning and config.aiw.hindsight else None,
        hindsight_asks_a_model=learning and config.aiw.achieved == "analyst",
    )


def schedules_for(
    config: Config, suite: Suite, policy: Sampler, folder: RunFolder
) -> schedules.Schedules:
    make: Callable[[Source], Any]
    if config.rollout.schedule:
        make = functools.partial(schedules.own_schedule, config.rollout.schedule)
    elif config.aiw.enabled:
        batch_size, record = config.rollout.batch_size, folder.add_failures
        make = aiw.Steering(config.aiw, config.model, policy, batch_size, config.seed, record)
    else:

        def make(source: Source) -> schedules.Uniform:
            return schedules.Uniform(source.tasks, config.seed)

    return schedules.Schedules(suite, make, config.rollout, config.seed)


def load_judge(settings: EditActConfig, policy: Sampler, device: str) -> WorldModel | None:
    if not settings.enabled:
        return None
    return load_world_model(
        settings.judge,
        settings.base_url,
        max_new_tokens=settings.max_new_tokens,
        template_arguments=settings.template_arguments,
        policy=policy,
        device=device,
    )
