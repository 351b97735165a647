"""Makes the envs that a config describes, and checks them before any work is done."""

from collections.abc import Sequence
from typing import Any

from agentgym_roleagent import wrappers
from agentgym_roleagent.envs.making import fixed_subset, make_env, tasks_of
from agentgym_roleagent.judging.world_model import WorldModel, load_world_model
from agentgym_roleagent.llm.interfaces import ChatModel
from agentgym_roleagent.llm.local_sampler import LocalSampler
from agentgym_roleagent.llm.transformers_chat import TransformersChat
from agentgym_roleagent.roles.predictor import Predictor
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.types import Task, TextEnv
from agentgym_roleagent.wrappers.recorder import task_set_of


def make_stack(
    config: Config,
    *,
    held_out: bool,
    chat_model: ChatModel | None = None,
    judge: WorldModel | None = None,
) -> TextEnv:
    """The wrapped env. Separate WIA needs a `chat_model` to ask, and EditAct a `judge`."""
    wia: dict[str, Any] | None = None
    if config.wia.enabled and (config.wia.mode == "inline" or chat_model is not None):
        wia = config.wia.model_dump(include={"horizon", "similarity", "rescale", "audit_rate"})
        wia["gamma"] = config.advantage.gamma
        if config.wia.mode == "separate" and chat_model is not None:
            compact = config.prompt.style == "compact"
            wia["predictor"] = Predictor(chat_model, history=config.prompt.history, compact=compact)
    # Similar states are merged over a whole group, after the episodes.
    state_key = "state" if config.advantage.state_key == "state" else "observation"
    env = make_env(config.env, config.eval.env if held_out else {})
    return wrappers.wrap(
        env,
        style=config.prompt.style,
        history=config.prompt.history,
        state_key=state_key,
        wia=wia,
        editact={"domain": config.editact.domain, **judge.roles()} if judge else None,
    )


def choose_tasks(
    config: Config, training: TextEnv, held_out: TextEnv
) -> tuple[Sequence[Task], Sequence[Task]]:
    """Return the tasks to train on and to evaluate on."""
    train_tasks, eval_tasks = tuple(tasks_of(training)), tuple(tasks_of(held_out))
    if config.rollout.tasks > len(train_tasks):
        raise ValueError(
            f"rollout.tasks is {config.rollout.tasks}, but {task_set_of(training)} has only "
            f"{len(train_tasks)} tasks."
        )
    # Two files of questions may well both number theirs from 0.
    shared = {(each.id, each.description) for each in train_tasks}
    shared &= {(each.id, each.description) for each in eval_tasks}
    if shared:
        raise ValueError(
            f"Evaluation needs held-out tasks, but {len(shared)} of {task_set_of(held_out)} are "
            "also training tasks. Choose another split, such as eval.env.split=valid_unseen "
            "or test."
        )
    return train_tasks, fixed_subset(eval_tasks, config.eval.tasks)


def load_judge(config: Config, policy: LocalSampler) -> WorldModel | None:
    settings = config.editact
    if not settings.enabled:
        return None
    if settings.judge == "policy" and settings.base_url is None:
        return WorldModel(
            TransformersChat(policy, temperature=0, max_new_tokens=settings.max_new_tokens)
        )
    return load_world_model(
        settings.judge,
        settings.base_url,
        device=config.model.device,
        max_new_tokens=settings.max_new_tokens,
    )
