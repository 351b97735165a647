"""`roleagent play`."""

from pathlib import Path
from typing import Annotated

import typer

from agentgym_roleagent._settings import read_assignments
from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.envs.making import make_env
from agentgym_roleagent.report.table import printable
from agentgym_roleagent.roles.actor import Guide
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.wrappers import RecordEpisodes


def play(
    env: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="The env's arguments, such as size=tiny."),
    ] = None,
    task: Annotated[str | None, typer.Option(help="A task's id. Default: one at random.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Seeds that choice.")] = None,
    record: Annotated[Path | None, typer.Option(help="Append the episode to this file.")] = None,
) -> None:
    """Play a task yourself."""
    with plain_errors(), RecordEpisodes(make_env(read_assignments(env or [])), record) as game:
        observation, info = game.reset(seed=seed, options={"task_id": task} if task else None)
        _show(f"Task {info.get('task_id', '')}")
        _show("Type a command. ? lists those that work, by number. Ctrl-D quits.\n")
        if guide := Guide.of(game).text:
            _show(f"{guide}\n")
        if info.get("task", observation) not in observation:
            _show(info["task"])
        _show(observation)
        while "recorded_episode" not in info:
            numbered = {str(n): each for n, each in enumerate(admissible_actions(info), start=1)}
            try:
                command = input("> ").strip()
            except EOFError:
                return _show("\nLeft unfinished.")
            if command == "?":
                listing = "\n".join(f"{n:>3}  {each}" for n, each in numbered.items())
                _show(listing or "This env takes free text.")
            elif command:
                chosen = command if command in numbered.values() else numbered.get(command, command)
                observation, _, _, _, info = game.step(chosen)
                _show(observation)
        episode = info["recorded_episode"]
        _show(f"You {'won' if episode.success else 'lost'} in {len(episode.steps)} steps.")


def _show(text: str) -> None:
    typer.echo("\n".join(printable(line.expandtabs()) for line in text.split("\n")))
