"""`roleagent eval`."""

import dataclasses
import shlex
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from typer import Argument, Option

from agentgym_roleagent._settings import read_assignments
from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.display import Display
from agentgym_roleagent.evaluation import runner
from agentgym_roleagent.evaluation.folder import EvaluationFolder
from agentgym_roleagent.evaluation.settings import resolve
from agentgym_roleagent.evaluation.summary import as_text


def evaluate(
    agent: Annotated[
        str | None,
        Argument(help="expert, random, a training run's folder, or a model's name or folder."),
    ] = None,
    env: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="The env's arguments, such as split=valid_seen."),
    ] = None,
    out: Annotated[Path | None, Option(help="A new folder. Default: runs/eval-<time>.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the one in --out.")] = False,
    base_url: Annotated[str | None, Option(help="The server that has the agent's model.")] = None,
    tasks: Annotated[int | None, Option(min=1, help="Play a fixed subset of this size.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    style: Annotated[str | None, Option(help="think (the default), action or compact.")] = None,
    history: Annotated[
        int | None, Option(min=0, help="Earlier turns shown; 2 for most envs.")
    ] = None,
    temperature: Annotated[float | None, Option(min=0, help="Default: 0.")] = None,
    max_new_tokens: Annotated[int | None, Option(min=1, help="Default: 512.")] = None,
    restrict_actions: Annotated[bool | None, Option(help="Decode only admissible actions.")] = None,
    judge: Annotated[
        str | None, Option(help="Play with EditAct too: rules, a trained judge, or a model.")
    ] = None,
    judge_url: Annotated[str | None, Option(help="The server that has the judge's model.")] = None,
    judge_key: Annotated[
        str | None, Option(metavar="VARIABLE", help="The environment variable with its key.")
    ] = None,
    judge_tokens: Annotated[
        int | None, Option(min=1, help="For its replies. Default: 512.")
    ] = None,
    mode: Annotated[
        str | None, Option(help="edit, observe, random, resample, hint or best.")
    ] = None,
    rate: Annotated[float | None, Option(help="The share that the random mode revises.")] = None,
    samples: Annotated[int | None, Option(min=1, help="The best mode's N. Default: 3.")] = None,
    best_of: Annotated[
        int | None, Option(min=1, help="Episodes for the judge to pick from.")
    ] = None,
    judge_off: Annotated[bool | None, Option(help="Also play without the judge (default).")] = None,
    concurrency: Annotated[
        int | None, Option(min=1, help="Episodes at once. Default: 64, or 8 with a server.")
    ] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    timeout: Annotated[float, Option(help="Seconds to wait for a server.")] = 120,
    retries: Annotated[int, Option(min=0, help="Further tries after its passing faults.")] = 4,
) -> None:
    """Play each task of a split once, and report success by kind of task."""
    display = Display(Console())
    with plain_errors():
        if resume and out is None:
            raise ValueError("--resume needs the evaluation's folder in --out.")
        out = out or Path("runs", time.strftime("eval-%Y%m%d-%H%M%S"))
        options = {
            "base_url": base_url,
            "tasks": tasks,
            "seed": seed,
            "style": style,
            "history": history,
            "temperature": temperature,
            "max_new_tokens": max_new_tokens,
            "restrict_actions": restrict_actions,
            "judge": judge,
            "judge_url": judge_url,
            "judge_key": judge_key,
            "judge_tokens": judge_tokens,
            "mode": mode,
            "rate": rate,
            "samples": samples,
            "best_of": best_of,
            "judge_off": judge_off,
        }
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        stored = EvaluationFolder(out).stored()[0] if resume else None
        if agent is not None and ("=" not in agent or Path(agent).exists()):
            settings = resolve(agent, read_assignments(env or []), **given)
        elif stored and agent is None:
            settings = dataclasses.replace(stored, **given)
        else:
            raise ValueError("Name the agent first: expert, random, a run's folder, or a model.")
        resources = runner.Resources(concurrency, device, timeout, retries)
        started = time.perf_counter()
        try:
            summary = runner.evaluate(settings, resources, out, display, resume=resume)
        except (KeyboardInterrupt, OSError):
            if (out / "results.jsonl").exists() and not (out / "summary.json").exists():
                display.say(f"To go on, run: roleagent eval --out {shlex.quote(str(out))} --resume")
            raise
    display.say(as_text(summary))
    display.say(f"That took {time.perf_counter() - started:.0f} s. The evaluation is in {out}.")
    if not all(each["tasks"] for each in summary["conditions"].values()):
        raise typer.Exit(1)
