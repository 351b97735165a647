"""`roleagent eval`."""

import json
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.cli.train import AllowImport, Trust

_FUNCTION = "MODULE:NAME"


def evaluate(
    context: typer.Context,
    agent: Annotated[
        str | None,
        Argument(help="expert, random, a run's folder, a model, or a function as MODULE:NAME."),
    ] = None,
    env: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="The env's arguments, such as split=valid_seen."),
    ] = None,
    out: Annotated[Path | None, Option(help="A new folder. Default: runs/eval-<time>.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the one in --out.")] = False,
    allow_import: AllowImport = False,
    trust: Trust = False,
    base_url: Annotated[str | None, Option(help="The server that has the agent's model.")] = None,
    tasks: Annotated[int | None, Option(min=1, help="Play a fixed subset of this size.")] = None,
    repeats: Annotated[
        int | None, Option(min=1, help="Tries at each task, for pass@k and pass^k.")
    ] = None,
    seed: Annotated[
        int | None, Option(help="Default: 0. If given, a server is seeded too.")
    ] = None,
    style: Annotated[
        str | None, Option(help="think (the default), action, compact, brief, raw or tools.")
    ] = None,
    history: Annotated[
        str | None,
        Option(
            metavar="N|all", help="Earlier turns shown; 2 for most envs. all is one conversation."
        ),
    ] = None,
    system: Annotated[str | None, Option(help="A system prompt.")] = None,
    examples: Annotated[
        str | None, Option(metavar="JSON", help="A list of turns, each with user and assistant.")
    ] = None,
    template: Annotated[str | None, Option(help="A prompt with {task}, {observation}...")] = None,
    prompt: Annotated[str | None, Option(metavar=_FUNCTION, help="Writes the prompt.")] = None,
    parser: Annotated[str | None, Option(metavar=_FUNCTION, help="Reads a reply.")] = None,
    writer: Annotated[
        str | None, Option(metavar=_FUNCTION, help="Writes a reply, for --restrict-actions.")
    ] = None,
    temperature: Annotated[float | None, Option(min=0, help="Default: 0.")] = None,
    top_p: Annotated[float | None, Option(help="For a server.")] = None,
    stop: Annotated[list[str] | None, Option(help="A text that ends a served reply.")] = None,
    extra_body: Annotated[
        str | None, Option(metavar="JSON", help="More fields for each request; null removes one.")
    ] = None,
    template_arguments: Annotated[
        str | None, Option(metavar="JSON", help="For the chat template, such as enable_thinking.")
    ] = None,
    max_new_tokens: Annotated[int | None, Option(min=1, help="Default: 512.")] = None,
    restrict_actions: Annotated[bool | None, Option(help="Decode only admissible actions.")] = None,
    judge: Annotated[
        str | None, Option(help="Play with EditAct too: rules, a trained judge, or a model.")
    ] = None,
    judge_url: Annotated[str | None, Option(help="The server that has the judge's model.")] = None,
    judge_key: Annotated[
        str | None, Option(metavar="VARIABLE", help="The environment variable with its key.")
    ] = None,
    judge_prompts: Annotated[
        str | None, Option(metavar="FILE", help="For AEWM's published model: its prompts.")
    ] = None,
    judge_tokens: Annotated[
        int | None, Option(min=1, help="For its replies. Default: 512.")
    ] = None,
    judge_template_arguments: Annotated[
        str | None, Option(metavar="JSON", help="For its chat template.")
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
    timeout: Annotated[
        float, Option(help="Seconds to wait for a server, or an env of your own.")
    ] = 120,
    retries: Annotated[int, Option(min=0, help="Further tries after its passing faults.")] = 4,
) -> None:
    """Play the tasks of a split, and report success by kind of task."""
    from agentgym_roleagent import api
    from agentgym_roleagent.settings.base import read_assignments

    options: dict[str, Any] = {**context.params}
    with plain_errors():
        if resume and out is None:
            raise ValueError("--resume needs the evaluation's folder in --out.")
        if agent is not None and "=" in agent and not Path(agent).exists():
            raise ValueError("Name the agent first: expert, random, a run's folder, or a model.")
        options |= {
            "out": out or Path("runs", time.strftime("eval-%Y%m%d-%H%M%S")),
            "env": read_assignments(env or []),
            "stop": stop or None,
            "history": int(history) if history and history.lstrip("-").isdecimal() else history,
        }
        for name in ("examples", "extra_body", "template_arguments", "judge_template_arguments"):
            options[name] = _json(f"--{name.replace('_', '-')}", options[name])
        summary = api.evaluate(**options)
    if not all(each["tasks"] for each in summary["conditions"].values()):
        raise typer.Exit(1)


def _json(flag: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise ValueError(f"{flag} is not valid JSON: {error}.") from None
