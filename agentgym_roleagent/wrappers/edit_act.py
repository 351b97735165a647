"""`EditAct`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentgym_roleagent.chat.client import TooLongError
from agentgym_roleagent.conversation import PromptText, conversation_in
from agentgym_roleagent.editing import replies
from agentgym_roleagent.editing.editor import (
    FINISH,
    Editor,
    JudgeFunction,
    ReviseFunction,
)
from agentgym_roleagent.envs.profile import Profile
from agentgym_roleagent.llm.interfaces import ContextOverflowError
from agentgym_roleagent.llm.meter import count_tokens
from agentgym_roleagent.response import split_predictions
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.roles.actor import Guide
from agentgym_roleagent.roles.decision import DOMAINS
from agentgym_roleagent.roles.situation import Situation, first_situation, next_situation
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import ResetResult, Response, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import (
    Shared,
    TextWrapper,
    own_layers,
    raw_observation,
    refuse_outside_edits,
)
from agentgym_roleagent.wrappers.parse_reply import ParseReply, own_reader


class EditAct(TextWrapper):
    """Judges each action, and executes a revision in place of a noisy one (arXiv 2609.28416).

    Adds `info["intervention"]`. An agent that keeps its own history must put `.executed` there.

    Args:
        judge: Maps a `roles.Decision` to `critical`, `exploratory`, `noisy` or None, as
            `roles.Judge` does. The default is a set of rules.
        reviser: Maps a `Decision` to a `Response`, as `roles.Reviser` does. The default picks an
            admissible action by those rules.
        domain: `household`, `shopping`, `search`, `science`, `support`, `terminal`,
            `software` or `general`. The default is the env's `domain`, or `general`.
        mode: One of `editing.MODES`; docs/wrappers.md describes them.
        rate: The share of turns that the `random` mode revises.
        samples: The N of the `best` mode.
        agent: Maps an observation and its info to an action, for the modes that ask again.
        finish: The names of the actions that end a task, besides `<answer>`. Alone in a turn,
            they are not judged.

    Attributes:
        report: An `EditReport` of every turn so far.

    >>> import gymnasium
    >>> env = EditAct(gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test"))
    >>> _ = env.reset(seed=0)
    >>> intervention = env.step("dance")[4]["intervention"]
    >>> intervention.verdict, intervention.executed[:5]
    ('noisy', 'go to')
    """

    edits = True

    def __init__(
        self,
        env: TextEnv,
        judge: JudgeFunction | None = None,
        reviser: ReviseFunction | None = None,
        *,
        domain: str | None = None,
        mode: str = "edit",
        rate: float | None = None,
        samples: int = 3,
        agent: Callable[[str, dict[str, Any]], str] | None = None,
        finish: Sequence[str] = FINISH,
    ) -> None:
        refuse_outside_edits("A second EditAct", env)
        if Profile.of(env).writes_requests:
            raise ValueError("To judge an outside agent's turns, put `roleagent proxy` before it.")
        options: dict[str, Any] = {"mode": mode, "rate": rate, "samples": samples, "finish": finish}
        # A foreign env's `domain` may be anything.
        own = Profile.of(env).domain
        options["domain"] = domain or (own if own in DOMAINS else "general")
        self._editor = Editor(judge, reviser, has_agent=agent is not None, **options)
        functions = {"judge": judge, "reviser": reviser, "agent": agent}
        shared = {name: Shared(each) if each else None for name, each in functions.items()}
        super().__init__(env, **shared, **options)
        self.action_space = TextSpace()
        self.report = self._editor.report
        self._agent = agent
        self._parsed = any(isinstance(each, ParseReply) for each in own_layers(env))
        self._turn: _Turn | None = None
        self._seed: int | None = None
        self._episodes = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._seed, self._episodes = (self._seed, self._episodes + 1) if seed is None else (seed, 0)
        situation = first_situation(raw_observation(observation, info), info)
        reader, guide = own_reader(self.env), Guide.of(self.env).text
        self._turn = _Turn(
            situation, None, observation, info, self._agent, self._parsed, reader, guide
        )
        return observation, info

    def step(self, action: str) -> StepResult:
        turn = self._turn
        if turn is None or not isinstance(action, str):
            # Let the env say what is wrong, before a judge is paid to look at it.
            self.env.step(action)
            raise ValueError(f"EditAct needs a reset, and then text actions; got {action!r:.80}.")
        result = self._editor.review(turn, action, (self._seed, self._episodes))
        observation, reward, terminated, truncated, info = self._step_env(result.turn)
        [done] = turn.read(result.turn)
        info = {"response": done, **info, "intervention": result.intervention}
        seen = next_situation(
            turn.situation, done.command, raw_observation(observation, info), info
        )
        revision = result.revision or turn.previous_revision
        self._turn = replace(
            turn, situation=seen, previous_revision=revision, observation=observation, info=info
        )
        return observation, float(reward), terminated, truncated, info


@dataclass
class _Turn:
    situation: Situation
    previous_revision: str | None
    observation: str
    info: dict[str, Any]
    agent: Callable[[str, dict[str, Any]], str] | None
    parsed: bool
    """Whether a `ParseReply` inside reads what is sent."""
    reader: Callable[[str], Response] | None
    """How it does so, if with a user's parser."""
    guide: str
    tools: str = ""
    secrets: Sequence[str] = ()

    def read(self, turn: str) -> list[Response]:
        reply = Reply.of(turn).without_predictions()[0]
        if self.reader is not None:
            return [replace(self.reader(reply), predictions=())]
        text = str(reply) if reply.is_whole else ""
        if text in self.situation.admissible_actions or not (
            self.parsed or replies.is_marked_up(text)
        ):
            return [Response(command=text.strip(), format_ok=bool(text.strip()))]
        return [replies.read_reply(text)]

    def executable(self, command: str) -> str | None:
        admissible = self.situation.admissible_actions
        return command if not admissible or command in admissible else None

    def write(self, proposed: str, reasoning: str, command: str | None) -> str:
        [was] = self.read(proposed)
        command = was.command if command is None else command
        if self.reader is not None:
            text = replies.in_form_of(proposed, reasoning, command)
            return Reply.written(text, Response(reasoning, command))
        bare = split_predictions(proposed)[0].strip() == was.command
        if bare and self.read(command)[0].command == command:
            # The same action keeps the predictions that were made for it.
            return proposed if command == was.command else command
        return replies.in_form_of(proposed, reasoning, command)

    def ask_agent(self, hint: str) -> str:
        assert self.agent is not None
        prompt = self.observation
        if hint:
            prompt = PromptText(conversation_in(prompt, self.info).followed_by(hint))
        try:
            reply = self.agent(prompt, self.info)
        except (ContextOverflowError, TooLongError):
            # The prompt alone did fit.
            reply = self.agent(self.observation, self.info)
        return count_tokens(reply)

    def as_text(self, turn: str) -> str:
        return str(turn)
