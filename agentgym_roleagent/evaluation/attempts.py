"""Plays tasks to score them. `roleagent eval` and a run's own evaluations both come here."""

import collections
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.editing import EditReport, best_episode
from agentgym_roleagent.rollout.collector import Collector, Job
from agentgym_roleagent.rollout.loop import Played
from agentgym_roleagent.rollout.suite import Source
from agentgym_roleagent.runs.evaluation_folder import Result
from agentgym_roleagent.types import Episode, Task


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at a task. It has an `episode` or an `error`."""

    result: Result
    episode: Episode | None
    error: Exception | None


def attempts(
    collector: Collector,
    condition: str,
    tries: Sequence[tuple[Task, int]],
    seed: int,
    best_of: int = 1,
) -> Generator[Attempt]:
    """Yield each as it ends. A try is a task and its number among the repeats.

    Its seeds depend on these alone, and not on which other tasks are played.
    """
    jobs = []
    for task, repeat in tries:
        env_seed = derive_seed(seed, task.id)
        numbers = range(repeat * best_of, (repeat + 1) * best_of)
        jobs += [Job(task, env_seed, derive_seed(env_seed, number)) for number in numbers]
    so_far = collections.defaultdict[int, dict[int, Played]](dict)
    with collector.playing(jobs) as results:
        for number, played in results:
            place = number // best_of
            so_far[place][number] = played
            if len(so_far[place]) == best_of:
                (task, repeat), own = tries[place], sorted(so_far.pop(place).items())
                source = collector.suite.source_of(task)
                yield _attempt([each for _, each in own], condition, task, repeat, source)


def _attempt(
    tries: list[Played], condition: str, task: Task, repeat: int, source: Source
) -> Attempt:
    names = condition, task.id, task.kind
    if error := next((each.error for each in tries if each.error), None):
        failed = Result(*names, error=f"{task.id}: {error}", repeat=repeat, env=source.name)
        return Attempt(failed, None, error)
    episodes = [each.episode for each in tries if each.episode]
    episode = best_episode(episodes) if len(episodes) > 1 else episodes[0]
    chosen, edits = tries[episodes.index(episode)], EditReport.of(episodes)
    measures = {key: chosen.numbers.pop(key, 0.0) for key in source.profile.measures}
    result = Result(
        *names,
        success=episode.success,
        steps=len(episode.steps),
        invalid=sum(not step.valid for step in episode.steps),
        cut_off=sum(exchange.cut_off for each in episodes for exchange in each.exchanges),
        prompt_tokens=sum(each.prompt_tokens for each in tries),
        reply_tokens=sum(each.reply_tokens for each in tries),
        seconds=sum(each.seconds for each in tries),
        verdicts=dict(edits.verdicts),
        outcomes=dict(edits.outcomes),
        edit_tokens=edits.tokens,
        edit_seconds=sum(each.seconds_editing for each in tries),
        score=episode.score,
        measures=measures,
        repeat=repeat,
        env=source.name,
        reward=sum(step.reward for step in episode.steps),
        numbers=chosen.numbers,
        outgrown=episode.outgrown,
        full_reward=source.profile.winning_reward if chosen.success_is_assumed else None,
    )
    return Attempt(result, episode, None)
