"""Imitation, before RL."""

import itertools
from collections.abc import Sequence

from agentgym_roleagent._support import derive_seed, shuffled_for_ever
from agentgym_roleagent.display import Display
from agentgym_roleagent.llm.interfaces import Sampler, messages_of
from agentgym_roleagent.response import tag_predictions
from agentgym_roleagent.rollout.agent import Decoding, encode_reply
from agentgym_roleagent.runs.config import WarmStartConfig
from agentgym_roleagent.trainers import interrupts
from agentgym_roleagent.trainers.learning.policy import Policy
from agentgym_roleagent.trainers.samples import that_fit
from agentgym_roleagent.trainers.supervised.demonstrations import Example
from agentgym_roleagent.types import TrainingSample


def warm_start(
    policy: Policy,
    examples: Sequence[Example],
    settings: WarmStartConfig,
    seed: int,
    display: Display,
) -> None:
    samples = imitation_samples(examples, policy.sampler, policy.decoding)
    samples = that_fit(samples, policy.sampler, "examples to imitate")
    if not samples:
        raise ValueError("No example to imitate fits the model. Lower prompt.history.")
    learner = policy.learner(
        learning_rate=settings.learning_rate, minibatch_size=settings.batch_size
    )
    stream = shuffled_for_ever(samples, derive_seed(seed, "warm start"))
    with display.bar("Warm start", settings.steps) as advance:
        for step in range(settings.steps):
            result = learner.update(list(itertools.islice(stream, settings.batch_size)), step)
            advance()
            interrupts.stop_if_asked()
    display.say(
        f"Warm start: {settings.steps} batches from {len(examples)} steps of play, "
        f"last loss {result['cross_entropy']:.3f}."
    )


def imitation_samples(
    examples: Sequence[Example], sampler: Sampler, decoding: Decoding
) -> list[TrainingSample]:
    samples = []
    for example in examples:
        prompt_ids = sampler.encode_prompt(messages_of(example.prompt))
        reply_ids = encode_reply(sampler, example.response, decoding)
        samples.append(TrainingSample(prompt_ids, reply_ids, "ce"))
        if example.prediction_prompt is not None:
            prompt_ids = sampler.encode_prompt(messages_of(example.prediction_prompt))
            future_ids = sampler.encode_reply(tag_predictions(example.response.predictions))
            # A prediction weighs as much as its action, or the long text would drown the short.
            weight = len(reply_ids) / len(future_ids)
            samples.append(TrainingSample(prompt_ids, future_ids, "ce", weight))
    return samples
