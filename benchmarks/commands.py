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


def train(folder: Path, arguments: list[str]) -> None:
    """A run that has finished is kept, and one that was stopped goes on."""
    if not (folder / "summary.json").exists():
        resume = ["--resume"] if (folder / "config.toml").exists() else []
        roleagent("train", *arguments, "--out", folder, *resume)
        print(f"Finished {folder}", file=sys.stderr, flush=True)
