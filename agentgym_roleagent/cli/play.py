"""`roleagent play`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.display import for_terminal
from agentgym_roleagent.envs.factory import make_env
from agentgym_roleagent.llm.batcher import wait_for
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.roles.actor import Guide
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.rollout.loop import Player, play_episode
from agentgym_roleagent.types import TextEnv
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
    from agentgym_roleagent.settings.base import read_assignments

    start = {"seed": seed, "options": {"task_id": task} if task else None}
    with plain_errors(), RecordEpisodes(make_env(read_assignments(env or [])), record) as game:
        try:
            played = wait_for(play_episode(game, _Person(), start))
        except EOFError:
            return _show("\nLeft unfinished.")
        if (episode := played.episode) is None:
            raise OSError(played.error)
        _show(episode.final_observation)
        _show(f"You {'won' if episode.success else 'lost'} in {len(episode.steps)} steps.")


class _Person(Player):
    reads_prompts = False

    def begin(self, env: TextEnv, seed: int) -> None:
        self._guide, self._introduced = Guide.of(env).text, False

    async def act(self, prompt: Conversation, info: Mapping[str, Any]) -> Reply:
        if not self._introduced:
            self._introduce(prompt.text, info)
        _show(prompt.text)
        numbered = {str(n): each for n, each in enumerate(admissible_actions(info), start=1)}
        while (command := input("> ").strip()) in ("", "?"):
            if command:
                listing = "\n".join(f"{n:>3}  {each}" for n, each in numbered.items())
                _show(listing or "This env takes free text.")
        return Reply(command if command in numbered.values() else numbered.get(command, command))

    def _introduce(self, observation: str, info: Mapping[str, Any]) -> None:
        self._introduced = True
        _show(f"Task {info.get('task_id', '')}")
        _show("Type a command. ? lists those that work, by number. Ctrl-D quits.\n")
        if self._guide:
            _show(f"{self._guide}\n")
        if info.get("task", observation) not in observation:
            _show(info["task"])


def _show(text: str) -> None:
    typer.echo(for_terminal(text))
