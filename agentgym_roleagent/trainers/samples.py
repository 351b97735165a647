"""From played groups and an objective's targets to the learner's rows."""

import dataclasses
import functools
import statistics
import warnings
from collections.abc import Iterable, Sequence

from agentgym_roleagent.chat.messages import as_conversation
from agentgym_roleagent.llm.interfaces import Sampler
from agentgym_roleagent.llm.local.sampling.bursts import allowed_along
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate
from agentgym_roleagent.rollout.local_player import ReplyEncoder
from agentgym_roleagent.types import (
    AtAStep,
    Completion,
    Episode,
    Group,
    Revision,
    Step,
    Target,
    Tokens,
    TrainingSample,
    Turns,
    with_whole_prompts,
)


def policy_samples(group: Group, average: str, number: int | None = None) -> list[TrainingSample]:
    """A row for each step. Given the group's `number`, each episode's rows are `joined`."""
    samples = []
    for member, episode in enumerate(group.episodes):
        own = [*zip(episode.steps, with_whole_prompts(group.completions[member]), strict=True)]
        tokens, rows = sum(len(completion.token_ids) for _, completion in own), []
        for step, completion in own:
            assert step.advantage is not None
            sharing = {"episodes": tokens, "replies": len(completion.token_ids)}.get(average, 1)
            rows.append(
                TrainingSample(
                    completion.prompt_ids,
                    completion.token_ids,
                    loss="pg",
                    weight=1 / sharing,
                    advantage=step.advantage,
                    sampler_logprobs=completion.logprobs,
                    allowed=completion.allowed,
                    episode=None if number is None else (number, member),
                )
            )
        samples += rows if number is None else joined(rows)
    return samples


def joined(turns: Iterable[TrainingSample]) -> list[TrainingSample]:
    """One row for each run of turns in which a prompt begins with the last prompt and its reply."""
    runs: list[list[TrainingSample]] = []
    text: tuple[int, ...] = ()
    for turn in turns:
        if not runs or turn.prompt_ids[: len(text)] != text:
            runs.append([])
        runs[-1].append(turn)
        text = turn.prompt_ids + turn.token_ids
    return [_as_one(run) for run in runs]


def _as_one(turns: Sequence[TrainingSample]) -> TrainingSample:
    start, last = len(turns[0].prompt_ids), turns[-1]
    mask: list[bool] = []
    for turn in turns:
        mask += [False] * (len(turn.prompt_ids) - start - len(mask)) + [True] * len(turn.token_ids)
    return dataclasses.replace(
        turns[0],
        token_ids=last.prompt_ids[start:] + last.token_ids,
        mask=tuple(mask),
        turns=len(turns),
        weight=tuple(each for turn in turns for each in turn.weights),
        advantage=tuple(each for turn in turns for each in turn.advantages),
        sampler_logprobs=tuple(each for turn in turns for each in turn.sampler_logprobs),
        allowed=tuple(each for turn in turns for each in turn.options),
    )


def target_samples(
    targets: Sequence[Target],
    sampler: Sampler,
    groups: Sequence[Group],
    encoders: Sequence[ReplyEncoder],
) -> list[TrainingSample]:
    """A sample's tokens share its weight, and the samples' weights have a mean of 1.

    `encoders` has the one of each group's env.
    """
    template = sampler.template
    acting = functools.cache(
        lambda group, member: [*with_whole_prompts(groups[group].completions[member])]
    )
    mean = statistics.fmean(target.weight for target in targets) if targets else 1.0
    samples = []
    for target in targets:
        if isinstance(target, AtAStep):
            episode = groups[target.group].episodes[target.episode]
            completions = acting(target.group, target.episode)
            row = _at_a_step(target, episode, completions, template, encoders[target.group])
        else:
            prompt_ids = template.encode_prompt(as_conversation(target.prompt))
            row = TrainingSample(prompt_ids, template.encode_reply(target.reply), "ce")
        samples.append(dataclasses.replace(row, weight=target.weight / mean / len(row.scored)))
    return that_fit(samples, sampler, "targets")


def _at_a_step(
    target: AtAStep,
    episode: Episode,
    completions: Sequence[Completion],
    template: ChatTemplate,
    encoder: ReplyEncoder,
) -> TrainingSample:
    acting = completions[target.step]
    shared = (target.group, target.episode) if encoder.prompt.conversation else None
    if isinstance(target, Revision):
        ids = encoder.revision(episode.steps[target.step], restricted=bool(acting.choices))
        allowed = allowed_along(ids, acting.choices) if ids in acting.choices else ()
        return TrainingSample(acting.prompt_ids, ids, "ce", allowed=allowed, episode=shared)
    prompt_ids = template.with_question(acting.prompt_ids, str(target.prompt))
    if not isinstance(target, Turns):
        return TrainingSample(prompt_ids, template.encode_reply(target.reply), "ce", episode=shared)
    ids, mask = (), tuple[bool, ...]()
    for number in target.steps:
        between = template.after_a_reply(target.between) if ids else ()
        turn = _action(episode.steps[number], completions[number], encoder)
        ids += between + turn
        mask += (False,) * len(between) + (True,) * len(turn)
    return TrainingSample(prompt_ids, ids, "ce", mask=mask, episode=shared)


def _action(step: Step, completion: Completion, encoder: ReplyEncoder) -> Tokens:
    """As the policy wrote it, unless there was more to the turn, or it was a judge's."""
    response = step.response
    if response.reasoning or step.edited or encoder.decoding.inline_predictions:
        return encoder.bare(response)
    return completion.token_ids


def that_fit(
    samples: Sequence[TrainingSample], sampler: Sampler, what: str
) -> list[TrainingSample]:
    fitting = [row for row in samples if sampler.fits(len(row.prompt_ids), len(row.token_ids))]
    if len(fitting) < len(samples):
        warnings.warn(f"Some {what} are too long for the model, and are left out.", stacklevel=1)
    return fitting
