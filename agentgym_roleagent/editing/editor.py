"""The rules of EditAct, behind both the wrapper and the middleware."""

import dataclasses
import re
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, runtime_checkable

from agentgym_roleagent._keys import hide
from agentgym_roleagent._support import check_choice, derive_seed
from agentgym_roleagent.editing import rules
from agentgym_roleagent.editing.report import EditReport, worth
from agentgym_roleagent.llm.meter import metering
from agentgym_roleagent.roles.decision import DOMAINS, Decision
from agentgym_roleagent.roles.situation import Situation
from agentgym_roleagent.types import VERDICTS, Intervention, Response

MODES = ("edit", "observe", "random", "resample", "hint", "reasoning", "action", "best")
_NEED_THE_AGENT = ("resample", "hint", "best")
FINISH = ("finish", "answer", "final_answer", "submit", "submit_answer")

JudgeFunction: TypeAlias = Callable[[Decision], str | None]
ReviseFunction: TypeAlias = Callable[[Decision], Response | None]
Turn = TypeVar("Turn")

_REVISION_TRIES = 3
_QUOTABLE = 12
_LOCK = threading.Lock()
# mini-swe-agent has no tool for finishing, and ends a task by this command.
_SUBMITTING = r'(?:\w+\(\{"command": ")?echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT(?:"\}\))?'

_ARGUMENTS = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\([^()`]*+\)|[^()"`;$])*+"""
_BRACKETED = r"(?:\[[^\[\]]*+\]|[^\[\]])*+"


class Entrance(Protocol[Turn]):
    """One turn of one agent, in whatever form that agent writes turns."""

    situation: Situation
    tools: str
    guide: str
    previous_revision: str | None
    secrets: Sequence[str]
    """Further keys to hide from the judge."""

    def read(self, turn: Turn) -> list[Response]:
        """Each action of a turn, with the turn's reasoning. A plain answer has none."""

    def executable(self, command: str) -> str | None:
        """The command in its usual spelling, or None if it cannot be executed."""

    def write(self, proposed: Turn, reasoning: str, command: str | None) -> Turn:
        """A turn in the form of `proposed`. With no command, it keeps the proposed actions."""

    def ask_agent(self, hint: str) -> Turn: ...

    def as_text(self, turn: Turn) -> str: ...


@runtime_checkable
class HasMessages(Protocol):
    """An entrance that can show a judge the conversation itself."""

    def with_messages(self, decision: Decision, turn: Any, selected: int) -> Decision: ...


@dataclass(frozen=True, slots=True)
class Result(Generic[Turn]):
    turn: Turn
    intervention: Intervention
    revision: str | None
    """The reviser's command, if it was used."""


class Editor:
    def __init__(
        self,
        judge: JudgeFunction | None,
        reviser: ReviseFunction | None,
        *,
        domain: str,
        mode: str,
        rate: float | None,
        samples: int,
        finish: Sequence[str],
        has_agent: bool,
    ) -> None:
        check_choice("mode", mode, MODES)
        check_choice("domain", domain, DOMAINS)
        for name, role in (("judge", judge), ("reviser", reviser)):
            if role is not None and not callable(role):
                raise TypeError(f"{name} must be callable, as roles.{name.title()}(chat_model) is.")
        has_valid_rate = rate is not None and 0 <= rate <= 1
        rate_suits_mode = has_valid_rate if mode == "random" else rate is None
        if not rate_suits_mode:
            raise ValueError(
                f"The random mode, and no other, needs a rate in [0, 1]; got {rate!r}."
            )
        if samples < 1:
            raise ValueError(f"samples must be at least 1; got {samples!r}.")
        if mode in _NEED_THE_AGENT and not has_agent:
            raise ValueError(f"The {mode} mode asks the agent again; pass agent=.")
        self._judge, self._reviser = judge or rules.judge, reviser or rules.revise
        self._domain, self._mode, self._rate, self._samples = domain, mode, rate, samples
        self._finish = _finishing_pattern(finish, domain)
        self.report = EditReport()

    def review(self, entrance: Entrance[Turn], proposed: Turn, seed: object) -> Result[Turn]:
        started = time.perf_counter()
        with metering() as tokens:
            verdict, outcome, turn, revision = self._decide(entrance, proposed, seed)
        before, after = entrance.as_text(proposed), entrance.as_text(turn)
        if outcome == "edited" and before == after:
            outcome, turn, revision = "kept", proposed, None
        intervention = Intervention(verdict, before, after, outcome, sum(tokens))
        with _LOCK:
            self.report.add(intervention, time.perf_counter() - started)
        return Result(turn, intervention, revision)

    def _decide(
        self, entrance: Entrance[Turn], proposed: Turn, seed: object
    ) -> tuple[str | None, str, Turn, str | None]:
        actions = entrance.read(proposed)
        if self._finishes(actions):
            return None, "not_judged", proposed, None
        verdict = None
        if self._rate is not None:
            draw = derive_seed(seed, entrance.situation, actions) / 2**63
            if draw >= self._rate:
                return None, "kept", proposed, None
        else:
            verdict = self._verdict(entrance, proposed, actions)
            if verdict is None:
                return None, "judge_failed", proposed, None
            if self._mode == "best":
                return verdict, "edited", self._best(entrance, proposed, verdict), None
            if verdict != "noisy" or self._mode == "observe":
                return verdict, "kept", proposed, None
        if self._mode == "resample":
            return verdict, "edited", entrance.ask_agent(""), None

        revision = self._revision(entrance, proposed, actions)
        if revision is None:
            return verdict, "revision_failed", proposed, None
        if self._mode == "hint":
            hint = f"Hint: {revision.reasoning} Consider this action: {revision.command}"
            return verdict, "edited", entrance.ask_agent(hint), None
        if self._mode == "reasoning":
            return verdict, "edited", entrance.write(proposed, revision.reasoning, None), None
        if revision.command == entrance.previous_revision:
            return verdict, "revision_repeated", proposed, None
        reasoning = actions[0].reasoning if self._mode == "action" else revision.reasoning
        turn = entrance.write(proposed, reasoning, revision.command)
        return verdict, "edited", turn, revision.command

    def _finishes(self, actions: list[Response]) -> bool:
        return all(self._finish.fullmatch(action.command) for action in actions)

    def _decision(
        self, entrance: Entrance[Turn], turn: Turn, action: Response, selected: int = 0
    ) -> Decision:
        plain = Decision(entrance.situation, action, self._domain, entrance.tools, entrance.guide)
        if isinstance(entrance, HasMessages):
            plain = entrance.with_messages(plain, turn, selected)
        by_rules = (self._judge, self._reviser) == (rules.judge, rules.revise)
        # A model may be on another server than the agent's.
        return plain if by_rules else _without_keys(plain, entrance.secrets)

    def _verdict(self, entrance: Entrance[Turn], turn: Turn, actions: list[Response]) -> str | None:
        """One noisy call makes the turn noisy. Otherwise it is as good as its best call."""
        verdicts = [
            self._judge_one(self._decision(entrance, turn, action, number))
            for number, action in enumerate(actions)
            if not self._finishes([action])
        ]
        if "noisy" in verdicts:
            return "noisy"
        if None in verdicts:
            return None
        return max(verdicts, key=worth)

    def _judge_one(self, decision: Decision) -> str | None:
        try:
            verdict = self._judge(decision)
        except Exception as error:
            _warn(f"The judge failed ({type(error).__name__}: {error})")
            return None
        if verdict not in VERDICTS:
            _warn("The judge gave no verdict")
            return None
        return verdict

    def _best(self, entrance: Entrance[Turn], best: Turn, verdict: str | None) -> Turn:
        """Step-level Best@N. The earliest of equals wins, so nothing can beat a critical turn."""
        for _ in range(self._samples - 1):
            if verdict == "critical":
                break
            other = entrance.ask_agent("")
            actions = entrance.read(other)
            its = None if self._finishes(actions) else self._verdict(entrance, other, actions)
            if worth(its) > worth(verdict):
                best, verdict = other, its
        return best

    def _revision(
        self, entrance: Entrance[Turn], turn: Turn, actions: list[Response]
    ) -> Response | None:
        whole = dataclasses.replace(actions[0], command="\n".join(each.command for each in actions))
        revision = None
        for _ in range(_REVISION_TRIES):
            try:
                revision = self._reviser(self._decision(entrance, turn, whole))
            except Exception as error:
                _warn(f"The reviser failed ({type(error).__name__}: {error})")
                return None
            if revision is not None:
                break
        if not isinstance(revision, Response | None):
            raise TypeError(f"The reviser must return a Response or None; got {revision!r:.80}.")
        usable = None
        if revision is not None and revision.format_ok:
            usable = self._usable(entrance, whole, revision)
        if usable is None:
            _warn("The reviser gave no action that may be executed")
        return usable

    def _usable(
        self, entrance: Entrance[Any], proposal: Response, revision: Response
    ) -> Response | None:
        if self._domain == "search" and self._finishes([revision]):
            return None
        command = revision.command
        if proposal.command.startswith("<search>") and not command.startswith("<"):
            command = f"<search>{command}</search>"
        # A reviser that quotes the rejected reasoning would carry it into the history.
        quotes = len(proposal.reasoning) >= _QUOTABLE and proposal.reasoning in revision.reasoning
        executable = entrance.executable(command)
        if self._domain == "shopping" and not executable:
            executable = rules.in_a_shop(command, entrance.situation)
        if not executable:
            return None
        return Response("" if quotes else revision.reasoning, executable)


def _finishing_pattern(finish: Sequence[str], domain: str) -> re.Pattern[str]:
    """Matches a command that ends the task: an `<answer>`, or an action that `finish` names."""
    names = [finish] if isinstance(finish, str) else list(finish)
    if domain == "support":
        names.append("done")
    # Anything after the closing bracket or tag would be a further command, which is judged.
    forms = [r"<answer>(?:(?!</answer>).)*(?:</answer>)?", _SUBMITTING]
    if any_name := "|".join(re.escape(name) for name in names):
        forms.append(rf"(?:{any_name})\s*(?:\({_ARGUMENTS}\)|\[{_BRACKETED}\])?")
    return re.compile("|".join(forms), re.IGNORECASE | re.DOTALL)


def _without_keys(value: Any, secrets: Sequence[str]) -> Any:
    if isinstance(value, str):
        return hide(value, secrets)
    if isinstance(value, Mapping):
        return {key: _without_keys(each, secrets) for key, each in value.items()}
    if isinstance(value, list | tuple):
        parts = [_without_keys(each, secrets) for each in value]
        return parts if isinstance(value, list) else tuple(parts)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return type(value)(**{name: _without_keys(getattr(value, name), secrets) for name in names})
    return value


def _warn(problem: str) -> None:
    warnings.warn(f"{problem}, so the agent's proposal stands.", stacklevel=1)
