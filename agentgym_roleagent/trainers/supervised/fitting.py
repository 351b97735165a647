"""Fails before training if prompts or replies would not fit their limits during it."""

import contextlib
import statistics
import warnings
from collections.abc import Sequence

from agentgym_roleagent._errors import BadSettingError
from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.llm.interfaces import TINY_MODEL, Sampler
from agentgym_roleagent.llm.templates.chat_template import TemplateRefusalError
from agentgym_roleagent.response import tag_predictions
from agentgym_roleagent.rollout.local_player import ReplyEncoder
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers.learning.policy import Policy
from agentgym_roleagent.trainers.supervised.demonstrations import Demonstration
from agentgym_roleagent.types import Response

_PROMPTS_TO_TRY = 2000


def check_fits(
    policy: Policy, suite: Suite, examples: Sequence[Demonstration], config: Config
) -> None:
    """A few prompts that are too long will cost only their own episodes."""
    for name, encoder in policy.encoders(suite).items():
        own = [each for each in examples if each.source.name == name]
        _check_prompts_fit(policy.sampler, encoder, own)
        _check_actions_fit(encoder, own)
        if config.wia.enabled and not _cannot_predict(config):
            _check_predictions_fit(policy.sampler, encoder, [each.response for each in own])


def _check_prompts_fit(
    sampler: Sampler, encoder: ReplyEncoder, examples: Sequence[Demonstration]
) -> None:
    decoding, grows = encoder.decoding, encoder.prompt.conversation
    # Random play makes a conversation as long as it can be, which says little about an agent's.
    firsts = {each.episode: each for each in reversed(examples)}
    asked = [*firsts.values()] if grows else examples
    questions = [
        each.prompt.followed_by(question) if grows else Conversation.of_user(question)
        for each in asked
        if (question := each.prediction_prompt)
    ]
    for prompts, reply_tokens in (
        ([each.prompt for each in asked], decoding.max_new_tokens),
        (questions, decoding.max_role_tokens),
    ):
        lengths = []
        for prompt in prompts[:: len(prompts) // _PROMPTS_TO_TRY + 1]:
            with contextlib.suppress(TemplateRefusalError):
                lengths.append(len(sampler.template.encode_prompt(prompt)))
        if lengths:
            sampler.check_fits(statistics.median_high(lengths), reply_tokens)


def _check_actions_fit(encoder: ReplyEncoder, examples: Sequence[Demonstration]) -> None:
    decoding = encoder.decoding
    for command in sorted({each for step in examples for each in step.admissible_actions}):
        needed = len(encoder.reply(Response(command=command)))
        if needed > decoding.max_new_tokens:
            raise BadSettingError(
                f"rollout.max_new_tokens is {decoding.max_new_tokens}, but the action "
                f"{command!r} takes {needed} tokens.",
                "rollout.max_new_tokens",
            )


def _cannot_predict(config: Config) -> bool:
    is_new = config.model.name == TINY_MODEL
    return is_new and config.wia.mode == "separate" and not config.warm_start.horizon


def warn_if_it_cannot_predict(config: Config) -> None:
    if config.wia.enabled and not config.wia.teaches and _cannot_predict(config):
        warnings.warn(
            "A new model cannot predict until it is shown how, so WIA will have little to score. "
            "Set wia.loss_weight above 0, or warm_start.horizon.",
            stacklevel=1,
        )


def _check_predictions_fit(
    sampler: Sampler, encoder: ReplyEncoder, responses: Sequence[Response]
) -> None:
    """A cut-off prediction scores 0, which would favour steps with short observations."""
    if not (responses := [each for each in responses if each.predictions]):
        return
    decoding = encoder.decoding
    if decoding.inline_predictions:
        key, limit = "rollout.max_new_tokens", decoding.max_new_tokens
        replies = [encoder.reply(each) for each in responses]
    else:
        key, limit = "wia.max_new_tokens", decoding.max_role_tokens
        replies = [
            sampler.template.encode_reply(tag_predictions(each.predictions)) for each in responses
        ]
    # An observation that the model could not even read says nothing about this limit.
    lengths = sorted(len(reply) for reply in replies if sampler.fits(0, len(reply)))
    usual = lengths[len(lengths) * 9 // 10] if lengths else 0
    if usual > limit:
        raise BadSettingError(
            f"{key} is {limit}, but one correct prediction in ten takes {usual} tokens or more.",
            key,
        )
