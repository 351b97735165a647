"""Runs `roleagent` on one core, so that a study can run several side by side."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path


def roleagent(*arguments: object) -> str:
    command = [Path(sys.executable).with_name("roleagent"), *map(str, arguments)]
    one_core = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=one_core, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


def timed_training(run: Path, *arguments: object) -> tuple[dict, float]:
    """The run's summary, and its minutes from the start of its process."""
    # The time of a run that was resumed would leave out the work that it lost.
    shutil.rmtree(run, ignore_errors=True)
    started = time.perf_counter()
    roleagent("train", *arguments, "--out", run)
    minutes = (time.perf_counter() - started) / 60
    return json.loads((run / "summary.json").read_text()), minutes
