"""Runs `roleagent` on one core, so that a study can run several side by side."""

import os
import subprocess
import sys
from pathlib import Path


def roleagent(*arguments: object) -> str:
    command = [Path(sys.executable).with_name("roleagent"), *map(str, arguments)]
    one_core = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=one_core, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout
