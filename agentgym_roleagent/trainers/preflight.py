"""Tries a user's functions on random play, so that a mistake shows before any training."""

import functools
import warnings
from collections.abc import Sequence

import torch

from agentgym_roleagent.rollout.players import reply_text
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers.algorithms import schedules
from agentgym_roleagent.trainers.algorithms.algorithm import Algorithm
from agentgym_roleagent.trainers.learning import losses
from agentgym_roleagent.trainers.supervised.demonstrations import Demonstration, Demonstrator
from agentgym_roleagent.wrappers.parse_reply import own_reader


def try_functions(
    config: Config, suite: Suite, demonstrator: Demonstrator, seen: Sequence[Demonstration]
) -> None:
    own, rollout = config.advantage, config.rollout
    if own.function or own.reward or own.keep_group or config.update.objectives:
        _try_on_a_group(Algorithm.of(config, suite), demonstrator, rollout.group_size)
    if rollout.schedule:
        make = functools.partial(schedules.own_schedule, rollout.schedule)
        schedules.Schedules(suite, make, rollout, config.seed).draw(1)
    if config.update.policy_loss:
        logprobs = torch.tensor([-0.5, -1.0, -2.0], requires_grad=True)
        advantages = torch.tensor([1.0, -1.0, 0.0])
        losses.policy_loss(config.update)(logprobs, logprobs.detach(), advantages, [2, 1])
    read = own_reader(next(iter(demonstrator.envs.values())))
    if read and (config.prompt.writer or config.prompt.style != "tools"):
        meant = next((each.response for each in seen if each.response.command), seen[0].response)
        text = reply_text(meant, config.prompt.style, config.prompt.writer)
        command = read(text).command
        if command != meant.command and (config.warm_start.steps or rollout.restrict_actions):
            warnings.warn(
                f"The model will be made to write replies such as {text!r}, in which the parser "
                f"finds {command!r}. Set prompt.writer to write them as the parser reads them.",
                stacklevel=1,
            )


def _try_on_a_group(algorithm: Algorithm, demonstrator: Demonstrator, size: int) -> None:
    if episodes := tuple(filter(None, algorithm.rewarded(demonstrator.trial_group(size)))):
        [episodes] = algorithm.credit([episodes])
        algorithm.keeps(episodes)
        for objective in algorithm.objectives:
            objective.targets([episodes])
