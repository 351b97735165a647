"""What a run shows while it goes on: a line an iteration, an episode now and then, its report."""

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from agentgym_roleagent._keys import hide
from agentgym_roleagent.display import Display, Pace
from agentgym_roleagent.report.writing import write_live_report
from agentgym_roleagent.roles.quoting import shorten
from agentgym_roleagent.roles.situation import results_of
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.trainers import metrics
from agentgym_roleagent.trainers.trackers import Trackers
from agentgym_roleagent.types import Episode

_SECONDS_BETWEEN_EPISODES = 120
_SHOWN_STEPS, _SHOWN_CHARACTERS = 6, 90
_TRACKED_EPISODES, _TRACKED_STEPS, _TRACKED_CHARACTERS = 3, 50, 2000
_SHARE_FOR_THE_REPORT = 0.015


class Watcher:
    """For the first rank. Make it when the iterations are about to begin, after `done` of them."""

    def __init__(
        self, folder: RunFolder, display: Display, trackers: Trackers, done: int, total: int
    ) -> None:
        self._folder, self._display, self._trackers = folder, display, trackers
        self._total, self._next_episode = total, -math.inf
        self._next_report = -math.inf if done < total else math.inf
        self.refresh_the_report()
        self._pace = Pace(total, done)

    def show(self, row: Mapping[str, Any], episodes: Sequence[Episode]) -> None:
        iteration = row["iteration"]
        self._display.say(metrics.progress_line(row, self._total) + self._pace.time_left(iteration))
        if episodes and time.monotonic() > self._next_episode:
            self._next_episode = time.monotonic() + _SECONDS_BETWEEN_EPISODES
            self._display.say(_as_text(episodes[0], _SHOWN_STEPS, _SHOWN_CHARACTERS))
            spread = episodes[:: math.ceil(len(episodes) / _TRACKED_EPISODES)]
            texts = [_as_text(each, _TRACKED_STEPS, _TRACKED_CHARACTERS) for each in spread]
            self._trackers.log_episodes(iteration, texts)

    def refresh_the_report(self) -> None:
        """Unless that would take more than its share of the time."""
        if (began := time.monotonic()) < self._next_report:
            return
        try:
            write_live_report(self._folder.path)
        except Exception as error:
            warnings.warn(f"The report could not be brought up to date: {error}", stacklevel=1)
        self._next_report = began + (time.monotonic() - began) / _SHARE_FOR_THE_REPORT


def _as_text(episode: Episode, most_steps: int, width: int) -> str:
    def brief(text: str) -> str:
        return shorten(" ".join(hide(text).split()), width)

    steps = [
        f"    > {brief(step.action)}\n      {brief(result)}"
        for step, result in zip(episode.steps, results_of(episode), strict=True)
    ]
    if (more := len(steps) - most_steps) > 0:
        steps[most_steps // 2 : -(most_steps // 2)] = [f"    ({more} more steps)"]
    outcome = "won" if episode.success else "lost"
    return "\n".join([f"  An episode, {outcome}: {brief(episode.task.description)}", *steps])
