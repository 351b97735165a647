"""Keeps a proxy's open conversations on disk, so that killing it loses none."""

import contextlib
import shutil
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path

from agentgym_roleagent._storage import locked
from agentgym_roleagent.episodes import append_episodes, journals_of, read_journal
from agentgym_roleagent.types import Episode


class Journal:
    """A folder with a file for each conversation. Its lock shows that its proxy is alive."""

    def __init__(self, episodes: Path) -> None:
        self._root = journals_of(episodes)
        self._folder = self._root / uuid.uuid4().hex
        self._files = 0
        self._lock = contextlib.ExitStack()

    def open(self) -> None:
        self._lock.enter_context(locked(self._folder))

    def close(self) -> None:
        """What could not be written to the file of episodes stays, for the next proxy."""
        self._lock.close()
        self._remove_if_empty(self._folder)

    def new_file(self) -> Path:
        self._files += 1
        return self._folder / f"{self._files:08}.jsonl"

    def add(self, file: Path, part: Episode) -> None:
        """A failure costs nothing as long as the proxy lives, so it does not fail the request."""
        try:
            append_episodes(file, [part])
        except OSError as error:
            warnings.warn(f"An open conversation is only in memory: {error}", stacklevel=1)

    def orphans(self) -> Iterator[tuple[Path, Episode]]:
        """The conversations of proxies that have died. Each is moved into this journal."""
        for folder in sorted(self._root.iterdir()):
            if folder == self._folder or not folder.is_dir():
                continue
            with contextlib.ExitStack() as held:
                try:
                    held.enter_context(locked(folder))
                except OSError:
                    continue
                files = [path.rename(self.new_file()) for path in sorted(folder.glob("*.jsonl"))]
            self._remove_if_empty(folder)
            for file in files:
                if episode := read_journal(file):
                    yield file, episode
                else:
                    file.unlink()

    def _remove_if_empty(self, folder: Path) -> None:
        if not any(folder.glob("*.jsonl")):
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                self._root.rmdir()
