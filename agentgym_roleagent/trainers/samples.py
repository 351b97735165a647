"""From played groups and an objective's targets to the learner's rows."""

import statistics
import warnings
from collections.abc import Sequence

from agentgym_roleagent.llm.interfaces import Sampler, messages_of
from agentgym_roleagent.types import Group, Target, TrainingSample


def policy_samples(group: Group, average: str) -> list[TrainingSample]:
    samples = []
    for episode, completions in zip(group.episodes, group.completions, strict=True):
        own = [pair for pair in zip(episode.steps, completions, strict=True) if not pair[0].edited]
        tokens = sum(len(completion.token_ids) for _, completion in own)
        for step, completion in own:
            assert step.advantage is not None
            samples.append(
                TrainingSample(
                    completion.prompt_ids,
                    completion.token_ids,
                    loss="pg",
                    weight=1 / tokens if average == "episodes" else 1.0,
                    advantage=step.advantage,
                    sampler_logprobs=completion.logprobs,
                    allowed=completion.allowed,
                )
            )
    return samples


def target_samples(targets: Sequence[Target], sampler: Sampler) -> list[TrainingSample]:
    """A sample's tokens share its weight, and the samples' weights have a mean of 1."""
    mean = statistics.fmean(target.weight for target in targets) if targets else 1.0
    samples = []
    for target in targets:
        prompt = target.prompt
        prompt_ids = sampler.encode_prompt(
            messages_of(prompt) if isinstance(prompt, str) else prompt
        )
        ids = sampler.encode_reply(target.reply)
        samples.append(TrainingSample(prompt_ids, ids, "ce", target.weight / mean / len(ids)))
    return that_fit(samples, sampler, "targets")


def that_fit(
    samples: Sequence[TrainingSample], sampler: Sampler, what: str
) -> list[TrainingSample]:
    fitting = [row for row in samples if sampler.fits(len(row.prompt_ids), len(row.token_ids))]
    if len(fitting) < len(samples):
        warnings.warn(f"Some {what} are too long for the model, and are left out.", stacklevel=1)
    return fitting
