"""From played groups to advantages, and from those to policy-gradient samples."""

import dataclasses
from collections.abc import Sequence

from agentgym_roleagent import credit
from agentgym_roleagent.trainers.config import AdvantageConfig, Config
from agentgym_roleagent.types import Group, TrainingSample


def state_keys(group: Group, config: AdvantageConfig) -> Sequence[str | None]:
    """A step that the judge overrode is not the policy's, so it is in no state group."""
    steps = [step for episode in group.episodes for step in episode.steps]
    keys: Sequence[str | None] = [step.state_hash for step in steps]
    if config.state_key == "similarity":
        observations = [step.observation for step in steps]
        keys = credit.cluster_states(observations, threshold=config.similarity_threshold)
    return [None if step.edited else key for step, key in zip(steps, keys, strict=True)]


def with_advantages(group: Group, config: Config) -> Group:
    settings = config.advantage
    steps = [step for episode in group.episodes for step in episode.steps]
    advantages = credit.step_advantages(
        rewards=[settings.reward_scale * step.reward for step in steps],
        episodes=[number for number, episode in enumerate(group.episodes) for _ in episode.steps],
        groups=[0] * len(steps),
        states=[row if key is None else key for row, key in enumerate(state_keys(group, settings))],
        penalties=[0.0 if step.valid else settings.invalid_penalty for step in steps],
        prediction_returns=[step.prediction_return for step in steps],
        gamma=settings.gamma,
        episode_weight=settings.episode_weight,
        state_weight=config.state_weight,
        divide_by_std=settings.divide_by_std,
        baseline=settings.baseline,
    )
    remaining = iter(
        None if step.edited else each for step, each in zip(steps, advantages.tolist(), strict=True)
    )
    episodes = tuple(
        dataclasses.replace(
            episode,
            steps=tuple(
                dataclasses.replace(step, advantage=next(remaining)) for step in episode.steps
            ),
        )
        for episode in group.episodes
    )
    return dataclasses.replace(group, episodes=episodes)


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
