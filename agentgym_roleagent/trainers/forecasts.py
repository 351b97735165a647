"""CoPE (Yu et al., arXiv 2610.20597): from each step of a win, forecast the actions to come."""

import statistics
from collections.abc import Iterator, Sequence

from agentgym_roleagent.llm.interfaces import Sampler, user_turn
from agentgym_roleagent.roles.forecaster import forecast_prompt
from agentgym_roleagent.roles.situation import situation_before
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.types import Episode, Group, TrainingSample


def forecast_samples(
    groups: Sequence[Group], sampler: Sampler, config: Config
) -> list[TrainingSample]:
    """A sample's tokens share its weight, and the samples' weights have a mean of 1."""
    rows = []
    for group in groups:
        wins = [episode for episode in group.episodes if episode.success]
        for episode in wins:
            weight = 1 / len(wins) if config.cope.group_weighting else 1.0
            rows += [(prompt, target, weight) for prompt, target in _forecasts(episode, config)]
    mean = statistics.fmean(weight for _, _, weight in rows) if rows else 1.0
    samples = []
    for prompt, target, weight in rows:
        prompt_ids, ids = sampler.encode_prompt(user_turn(prompt)), sampler.encode_reply(target)
        samples.append(TrainingSample(prompt_ids, ids, "ce", weight / mean / len(ids)))
    return samples


def _forecasts(episode: Episode, config: Config) -> Iterator[tuple[str, str]]:
    steps, settings, prompt = episode.steps, config.cope, config.prompt
    targets = [
        " ".join(step.response.command.split()) if step.valid or not settings.skip_invalid else ""
        for step in steps
    ]
    for number in range(len(steps)):
        if ahead := [command for command in targets[number:] if command][: settings.window]:
            seen = situation_before(episode, number)
            question = forecast_prompt(seen, len(ahead), prompt.history, prompt.style == "compact")
            yield question, "\n".join(ahead)
