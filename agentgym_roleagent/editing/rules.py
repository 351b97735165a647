"""The judge and the reviser that need no model. They go by repetition and by the task's words."""

import dataclasses
import functools
import re

from agentgym_roleagent.curriculum.retrieval import words
from agentgym_roleagent.curriculum.rules import PLACE, TAKE
from agentgym_roleagent.roles.decision import Decision
from agentgym_roleagent.roles.situation import Situation
from agentgym_roleagent.types import Response

_LOOKING = re.compile(
    r"<?(?:go|open|close|look|examine|inventory|help|search|read|view|list|find|fetch|get|web)"
    r"(?![a-z])|(?:\w+\(\{\"\w+\": \")?(?:ls|cat|head|tail|grep|find|pwd|wc)\b[^>]*\Z"
)
_SHOP_SEARCH = re.compile(r"search\[[^\[\n]+\]", re.IGNORECASE)
_IDLE = ("look", "inventory", "help", "examine", "close")


def judge(decision: Decision) -> str:
    situation, command = decision.situation, decision.proposal.command
    admissible = situation.admissible_actions
    if decision.domain == "shopping" and (usual := in_a_shop(command, situation)):
        # Paging and going back are the same click on another page, and a search works on any.
        done = [(seen, earlier.lower()) for seen, earlier in situation.turns]
        searched = usual.startswith("search[") and any(usual == earlier for _, earlier in done)
        if searched or (situation.observation, usual) in done:
            return "noisy"
        return "exploratory" if usual.startswith("search[") else "critical"
    if admissible and command not in admissible:
        return "noisy"
    if not command or _repeats(situation, command):
        return "noisy"
    if decision.domain == "household" and (verdict := _in_a_house(situation, command)):
        return verdict
    return "exploratory" if _LOOKING.match(command.lower()) else "critical"


def revise(decision: Decision) -> Response:
    """The admissible action that `judge` likes best, and then that has most of the task's words."""
    asked, ranked = _words(decision.situation.task), []
    for command in decision.situation.admissible_actions:
        verdict = judge(dataclasses.replace(decision, proposal=Response(command=command)))
        if verdict != "noisy" and command != decision.proposal.command:
            opens = command.startswith("open")
            ranked.append((verdict == "critical", opens, len(asked & _words(command)), command))
    if not ranked:
        return Response(format_ok=False)
    critical, *_, command = max(ranked)
    return Response(
        "This brings the task closer." if critical else "I have not tried this.", command
    )


def in_a_shop(command: str, situation: Situation) -> str | None:
    """The command in lower case, if it works: any search does, and a listed click in any case."""
    if _SHOP_SEARCH.fullmatch(command) or command.lower() in situation.admissible_actions:
        return command.lower()
    return None


@functools.lru_cache(maxsize=1024)
def _words(text: str) -> frozenset[str]:
    return frozenset(words(text))


def _repeats(situation: Situation, command: str) -> bool:
    """Whether it was done from this very observation, or is a look with nothing changed since."""
    if (situation.observation, command) in situation.turns:
        return True
    for _, earlier in reversed(situation.turns):
        if earlier == command:
            return not command.startswith(("go ", "open "))
        if earlier.startswith("go ") or not _LOOKING.match(earlier.lower()):
            return False
    return False


def _in_a_house(situation: Situation, command: str) -> str | None:
    asked, done = _words(situation.task), [earlier for _, earlier in situation.turns]

    def named(text: str) -> bool:
        return bool(asked & _words(text))

    if taking := TAKE.fullmatch(command):
        return "critical" if named(taking[1]) else "noisy"
    if placing := PLACE.fullmatch(command):
        return "noisy" if named(placing[1]) and not named(placing[2]) else "critical"
    if command.startswith(_IDLE):
        return "noisy"
    holding = _thing_in_hand(done)
    if command.startswith(("go to ", "open ")):
        if holding and named(holding) and named(command.split()[-2]):
            return "critical"
        return "noisy" if command in done and not holding else "exploratory"
    return None


def _thing_in_hand(commands: list[str]) -> str | None:
    """What the commands took last, unless they have put something down since."""
    for command in reversed(commands):
        if taking := TAKE.fullmatch(command):
            return taking[1]
        if PLACE.fullmatch(command):
            return None
    return None
