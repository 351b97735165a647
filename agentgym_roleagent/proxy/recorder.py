"""The open conversations, and the file that each is written to when it ends."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from agentgym_roleagent.chat.messages import read_message
from agentgym_roleagent.conversation import Messages
from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.proxy.journal import Journal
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
        self._matcher, self._journal = Matcher(), Journal(file)
        self.streaming: dict[Callable[[], None], tuple[str | None, Messages]] = {}
        """Each records a turn that seems whole, though its stream goes on. With its request."""

    def __contains__(self, name: str) -> bool:
        self._settle(name, [])
        return name in self._open

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Take over what a killed proxy left. Afterwards, every open conversation is written."""
        # A file that cannot be written should fail now, and not after an hour of work.
        append_episodes(self.file, [])
        self._journal.open()
        with contextlib.closing(self._journal):
            for file, episode in self._journal.orphans():
                recording = Recording.resumed(episode, file)
                # Only a named conversation can be told when it goes on.
                goes_on = episode.name and episode.name not in self._open
                key = episode.name if goes_on else recording
                self._open[key] = recording
                if not goes_on:
                    self.end(key)
            try:
                yield
            finally:
                self.end_idle(0)

    def add(self, name: str | None, latest: Round) -> None:
        marks = marks_of(latest.messages) if name is None else []
        recording = self._find(name, latest.messages, marks)
        self._keep(name, recording, recording.add(latest))
        if name is None:
            self._matcher.expect(recording, marks[-1], read_message(latest.reply))

    def add_error(
        self, name: str | None, messages: Messages, error: str, secrets: list[str]
    ) -> None:
        """Note that the upstream gave no turn for these messages."""
        marks = marks_of(messages) if name is None else []
        recording = self._find(name, messages, marks)
        self._keep(name, recording, recording.add_error(messages, error, secrets))
        if name is None and not recording.steps:
            self._matcher.expect_retry(recording, marks[-1])

    def end(self, key: str | Recording, ending: Ending | None = None) -> Episode:
        """If the file cannot be written, the conversation stays open, and keeps its `ending`."""
        recording = self._open[key]
        recording.ending = ending or recording.ending
        episode = recording.episode()
        append_episodes(self.file, [episode])
        self._matcher.forget(self._open.pop(key))
        recording.file.unlink(missing_ok=True)
        self.written += 1
        return episode

    def end_idle(self, seconds: float) -> None:
        """End those that have had no request for so long, and any that are too many to hold."""
        now = time.monotonic()
        for key, recording in list(self._open.items()):
            if now - recording.seen_at < seconds and len(self._open) <= _MOST_OPEN:
                break
            self.end(key)

    def _find(self, name: str | None, messages: Messages, marks: Sequence[int]) -> Recording:
        self._settle(name, messages)
        found = self._matcher.find(messages, marks) if name is None else self._open.get(name)
        return found or Recording(name or "", self._journal.new_file())

    def _settle(self, name: str | None, messages: Messages) -> None:
        """A client that has gone on has all of its last turn, so that is recorded first."""
        for record, (its_name, sent) in [*self.streaming.items()]:
            goes_on = len(messages) > len(sent) and messages[: len(sent)] == sent
            if its_name == name and (name is not None or goes_on):
                record()

    def _keep(self, name: str | None, recording: Recording, part: Episode) -> None:
        key = recording if name is None else name
        self._open.pop(key, None)
        self._open[key] = recording
        self._journal.add(recording.file, part)
