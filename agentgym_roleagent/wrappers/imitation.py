"""How much each step of a clumsy win is worth imitating, by what the agent saw and no more."""

from collections.abc import Iterator, Sequence

from agentgym_roleagent.roles.situation import results_of
from agentgym_roleagent.types import Episode

_WANDERING, _HEAVIEST = 0.2, 4.0


def imitation_weights(episode: Episode, offered: Sequence[tuple[str, ...]]) -> tuple[float, ...]:
    """`offered` has the admissible actions before each step, and after the last.

    A step that shows nothing new weighs 0. A move is a command that was on offer from the start.
    Of several moves in a row, the one that made the next deed possible takes most of their weight.
    A deed weighs 1, so moves and deeds keep their balance: with heavier deeds, a policy learns to
    take whatever it sees.
    """
    commands = [step.response.command for step in episode.steps]
    is_new = [*_shows_something_new(episode, offered)]
    is_a_deed = [new and each not in offered[0] for new, each in zip(is_new, commands, strict=True)]
    weights, detours = [], 0
    for at, step in enumerate(episode.steps):
        enables = (
            at + 1 < len(commands) and is_a_deed[at + 1] and commands[at + 1] not in offered[at]
        )
        if is_a_deed[at]:
            weight, detours = 1.0, 0
        elif step.valid and (enables or at + 1 == len(commands)) and commands[at] in offered[0]:
            weight, detours = min(1 + (1 - _WANDERING) * detours, _HEAVIEST), 0
        else:
            weight, detours = _WANDERING * is_new[at], detours + is_new[at]
        weights.append(weight)
    return (*weights[:-1], weights[-1] or float(episode.success and episode.steps[-1].valid))


def _shows_something_new(episode: Episode, offered: Sequence[tuple[str, ...]]) -> Iterator[bool]:
    seen = {offered[0]: [episode.steps[0].observation]}
    for step, text, offer in zip(episode.steps, results_of(episode), offered[1:], strict=True):
        earlier = seen.setdefault(offer, [])
        yield step.valid and not any(text in each for each in earlier)
        earlier.append(text)
