"""A loss on World-In-Agent's predictions (ours), which the paper only scores."""

import random
import statistics
from collections.abc import Iterator, Sequence

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.response import tag_predictions
from agentgym_roleagent.roles.predictor import (
    PredictionRequest,
    prediction_prompt,
    prediction_question,
)
from agentgym_roleagent.roles.situation import results_of, situation_before
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import WarmStartConfig
from agentgym_roleagent.types import Episode, SideQuestion, Target

# A prediction is longer than an action, so one for every step would double the update's cost.
_STEPS_OF_AN_EPISODE = 2


def objective(groups: Sequence[Sequence[Episode]], suite: Suite) -> Iterator[Target]:
    """What followed a few steps of each episode that earned a reward."""
    for place, group in enumerate(groups):
        for member, episode in enumerate(group):
            if not _is_rewarded(episode):
                continue
            source = suite.source_of(episode.task)
            prompt, results = source.prompt, [*map(source.as_shown, results_of(episode))]
            for step in _some_steps(episode):
                taken = episode.steps[step]
                horizon = len(taken.prediction_scores)
                request = PredictionRequest(
                    situation_before(episode, step), taken.response.command, horizon
                )
                future = results[step : step + horizon]
                # After a space, a small vocabulary has the first word as it has any other.
                reply = tag_predictions(f" {each}" if prompt.compact else each for each in future)
                if prompt.history == "all":
                    question = prediction_question(request, prompt.compact)
                    yield SideQuestion(question, reply, group=place, episode=member, step=step)
                else:
                    yield Target(prediction_prompt(request, prompt.history, prompt.compact), reply)


def strength(episodes: Sequence[Episode], warm_start: WarmStartConfig) -> float:
    """The loss fades in, since it holds back a model that is still finding its first wins.

    A model that was taught to predict would forget how in the meantime, so it gets all at once.
    """
    if warm_start.steps and warm_start.horizon:
        return 1.0
    return statistics.fmean(map(_is_rewarded, episodes)) ** 2


def _is_rewarded(episode: Episode) -> bool:
    """The predictions in any other episode multiply nothing."""
    return any(step.reward > 0 for step in episode.steps)


def _some_steps(episode: Episode) -> list[int]:
    steps = [number for number, step in enumerate(episode.steps) if step.prediction_scores]
    rng = random.Random(derive_seed(episode.task.id, *(step.action for step in episode.steps)))
    return rng.sample(steps, min(_STEPS_OF_AN_EPISODE, len(steps)))
