"""The open conversations, and the file that each is written to when it ends."""

import time
from pathlib import Path

from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.proxy.matching import Matcher, marks_of
from agentgym_roleagent.proxy.recording import Ending, Recording, Round
from agentgym_roleagent.types import Episode

_MOST_OPEN = 10_000


class Recorder:
    """Only the event loop calls it, so no request can come between finding and adding."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.written = 0
        # By name, or by itself if it has none. The one that has been idle longest comes first.
        self._open: dict[str | Recording, Recording] = {}
        self._matcher = Matcher()

    def __contains__(self, name: str) -> bool:
        return name in self._open

    def add(self, name: str | None, latest: Round) -> None:
        if name is None:
            marks = marks_of(latest.messages)
            recording = self._matcher.find(latest.messages, marks) or Recording()
            recording.add(latest)
            self._matcher.expect(recording, marks[-1], latest.reply)
        else:
            recording = self._open.get(name) or Recording()
            recording.add(latest)
        key = recording if name is None else name
        self._open.pop(key, None)
        self._open[key] = recording

    def end(self, key: str | Recording, ending: Ending) -> Episode:
        """If the file cannot be written, the conversation stays open."""
        episode = self._open[key].episode(ending)
        append_episodes(self.file, [episode])
        self._matcher.forget(self._open.pop(key))
        self.written += 1
        return episode

    def end_idle(self, seconds: float) -> None:
        """End those that have had no request for so long, and any that are too many to hold."""
        now = time.monotonic()
        for key, recording in list(self._open.items()):
            if now - recording.seen_at < seconds and len(self._open) <= _MOST_OPEN:
                break
            self.end(key, Ending())
