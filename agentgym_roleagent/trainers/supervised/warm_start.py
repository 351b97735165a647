"""Imitation, before RL."""

import dataclasses
import functools
import itertools
import math
import random
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

from agentgym_roleagent._errors import BadSettingError
from agentgym_roleagent._support import derive_seed, shuffled_for_ever
from agentgym_roleagent.chat.logs import Chat
from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.display import Display, Pace
from agentgym_roleagent.llm.local.sampling.bursts import allowed_along
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate, TemplateRefusalError
from agentgym_roleagent.llm.templates.transcript import Transcript
from agentgym_roleagent.response import tag_predictions
from agentgym_roleagent.rollout.local_player import ReplyEncoder
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import WarmStartConfig
from agentgym_roleagent.trainers import interrupts
from agentgym_roleagent.trainers.learning.policy import Policy
from agentgym_roleagent.trainers.samples import joined, that_fit
from agentgym_roleagent.trainers.supervised.chats import Chats, chat_samples
from agentgym_roleagent.trainers.supervised.demonstrations import Demonstration
from agentgym_roleagent.types import Tokens, TrainingSample

_EXAMPLES = "examples to imitate"
_NONE_FITS = "No example to imitate fits the model. Lower prompt.history."


_Rows = list[TrainingSample]
_LINES_IN_THE_LOG = 10


def warm_start(
    policy: Policy,
    suite: Suite,
    examples: Sequence[Demonstration],
    chats: Chats,
    settings: WarmStartConfig,
    seed: int,
    display: Display,
    log: Callable[[list[dict[str, float]]], None],
) -> None:
    """It imitates the `chats` if there are any, or else the `examples`."""
    sampler, seed = policy.sampler, derive_seed(seed, "warm start")

    def rows_of(chat: Chat) -> _Rows:
        return joined(that_fit(chat_samples(sampler.template, chat), sampler, _EXAMPLES))

    held_out = [row for chat in chats.held_out for row in rows_of(chat)]
    if chats.training:
        stream = _for_ever(lambda at: rows_of(chats.training[at]), len(chats.training), seed)
        source = f"{len(chats.training)} chats, with {len(chats.held_out)} more held out"
    else:
        stream = _demonstrations(policy, suite, examples, settings, seed)
        source = f"{len(examples)} steps of play"
    if policy.names:
        stream = _renamed(stream, policy.names, seed)
    display.say(f"Warm start: {settings.steps} batches from {source}.")
    own = settings.model_dump(include={"learning_rate", "optimizer", "warmup", "decay"})
    learner = policy.learner(**own, epochs=1, minibatch_size=sys.maxsize)
    every, pace = math.ceil(settings.steps / _LINES_IN_THE_LOG), Pace(settings.steps)
    losses, logged = [], []
    with display.bar("Warm start", settings.steps) as advance:
        for step in range(settings.steps):
            batch = [row for rows in itertools.islice(stream, settings.batch_size) for row in rows]
            learner.optimizer.set_rate(done := step + 1, settings.steps)
            losses.append(learner.update(batch, step)["imitation_loss"])
            if done % every == 0 or done == settings.steps:
                row = {"batch": done, "loss": statistics.fmean(losses)}
                line = f"batch {done}/{settings.steps}  loss {row['loss']:.3f}"
                if held_out:
                    row["held_out_loss"] = learner.cross_entropy(held_out)
                    line += f"  held-out loss {row['held_out_loss']:.3f}"
                display.say(f"  {line}{pace.time_left(done)}")
                logged.append(row)
                log(logged)
                losses.clear()
            advance()
            interrupts.stop_if_asked()


def _demonstrations(
    policy: Policy,
    suite: Suite,
    examples: Sequence[Demonstration],
    settings: WarmStartConfig,
    seed: int,
) -> Iterator[_Rows]:
    """The rows of one step after another or, in a conversation, of one episode after another."""
    sampler = policy.sampler
    encode = functools.partial(
        imitation_samples, sampler.template, policy.encoders(suite), settings.restrict_actions
    )
    if not any(source.prompt.conversation for source in suite.sources.values()):
        if not (samples := that_fit(encode(examples), sampler, _EXAMPLES)):
            raise BadSettingError(_NONE_FITS, "prompt.history")
        return ([row] for row in shuffled_for_ever(samples, seed))
    episodes = [[*own] for _, own in itertools.groupby(examples, lambda each: each.episode)]

    def rows_of(number: int) -> _Rows:
        rows = encode(episodes[number])
        if episodes[number][0].prediction_prompt is None:
            return joined(that_fit(rows, sampler, _EXAMPLES))
        actions, predictions = (that_fit(rows[n::2], sampler, _EXAMPLES) for n in (0, 1))
        return joined(actions) + predictions

    return _for_ever(rows_of, len(episodes), seed)


def imitation_samples(
    template: ChatTemplate,
    encoders: Mapping[str, ReplyEncoder],
    restrict_actions: bool,
    examples: Sequence[Demonstration],
) -> list[TrainingSample]:
    """With `restrict_actions`, an action is taught as a choice among the admissible ones."""
    samples, transcript = [], Transcript(template)
    scripted = own = Conversation()
    for example in examples:
        encoder, episode = encoders[example.source.name], None
        if grows := encoder.prompt.conversation:
            # The script's earlier replies, as this model would have written them.
            kept = scripted.shared_with(example.prompt)
            earlier = own if kept == len(own) > 0 else example.prompt.with_messages([*own][:kept])
            scripted, episode = example.prompt, example.episode
            own = earlier.extended(*map(template.as_its_own, scripted.since(kept)))
        try:
            prompt_ids = transcript.prompt(own) if grows else template.encode_prompt(example.prompt)
        except TemplateRefusalError as error:
            warnings.warn(f"A step to imitate is left out. {error}", stacklevel=1)
            continue
        response, choices = example.response, []
        if restrict_actions and response.command in example.admissible_actions:
            # The replies on offer have no reasoning, whatever a writer would do with it.
            response = dataclasses.replace(response, reasoning="")
            choices = [*map(encoder.command, example.admissible_actions)]
        reply_ids = encoder.reply(response)
        if grows and response.reasoning:
            reply_ids = template.reply_after(prompt_ids, reply_ids)
        allowed = allowed_along(reply_ids, choices)
        transcript.replied(template.decode(reply_ids[:-1]), reply_ids)
        samples.append(
            TrainingSample(prompt_ids, reply_ids, "ce", allowed=allowed, episode=episode)
        )
        if (question := example.prediction_prompt) is not None:
            if grows:
                prompt_ids = template.with_question(prompt_ids, question)
            else:
                prompt_ids = template.encode_prompt(Conversation.of_user(question))
            future_ids = template.encode_reply(tag_predictions(example.response.predictions))
            # A prediction weighs as much as its action, or the long text would drown the short.
            weight = len(reply_ids) / len(future_ids)
            samples.append(TrainingSample(prompt_ids, future_ids, "ce", weight, episode=episode))
    return samples


def _renamed(stream: Iterator[_Rows], names: list[int], seed: int) -> Iterator[_Rows]:
    """With other names in each example, the model cannot learn any by heart."""
    rng = random.Random(seed)
    places = {token: place for place, token in enumerate(names)}

    def renamed(tokens: Tokens, shift: int) -> Tokens:
        return tuple([names[places[t] - shift] if t in places else t for t in tokens])

    for rows in stream:
        shift = rng.randrange(len(names))
        yield [
            dataclasses.replace(
                row,
                prompt_ids=renamed(row.prompt_ids, shift),
                token_ids=renamed(row.token_ids, shift),
                allowed=tuple(renamed(each, shift) for each in row.allowed),
            )
            for row in rows
        ]


def _for_ever(encode: Callable[[int], _Rows], count: int, seed: int) -> Iterator[_Rows]:
    """Each conversation is encoded when it is first drawn."""
    rows_of = functools.cache(encode)
    if not any(map(rows_of, range(count))):
        raise BadSettingError(_NONE_FITS, "prompt.history")
    return filter(None, map(rows_of, shuffled_for_ever(range(count), seed)))
