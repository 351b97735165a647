"""CoPE (Yu et al., arXiv 2610.20597): from each step of a win, forecast the actions to come."""

import bisect
from collections.abc import Iterator, Sequence

from agentgym_roleagent.roles.forecaster import forecast_prompt, forecast_question, turns_question
from agentgym_roleagent.roles.situation import situation_before
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import CopeConfig
from agentgym_roleagent.types import Episode, SideQuestion, Step, Target, Turns


def objective(
    groups: Sequence[Sequence[Episode]], settings: CopeConfig, suite: Suite
) -> Iterator[Target]:
    for place, group in enumerate(groups):
        wins = {member: episode for member, episode in enumerate(group) if episode.success}
        for member, episode in wins.items():
            prompt = suite.source_of(episode.task).prompt
            layout = settings.layout or ("turns" if prompt.style == "tools" else "list")
            weight = 1 / len(wins) if settings.group_weighting else 1.0
            for step, ahead in _steps_ahead(episode, settings):
                at = {"group": place, "episode": member, "step": step}
                reply = "\n".join(_command(episode.steps[each]) for each in ahead)
                if layout == "turns":
                    question, between = turns_question(len(ahead), prompt.compact)
                    yield Turns(question, reply, weight, steps=ahead, between=between, **at)
                elif prompt.history == "all":
                    question = forecast_question(len(ahead), prompt.compact)
                    yield SideQuestion(question, reply, weight, **at)
                else:
                    seen = situation_before(episode, step)
                    question = forecast_prompt(seen, len(ahead), prompt.history, prompt.compact)
                    yield Target(question, reply, weight)


def _steps_ahead(episode: Episode, settings: CopeConfig) -> Iterator[tuple[int, tuple[int, ...]]]:
    usable = [
        number
        for number, step in enumerate(episode.steps)
        if _command(step) and (step.valid or not settings.skip_invalid)
    ]
    for number in range(len(episode.steps)):
        first = bisect.bisect_left(usable, number)
        if ahead := usable[first : first + settings.window]:
            yield number, tuple(ahead)


def _command(step: Step) -> str:
    return " ".join(step.response.command.split())
