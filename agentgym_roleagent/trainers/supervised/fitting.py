"""Fails before training if prompts or replies would not fit their limits during it."""

import statistics
import warnings
from collections.abc import Sequence

from agentgym_roleagent._errors import BadSettingError
from agentgym_roleagent.llm.interfaces import TINY_MODEL, followed_by, messages_of
from agentgym_roleagent.response import tag_predictions
from agentgym_roleagent.rollout.agent import encode_reply
from agentgym_roleagent.runs.config import Config
from agentgym_roleagent.trainers.learning.policy import Policy
from agentgym_roleagent.trainers.supervised.demonstrations import Example
from agentgym_roleagent.types import Response

_PROMPTS_TO_TRY = 2000


def check_fits(policy: Policy, examples: Sequence[Example], wia: bool) -> None:
    """A few prompts that are too long will cost only their own episodes."""
    decoding, sampler = policy.decoding, policy.sampler
    # Random play makes a conversation as long as it can be, which says little about an agent's.
    firsts = {each.episode: each for each in reversed(examples)}
    asked = [*firsts.values()] if decoding.conversation else examples
    questions = [each.prediction_prompt for each in asked]
    if decoding.conversation:
        pairs = zip(asked, questions, strict=True)
        questions = [question and followed_by(each.prompt, question) for each, question in pairs]
    for prompts, reply_tokens in (
        ([each.prompt for each in asked], decoding.max_new_tokens),
        (questions, decoding.max_role_tokens),
    ):
        some = prompts[:: len(prompts) // _PROMPTS_TO_TRY + 1]
        lengths = [len(sampler.encode_prompt(messages_of(each))) for each in some if each]
        if lengths:
            sampler.check_fits(statistics.median_high(lengths), reply_tokens)
    for command in sorted({each for step in examples for each in step.admissible_actions}):
        needed = len(encode_reply(policy.sampler, Response(command=command), decoding))
        if needed > decoding.max_new_tokens:
            raise BadSettingError(
                f"rollout.max_new_tokens is {decoding.max_new_tokens}, but the action "
                f"{command!r} takes {needed} tokens.",
                "rollout.max_new_tokens",
            )
    if wia:
        _check_predictions_fit(policy, [each.response for each in examples])


def warn_if_it_cannot_predict(config: Config) -> None:
    is_asked = config.wia.enabled and config.wia.mode == "separate"
    if is_asked and config.model.name == TINY_MODEL and not config.warm_start.horizon:
        warnings.warn(
            "A new model cannot predict until it is shown how, so WIA will have little to score. "
            "Set warm_start.horizon, in the runs that you compare this one with too.",
            stacklevel=1,
        )


def _check_predictions_fit(policy: Policy, responses: Sequence[Response]) -> None:
    """A cut-off prediction scores 0, which would favour steps with short observations."""
    if not (responses := [each for each in responses if each.predictions]):
        return
    sampler, decoding = policy.sampler, policy.decoding
    if decoding.inline_predictions:
        key, limit = "rollout.max_new_tokens", decoding.max_new_tokens
        replies = [encode_reply(sampler, each, decoding) for each in responses]
    else:
        key, limit = "wia.max_new_tokens", decoding.max_role_tokens
        replies = [sampler.encode_reply(tag_predictions(each.predictions)) for each in responses]
    # An observation that the model could not even read says nothing about this limit.
    lengths = sorted(len(reply) for reply in replies if sampler.fits(0, len(reply)))
    usual = lengths[len(lengths) * 9 // 10] if lengths else 0
    if usual > limit:
        raise BadSettingError(
            f"{key} is {limit}, but one correct prediction in ten takes {usual} tokens or more.",
            key,
        )
