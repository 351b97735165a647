"""One run of a sweep, in a process of its own. Its parent sends the job through stdin."""

import os
import pickle
import signal
import sys
import threading
import traceback

import gymnasium
from rich.console import Console

from agentgym_roleagent import api
from agentgym_roleagent.display import Display, for_terminal
from agentgym_roleagent.runs.run_folder import RunFolder


def _stop_with_the_parent() -> None:
    """The pipe closes however the parent ends. The run then saves, as after Ctrl-C."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    try:
        config, out, starts, registered = pickle.load(sys.stdin.buffer)
        gymnasium.registry.update(registered)
        threading.Thread(target=_stop_with_the_parent, daemon=True).start()
        api.run_training(config, out, Display(Console()), RunFolder(out).exists(), starts=starts)
    except Exception as error:
        # The parent reports the last line.
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        sys.exit(for_terminal(f"{traceback.format_exc()}\n{cause}"))


if __name__ == "__main__":
    main()
