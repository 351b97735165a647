"""CoPE (Yu et al., arXiv 2610.20597): from each step of a win, forecast the actions to come."""

from collections.abc import Iterator, Sequence

from agentgym_roleagent.roles.forecaster import forecast_prompt, forecast_question
from agentgym_roleagent.roles.situation import situation_before
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import CopeConfig
from agentgym_roleagent.types import Episode, SideQuestion, Target


def objective(
    groups: Sequence[Sequence[Episode]], settings: CopeConfig, suite: Suite
) -> Iterator[Target]:
    for place, group in enumerate(groups):
        wins = {member: episode for member, episode in enumerate(group) if episode.success}
        for member, episode in wins.items():
            prompt = suite.source_of(episode.task).prompt
            weight = 1 / len(wins) if settings.group_weighting else 1.0
            for step, ahead in _commands_ahead(episode, settings):
                reply = "\n".join(ahead)
                if prompt.history == "all":
                    question = forecast_question(len(ahead), prompt.compact)
                    yield SideQuestion(
                        question, reply, weight, group=place, episode=member, step=step
                    )
                else:
                    seen = situation_before(episode, step)
                    question = forecast_prompt(seen, len(ahead), prompt.history, prompt.compact)
                    yield Target(question, reply, weight)


def _commands_ahead(episode: Episode, settings: CopeConfig) -> Iterator[tuple[int, list[str]]]:
    commands = [
        " ".join(step.response.command.split()) if step.valid or not settings.skip_invalid else ""
        for step in episode.steps
    ]
    for number in range(len(commands)):
        if ahead := [command for command in commands[number:] if command][: settings.window]:
            yield number, ahead
