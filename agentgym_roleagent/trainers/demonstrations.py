"""Scripted play through the training stack: examples to imitate, and prompts to size up."""

import contextlib
import dataclasses
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.envs.making import random_action
from agentgym_roleagent.episodes import gather_episodes
from agentgym_roleagent.llm.interfaces import Sampler, user_turn
from agentgym_roleagent.response import tag_predictions
from agentgym_roleagent.roles.actor import write_reply
from agentgym_roleagent.roles.predictor import PredictionRequest, prediction_prompt
from agentgym_roleagent.roles.situation import first_situation, next_situation
from agentgym_roleagent.rollout.agent import Decoding, encode_reply
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.types import Episode, Response, Task, TextEnv, TrainingSample
from agentgym_roleagent.wrappers.base import inner_step_limit
from agentgym_roleagent.wrappers.predicting import default_horizon
from agentgym_roleagent.wrappers.recorder import task_set_of

_Player = Callable[[str, Mapping[str, Any]], Response]


@dataclass(frozen=True, slots=True)
class Example:
    """One step. The response's predictions, if any, are the observations that followed."""

    prompt: str
    response: Response
    admissible_actions: tuple[str, ...]
    prediction_prompt: str | None


def demonstrate(env: TextEnv, tasks: Sequence[Task], config: Config) -> list[Example]:
    """The steps of the episodes that the env's expert wins, using only what an agent sees."""
    if not config.warm_start.steps:
        return []
    if config.warm_start.recorded:
        return _replay_wins(env, tasks, config)
    if not hasattr(env.unwrapped, "expert"):
        raise ValueError(f"{task_set_of(env)} has no expert to imitate; set warm_start.steps=0.")
    examples = []
    for task, seed in _draw(tasks, config.warm_start.episodes, config.seed):
        with _skipping_errors():
            start = env.reset(seed=seed, options={"task_id": task.id})
            steps, success = _play(env, start, env.unwrapped.expert(seed=seed), config)
            examples += steps if success else []
    if not examples:
        raise ValueError("The expert won no episode to imitate; raise env.max_episode_steps.")
    return examples


def _replay_wins(env: TextEnv, tasks: Sequence[Task], config: Config) -> list[Example]:
    """The valid steps of recorded wins, each verified by winning again with the same commands."""
    recorded, known = config.warm_start.recorded or [], {task.id for task in tasks}
    paths = [Path(each) for each in ([recorded] if isinstance(recorded, str) else recorded)]
    for path in paths:
        if len(both := sorted(path.glob("episodes/judge-o*.jsonl"))) > 1:
            raise ValueError(
                f"warm_start.recorded must say which to imitate: {both[0]} or {both[1]}."
            )
    wins = [episode for episode in gather_episodes(paths) if episode.success]
    if strangers := [episode.task.id for episode in wins if episode.task.id not in known]:
        raise ValueError(
            f"warm_start.recorded has {len(strangers)} wins of tasks that are not in "
            f"{task_set_of(env)}, such as {strangers[0]}. Record episodes on the training split."
        )
    random.Random(derive_seed(config.seed, "recorded")).shuffle(wins)
    examples, unverified = [], 0
    for episode in wins[: config.warm_start.episodes]:
        start = env.reset(seed=config.seed, options={"task_id": episode.task.id})
        steps, success = _play(env, start, _repeating(episode), config)
        if success and len(steps) == len(episode.steps):
            examples += [each for each, was in zip(steps, episode.steps, strict=True) if was.valid]
        else:
            unverified += 1
    if not examples:
        raise ValueError(f"None of the {len(wins)} wins in warm_start.recorded won when replayed.")
    if unverified:
        warnings.warn(f"{unverified} recorded wins did not replay, and are left out.", stacklevel=1)
    return examples


def _repeating(episode: Episode) -> _Player:
    executed = (Response(step.response.reasoning, step.response.command) for step in episode.steps)
    return lambda observation, info: next(executed, Response())


def wander(env: TextEnv, tasks: Sequence[Task], episodes: int, config: Config) -> list[Example]:
    """The steps of episodes played at random."""
    rng = random.Random(config.seed)

    def player(_: str, info: Mapping[str, Any]) -> Response:
        return Response(command=random_action(env, info, rng))

    examples = []
    for task, seed in _draw(tasks, episodes, config.seed):
        with _skipping_errors():
            start = env.reset(seed=seed, options={"task_id": task.id})
            examples += _play(env, start, player, config)[0]
    if not examples:
        raise ValueError(f"Every trial episode of {task_set_of(env)} met an error.")
    return examples


def texts(examples: Sequence[Example], style: str) -> Iterator[str]:
    """Everything that the model would read or write in these examples."""
    for example in examples:
        yield example.prompt
        yield write_reply(example.response, style) + tag_predictions(example.response.predictions)
        yield example.prediction_prompt or ""


def imitation_samples(
    examples: Sequence[Example], sampler: Sampler, decoding: Decoding
) -> list[TrainingSample]:
    samples = []
    for example in examples:
        prompt_ids = sampler.encode_prompt(user_turn(example.prompt))
        reply_ids = encode_reply(sampler, example.response, decoding)
        samples.append(TrainingSample(prompt_ids, reply_ids, "ce"))
        if example.prediction_prompt is not None:
            prompt_ids = sampler.encode_prompt(user_turn(example.prediction_prompt))
            future_ids = sampler.encode_reply(tag_predictions(example.response.predictions))
            # A prediction weighs as much as its action, or the long text would drown the short.
            weight = len(reply_ids) / len(future_ids)
            samples.append(TrainingSample(prompt_ids, future_ids, "ce", weight))
    return samples


@contextlib.contextmanager
def _skipping_errors() -> Iterator[None]:
    try:
        yield
    except EpisodeError as error:
        warnings.warn(f"A scripted episode is left out: {error}", stacklevel=1)


def _draw(tasks: Sequence[Task], count: int, seed: int) -> Iterator[tuple[Task, int]]:
    order = random.Random(derive_seed(seed, "scripted")).sample(tasks, len(tasks))
    for number in range(count):
        yield order[number % len(order)], derive_seed(seed, "scripted", number)


def _play(
    env: TextEnv, start: tuple[str, dict[str, Any]], player: _Player, config: Config
) -> tuple[list[Example], bool]:
    prompt, info = start
    situations = [first_situation(info["raw_observation"], info)]
    turns = []
    while "recorded_episode" not in info:
        response = player(info["raw_observation"], info)
        turns.append((prompt, response))
        prompt, _, _, _, info = env.step(write_reply(response, config.prompt.style))
        situation = next_situation(situations[-1], response.command, info["raw_observation"], info)
        situations.append(situation)

    horizon = config.warm_start.horizon
    if horizon is None:
        horizon = config.wia.horizon or default_horizon(inner_step_limit(env))
        horizon = horizon if config.wia.enabled else 0
    examples = []
    for step, (prompt, response) in enumerate(turns):
        future = tuple(each.observation for each in situations[step + 1 : step + 1 + horizon])
        question = None
        if horizon and config.wia.mode == "separate":
            request = PredictionRequest(situations[step], response.command, horizon)
            compact = config.prompt.style == "compact"
            question = prediction_prompt(request, config.prompt.history, compact)
        response = dataclasses.replace(response, predictions=future)
        examples.append(Example(prompt, response, situations[step].admissible_actions, question))
    return examples, info["recorded_episode"].success
