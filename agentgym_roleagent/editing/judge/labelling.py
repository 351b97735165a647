"""Labels recorded episodes of any env, each by what its env's profile says."""

import collections
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from agentgym_roleagent.editing.judge.examples import Example
from agentgym_roleagent.editing.judge.loading import WorldModel
from agentgym_roleagent.editing.judge.model_labels import label_by_model
from agentgym_roleagent.editing.judge.simulator_labels import label_by_simulator
from agentgym_roleagent.envs.profile import class_that_recorded
from agentgym_roleagent.types import Episode

_EPISODES_AT_ONCE = 32


def by_simulator(
    episodes: Sequence[Episode], data_dir: Path | None, advance: Callable[[int], None]
) -> Iterator[Example]:
    for task_set, members in _by_task_set(episodes).items():
        tasks = [each.task for each in members]
        with class_that_recorded(task_set).simulator(task_set, tasks, data_dir) as env:
            for episode in members:
                yield from label_by_simulator(episode, env)
                advance(1)


def by_model(
    episodes: Sequence[Episode],
    labeller: WorldModel,
    name: str,
    domain: str | None,
    advance: Callable[[int], None],
) -> Iterator[Example]:
    for task_set, members in _by_task_set(episodes).items():
        own_domain = domain or class_that_recorded(task_set).domain
        for start in range(0, len(members), _EPISODES_AT_ONCE):
            some = members[start : start + _EPISODES_AT_ONCE]
            yield from label_by_model(some, labeller, name, own_domain)
            advance(len(some))


def _by_task_set(episodes: Sequence[Episode]) -> dict[str, list[Episode]]:
    by_set = collections.defaultdict(list)
    for episode in episodes:
        by_set[episode.task_set].append(episode)
    return by_set
