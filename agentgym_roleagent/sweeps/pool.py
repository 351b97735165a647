"""Runs jobs side by side, each in a process, so that any failure costs only its own run."""

import collections
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import gymnasium
import torch

from agentgym_roleagent._keys import hide
from agentgym_roleagent.display import Display
from agentgym_roleagent.envs.factory import changed, members
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.sweeps.grid import Job
from agentgym_roleagent.trainers import environments, resuming
from agentgym_roleagent.trainers.interrupts import sigterm_as_ctrl_c

_SECONDS_BETWEEN_LINES = 25


@dataclass(frozen=True, slots=True)
class _Running:
    job: Job
    process: "subprocess.Popen[bytes]"
    log: Path


def run_all(
    jobs: Sequence[Job], at_once: int | None, starts: Path, display: Display
) -> dict[Path, str]:
    """Do those that are not finished. Return why each one that failed did, by its folder."""
    waiting = collections.deque(job for job in jobs if not is_finished(job))
    places, errors = _places(jobs, at_once), dict[Path, str]()
    running: dict[int, _Running] = {}
    display.say(f"{len(waiting)} of {len(jobs)} runs to do, {len(places)} at a time.")
    last_line = time.monotonic()
    with sigterm_as_ctrl_c():
        try:
            while waiting or running:
                for place, environment in enumerate(places):
                    if waiting and place not in running:
                        running[place] = _start(waiting.popleft(), environment, starts)
                time.sleep(0.1)
                for place, each in [*running.items()]:
                    if each.process.poll() is not None:
                        display.say(_outcome(running.pop(place), errors))
                if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES and running:
                    last_line = time.monotonic()
                    display.say("; ".join(map(_status, running.values())))
        finally:
            _stop([each.process for each in running.values()])
    return errors


def is_finished(job: Job) -> bool:
    """A folder that holds a run with other settings is refused."""
    folder = RunFolder(job.folder)
    if not folder.exists():
        return False
    try:
        config = environments.with_suited_prompt(job.config)
        resuming.check_config(folder.config(), config, folder.advised())
    except ValueError as error:
        raise ValueError(f"{job.folder}: {error}") from None
    summary = folder.summary() or {}
    has_its_tries = summary.get("eval_repeats", 1) >= config.eval.final_repeats
    return has_its_tries and summary.get("iterations") == config.iterations


def _places(jobs: Sequence[Job], at_once: int | None) -> list[dict[str, str]]:
    """The environment variables of each process. By default, one for each GPU or else each core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    gpus = []
    if all(job.config.model.device in ("auto", "cuda") for job in jobs):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        count = torch.cuda.device_count()
        gpus = visible.split(",")[:count] if visible else [*map(str, range(count))]
    at_once = at_once or len(gpus) or cores or 1
    shared = {
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS")
        or str(max((cores or 1) // at_once, 1)),
        "PYTHONPATH": os.pathsep.join(sys.path),
        "PYTHONUNBUFFERED": "1",
    }
    return [
        {**shared, "CUDA_VISIBLE_DEVICES": gpus[place % len(gpus)]} if gpus else shared
        for place in range(at_once)
    ]


def _start(job: Job, environment: dict[str, str], starts: Path) -> _Running:
    # cloudpickle also carries the functions of a script or a notebook, which have no module.
    message = cloudpickle.dumps((job.config, job.folder, starts, _registered(job.config)))
    log = job.folder.with_name(f"{job.folder.name}.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "agentgym_roleagent.sweeps.worker"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **environment},
            # Ctrl-C must reach a run once, through `_stop`. A second would cut its save short.
            start_new_session=True,
        )
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        process.stdin.write(message)
        process.stdin.flush()
    return _Running(job, process, log)


def _registered(config: Config) -> dict[str, object]:
    """The caller may have registered an env, which a new process would not know."""
    envs = [*members(config.env).values(), *members(changed(config.env, config.eval.env)).values()]
    ids = {str(each.get("id")) for each in envs} & {*gymnasium.registry}
    return {each: gymnasium.registry[each] for each in ids}


def _stop(processes: Sequence["subprocess.Popen[bytes]"]) -> None:
    for process in processes:
        assert process.stdin
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
    for process in processes:
        process.wait()


def _outcome(ended: _Running, errors: dict[Path, str]) -> str:
    job, code = ended.job, ended.process.returncode
    _stop([ended.process])
    if not code and (summary := RunFolder(job.folder).summary()):
        return f"{job.name}: {summary['success_before']:.1%} to {summary['success_after']:.1%}."
    last = ended.log.read_text(errors="replace").strip().rpartition("\n")[2]
    errors[job.folder] = f"Its process was killed by signal {-code}." if code < 0 else hide(last)
    return f"{job.name} failed: {errors[job.folder]} See {ended.log}."


def _status(each: _Running) -> str:
    path = each.job.folder / "metrics.jsonl"
    done = path.read_bytes().count(b"\n") if path.exists() else 0
    return f"{each.job.name}: iteration {done}/{each.job.config.iterations}"
