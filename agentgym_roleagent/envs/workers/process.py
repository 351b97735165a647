"""One worker process, from its start to its end."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentgym_roleagent.envs.base import EpisodeError

_SERVE = Path(__file__).with_name("serve.py")
_LOG = "stderr.txt"


class WorkerDiedError(EpisodeError):
    pass


class Process:
    def __init__(self, engine: str) -> None:
        # Whatever files an engine writes land in a folder that goes with it.
        self._folder = Path(tempfile.mkdtemp(prefix="roleagent-worker-"))
        paths = os.pathsep.join(str(Path(each).resolve()) for each in sys.path)
        with (self._folder / _LOG).open("wb") as log:
            self._popen = subprocess.Popen(
                [sys.executable, "-P", _SERVE, engine, self._folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._folder,
                env={**os.environ, "PYTHONPATH": paths, "TMPDIR": str(self._folder)},
                # Ctrl-C is the owner's to handle, and the group holds the engine's own children.
                start_new_session=True,
            )
        self.pid = self._popen.pid
        self._stop = weakref.finalize(self, _stop, self._popen, self._folder, os.getpid())

    @property
    def stopped(self) -> bool:
        return not self._stop.alive

    def stop(self) -> None:
        self._stop()

    def call(self, request: Sequence[Any], timeout: float) -> Any:
        """An engine's `ValueError` is raised here. Any other failure ends the process."""
        try:
            answer = self._exchange(json.dumps(request).encode() + b"\n", timeout)
            if "fault" in answer:
                raise EpisodeError(f"The engine failed: {answer['fault']:.500}")
        except BaseException:
            self.stop()
            raise
        if "refusal" in answer:
            raise ValueError(answer["refusal"])
        return answer["result"]

    def _exchange(self, request: bytes, timeout: float) -> dict[str, Any]:
        popen, line, late = self._popen, b"", threading.Event()
        assert popen.stdin and popen.stdout

        def give_up() -> None:
            late.set()
            _kill(popen)

        timer = threading.Timer(timeout, give_up)
        timer.daemon = True
        timer.start()
        try:
            # A pipe that another thread has closed raises ValueError.
            with contextlib.suppress(OSError, ValueError):
                popen.stdin.write(request)
                popen.stdin.flush()
                line = popen.stdout.readline()
        finally:
            timer.cancel()
            timer.join()
        if late.is_set():
            raise EpisodeError(f"The engine gave no answer in {timeout:g} s; see `timeout`.")
        if not line.endswith(b"\n"):
            raise WorkerDiedError(f"The engine's worker process died.{self._last_words()}")
        answer: dict[str, Any] = json.loads(line)
        return answer

    def _last_words(self) -> str:
        with contextlib.suppress(OSError, IndexError):
            text = (self._folder / _LOG).read_text(errors="replace")
            return f" Its last message: {text.strip().splitlines()[-1]!r:.300}"
        return ""


def _kill(popen: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            popen.kill()
        else:
            os.killpg(popen.pid, signal.SIGKILL)


def _stop(popen: subprocess.Popen[bytes], folder: Path, owner: int) -> None:
    if os.getpid() != owner:
        return
    _kill(popen)
    popen.wait()
    for pipe in filter(None, (popen.stdin, popen.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()
    shutil.rmtree(folder, ignore_errors=True)
