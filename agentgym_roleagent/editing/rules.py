"""The judge and the reviser that need no model. They go by repetition and by the task's words."""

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
    return _Rules(decision.situation, decision.domain).verdict(decision.proposal.command)


def revise(decision: Decision) -> Response:
    """The admissible action that `judge` likes best, and then that has most of the task's words."""
    rules, ranked = _Rules(decision.situation, decision.domain), []
    for command in decision.situation.admissible_actions:
        verdict = rules.verdict(command)
        if verdict != "noisy" and command != decision.proposal.command:
            shared = len(rules.asked & _words(command))
            ranked.append((verdict == "critical", command.startswith("open"), shared, command))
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


class _Rules:
    """It reads the history once, since the reviser asks about every admissible action."""

    def __init__(self, situation: Situation, domain: str) -> None:
        self._situation, self._domain = situation, domain
        self.asked = _words(situation.task)
        self._done = [command for _, command in situation.turns]
        self._done_here = {cmd for seen, cmd in situation.turns if seen == situation.observation}
        self._holding = _thing_in_hand(self._done)

    def verdict(self, command: str) -> str:
        admissible = self._situation.admissible_actions
        if self._domain == "shopping" and (usual := in_a_shop(command, self._situation)):
            # Paging and going back are the same click on another page, and a search works on any.
            searches = usual.startswith("search[")
            if usual in map(str.lower, self._done if searches else self._done_here):
                return "noisy"
            return "exploratory" if searches else "critical"
        if admissible and command not in admissible:
            return "noisy"
        if not command or self._repeats(command):
            return "noisy"
        if self._domain == "household" and (verdict := self._in_a_house(command)):
            return verdict
        return "exploratory" if _LOOKING.match(command.lower()) else "critical"

    def _repeats(self, command: str) -> bool:
        """Whether it was done from this very observation, or is a look with no change since."""
        if command in self._done_here:
            return True
        for earlier in reversed(self._done):
            if earlier == command:
                return not command.startswith(("go ", "open "))
            if earlier.startswith("go ") or not _LOOKING.match(earlier.lower()):
                return False
        return False

    def _in_a_house(self, command: str) -> str | None:
        named, holding = self._is_named, self._holding
        if command.startswith(("go to ", "open ")):
            if holding and named(holding) and named(command.split()[-2]):
                return "critical"
            return "noisy" if not holding and command in self._done else "exploratory"
        if taking := TAKE.fullmatch(command):
            delivered = "two" in self.asked and named(command.split()[-2])
            return "critical" if named(taking[1]) and not delivered else "noisy"
        if placing := PLACE.fullmatch(command):
            return "noisy" if named(placing[1]) and not named(placing[2]) else "critical"
        return "noisy" if command.startswith(_IDLE) else None

    def _is_named(self, text: str) -> bool:
        return not self.asked.isdisjoint(_words(text))


@functools.lru_cache(maxsize=1024)
def _words(text: str) -> frozenset[str]:
    return frozenset(words(text))


def _thing_in_hand(commands: list[str]) -> str | None:
    """What the commands took last, unless they have put something down since."""
    for command in reversed(commands):
        if taking := TAKE.fullmatch(command):
            return taking[1]
        if PLACE.fullmatch(command):
            return None
    return None
