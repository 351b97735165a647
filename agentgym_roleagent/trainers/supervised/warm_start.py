"""Imitation, before RL."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence

from agentgym_roleagent._errors import BadSettingError
from agentgym_roleagent._support import derive_seed, shuffled_for_ever
from agentgym_roleagent.display import Display
from agentgym_roleagent.llm.drawing import allowed_along
from agentgym_roleagent.llm.interfaces import Sampler, messages_of
from agentgym_roleagent.llm.transcript import Transcript
from agentgym_roleagent.response import tag_predictions
from agentgym_roleagent.rollout.agent import Decoding, command_encoder, encode_reply
from agentgym_roleagent.runs.config import WarmStartConfig
from agentgym_roleagent.trainers import interrupts
from agentgym_roleagent.trainers.learning.policy import Policy
from agentgym_roleagent.trainers.samples import joined, that_fit
from agentgym_roleagent.trainers.supervised.demonstrations import Example
from agentgym_roleagent.types import Tokens, TrainingSample

_EXAMPLES = "examples to imitate"
_NONE_FITS = "No example to imitate fits the model. Lower prompt.history."


def warm_start(
    policy: Policy,
    examples: Sequence[Example],
    settings: WarmStartConfig,
    seed: int,
    display: Display,
) -> None:
    sampler, decoding, seed = policy.sampler, policy.decoding, derive_seed(seed, "warm start")
    offered = command_encoder(sampler, decoding) if settings.restrict_actions else None
    if decoding.conversation:
        stream = _conversations(examples, sampler, decoding, offered, seed)
    else:
        samples = imitation_samples(examples, sampler, decoding, offered)
        if not (samples := that_fit(samples, sampler, _EXAMPLES)):
            raise BadSettingError(_NONE_FITS, "prompt.history")
        stream = ([row] for row in shuffled_for_ever(samples, seed))
    own = settings.model_dump(include={"learning_rate", "optimizer", "warmup", "decay"})
    learner = policy.learner(**own, epochs=1, minibatch_size=sys.maxsize)
    with display.bar("Warm start", settings.steps) as advance:
        for step in range(settings.steps):
            batch = [row for rows in itertools.islice(stream, settings.batch_size) for row in rows]
            learner.optimizer.set_rate(step + 1, settings.steps)
            result = learner.update(batch, step)
            advance()
            interrupts.stop_if_asked()
    display.say(
        f"Warm start: {settings.steps} batches from {len(examples)} steps of play, "
        f"last loss {result['cross_entropy']:.3f}."
    )


def imitation_samples(
    examples: Sequence[Example],
    sampler: Sampler,
    decoding: Decoding,
    offered: Callable[[str], Tokens] | None = None,
) -> list[TrainingSample]:
    """With `offered`, an action is taught as a choice among the admissible ones."""
    samples, transcript, episode = [], Transcript(sampler), None
    for example in examples:
        if decoding.conversation:
            prompt_ids, episode = transcript.prompt(messages_of(example.prompt)), example.episode
        else:
            prompt_ids = sampler.encode_prompt(messages_of(example.prompt))
        response, choices = example.response, []
        if offered and response.command in example.admissible_actions:
            # The replies on offer have no reasoning, whatever a writer would do with it.
            response = dataclasses.replace(response, reasoning="")
            choices = [*map(offered, example.admissible_actions)]
        reply_ids = encode_reply(sampler, response, decoding)
        allowed = allowed_along(reply_ids, choices)
        transcript.replied(example.reply, reply_ids)
        samples.append(
            TrainingSample(prompt_ids, reply_ids, "ce", allowed=allowed, episode=episode)
        )
        if (question := example.prediction_prompt) is not None:
            if decoding.conversation:
                prompt_ids = sampler.with_question(prompt_ids, question)
            else:
                prompt_ids = sampler.encode_prompt(messages_of(question))
            future_ids = sampler.encode_reply(tag_predictions(example.response.predictions))
            # A prediction weighs as much as its action, or the long text would drown the short.
            weight = len(reply_ids) / len(future_ids)
            samples.append(TrainingSample(prompt_ids, future_ids, "ce", weight, episode=episode))
    return samples


def _conversations(
    examples: Sequence[Example],
    sampler: Sampler,
    decoding: Decoding,
    offered: Callable[[str], Tokens] | None,
    seed: int,
) -> Iterator[list[TrainingSample]]:
    """The rows of one episode after another. Each is encoded when it is first drawn."""
    episodes = [[*own] for _, own in itertools.groupby(examples, lambda each: each.episode)]

    @functools.cache
    def rows_of(number: int) -> list[TrainingSample]:
        rows = imitation_samples(episodes[number], sampler, decoding, offered)
        if episodes[number][0].prediction_prompt is None:
            return joined(that_fit(rows, sampler, _EXAMPLES))
        actions, predictions = (that_fit(rows[n::2], sampler, _EXAMPLES) for n in (0, 1))
        return joined(actions) + predictions

    if not any(map(rows_of, range(len(episodes)))):
        raise BadSettingError(_NONE_FITS, "prompt.history")
    return filter(None, map(rows_of, shuffled_for_ever(range(len(episodes)), seed)))
