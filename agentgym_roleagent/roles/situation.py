"""All that an agent has seen at one step, and how a prompt shows it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent.types import Episode


@dataclass(frozen=True, slots=True)
class Situation:
    """All that an agent has seen when it has to choose an action.

    Attributes:
        task: The task's description.
        turns: Each earlier observation, with the command executed after it.
        observation: The current observation.
        admissible_actions: The commands on offer; empty where none are listed.
    """

    task: str
    turns: tuple[tuple[str, str], ...]
    observation: str
    admissible_actions: tuple[str, ...] = ()


def admissible_actions(info: Mapping[str, Any]) -> tuple[str, ...]:
    listed = info.get("admissible_actions")
    return () if listed is None else tuple(listed)


def first_situation(observation: str, info: Mapping[str, Any]) -> Situation:
    """Where an env names no task, its first observation stands for one."""
    return Situation(str(info.get("task", observation)), (), observation, admissible_actions(info))


def next_situation(
    situation: Situation, command: str, observation: str, info: Mapping[str, Any]
) -> Situation:
    turns = (*situation.turns, (situation.observation, command))
    return Situation(situation.task, turns, observation, admissible_actions(info))


def results_of(episode: Episode) -> list[str]:
    """The observation that followed each step."""
    return [*(step.observation for step in episode.steps[1:]), episode.final_observation]


def situation_before(episode: Episode, step: int) -> Situation:
    """What the agent had seen before a recorded step, less the admissible actions."""
    turns = tuple((each.observation, each.response.command) for each in episode.steps[:step])
    return Situation(episode.task.description, turns, episode.steps[step].observation)


def describe(situation: Situation, history: int, *, compact: bool) -> str:
    """Show the last `history` turns. The compact form keeps only their commands."""
    if compact:
        first = max(len(situation.turns) - history, 0)
        commands = [command for _, command in situation.turns[first:]]
        return " | ".join([situation.task, *commands, situation.observation])
    lines = [f"Task: {situation.task}", f"Steps taken so far: {len(situation.turns)}"]
    lines += recent_turns(situation, history)
    return "\n".join([*lines, f"Current observation: {situation.observation}"])


def recent_turns(situation: Situation, history: int) -> list[str]:
    first, lines = max(len(situation.turns) - history, 0), []
    for number, (observation, command) in enumerate(situation.turns[first:], start=first + 1):
        lines += [f"Observation {number}: {observation}", f"Action {number}: {command or '(none)'}"]
    return lines
