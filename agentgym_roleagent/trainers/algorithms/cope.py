"""CoPE (Yu et al., arXiv 2610.20597): from each step of a win, forecast the actions to come."""

from collections.abc import Iterator, Sequence

from agentgym_roleagent.roles.forecaster import forecast_prompt
from agentgym_roleagent.roles.situation import situation_before
from agentgym_roleagent.runs.config import CopeConfig, PromptConfig
from agentgym_roleagent.types import Episode, Target


def objective(
    groups: Sequence[Sequence[Episode]], settings: CopeConfig, prompt: PromptConfig
) -> Iterator[Target]:
    for group in groups:
        wins = [episode for episode in group if episode.success]
        for episode in wins:
            weight = 1 / len(wins) if settings.group_weighting else 1.0
            for number, ahead in _commands_ahead(episode, settings):
                seen, compact = situation_before(episode, number), prompt.style == "compact"
                question = forecast_prompt(seen, len(ahead), prompt.history, compact)
                yield Target(question, "\n".join(ahead), weight)


def _commands_ahead(episode: Episode, settings: CopeConfig) -> Iterator[tuple[int, list[str]]]:
    commands = [
        " ".join(step.response.command.split()) if step.valid or not settings.skip_invalid else ""
        for step in episode.steps
    ]
    for number in range(len(commands)):
        if ahead := [command for command in commands[number:] if command][: settings.window]:
            yield number, ahead
