"""What the judge and the reviser of EditAct are shown, and what they know of each domain."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent.chat.messages import user_turn
from agentgym_roleagent.llm.interfaces import ChatModel
from agentgym_roleagent.llm.meter import count_tokens
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.roles import quoting
from agentgym_roleagent.roles.situation import Situation, describe
from agentgym_roleagent.types import Response


@dataclass(frozen=True, slots=True)
class Decision:
    """A turn that has been proposed and not yet executed, as a judge or a reviser is shown it.

    Attributes:
        situation: All that the agent had seen.
        proposal: Its reasoning, and the command that it wants to execute.
        domain: The kind of work, such as `household`, which chooses the prompt and the rules.
        tools: For an agent that calls tools: their definitions, one a line.
        guide: The env's account of how actions are written.
    """

    situation: Situation
    proposal: Response
    domain: str = "general"
    tools: str = ""
    guide: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatDecision(Decision):
    """A decision in a conversation, with the chat messages that it was read from."""

    history: tuple[Mapping[str, Any], ...]
    turn: Mapping[str, Any]
    selected: int
    """Which of the turn's actions is to be judged."""


@dataclass(frozen=True, slots=True)
class Domain:
    agent: str
    critical: str
    exploratory: str
    noisy: str


DOMAINS = {
    "general": Domain(
        "works on a task in a text environment",
        "doing the next thing that the task requires",
        "finding out something that the task depends on",
        "asking again for what is already known",
    ),
    "household": Domain(
        "does a chore in a house, by text commands",
        "taking, cleaning, heating, cooling or placing the right object, or going to do so",
        "looking in a place not yet seen, while something needed is still missing",
        "searching a place again, handling the wrong object, or a command that cannot work here",
    ),
    "shopping": Domain(
        "buys a product that meets a request, in a web shop",
        "opening a product that fits, choosing a requested option, or buying once all are chosen",
        "a new search, or checking a product's details against the request",
        "the same search again, a product that breaks a requirement or the price, or buying early",
    ),
    "search": Domain(
        "answers a question by searching and reading",
        "going after the very fact that the answer still lacks, or verifying it",
        "trying a plausible lead, source or wording",
        "rewording a query that has already failed, or following a lead that is ruled out",
    ),
    "science": Domain(
        "carries out a science experiment, by text commands",
        "fetching, setting up, measuring or focusing on what the task names, in its order",
        "looking in a room or container not yet seen, or waiting for a change that is under way",
        "focusing on anything else, or going back to a place with nothing that is needed",
    ),
    "support": Domain(
        "serves a customer under a policy, by tool calls and messages",
        "making a change that is asked for and allowed, or getting a confirmation that it needs",
        "looking up a record, running a check, or asking for a missing detail",
        "asking again for what is known, or a change that the policy or the customer did not allow",
    ),
    "terminal": Domain(
        "works on a task in a terminal",
        "making a required file or change, or running the check that shows it works",
        "inspecting files, tools or errors that bear on the task",
        "rerunning a failed command unchanged, or touching what the task said to leave alone",
    ),
    "software": Domain(
        "changes a code base to meet a specification",
        "an edit that implements or fixes required behaviour, or the test run that confirms it",
        "reading the code, or reproducing a fault, to learn what must change",
        "rereading unchanged files, unrelated refactoring, or weakening tests to make them pass",
    ),
}


def describe_decision(decision: Decision, max_characters: int) -> str:
    situation = decision.situation
    # The task and the history get two parts each; the observation, reasoning and action get one.
    part = max_characters // 7
    seen = [*(observation for observation, _ in situation.turns), situation.observation]
    sections = [f"Task: {quoting.block(situation.task, 2 * part)}"]
    if situation.turns:
        results = [*seen[1:-1], "(the current observation)"]
        steps = [(turn[1], result) for turn, result in zip(situation.turns, results, strict=True)]
        sections.append(f"History:\n{quoting.trace(seen[0], steps, 2 * part)}")
    if situation.observation:
        sections.append(f"Current observation: {quoting.block(situation.observation, part)}")
    return "\n\n".join([*sections, describe_proposal(decision, max_characters)])


def describe_proposal(decision: Decision, max_characters: int) -> str:
    proposal, part = decision.proposal, max_characters // 7
    return (
        f"Proposed reasoning: {quoting.block(proposal.reasoning, part) or '(none)'}\n"
        f"Proposed action: {quoting.block(proposal.command, part) or '(none)'}"
    )


def compact_decision(decision: Decision) -> str:
    """The task, every earlier command and the observation, for a model fine-tuned on this form."""
    situation = decision.situation
    return quoting.defang(describe(situation, len(situation.turns), compact=True))


class ModelRole:
    def __init__(
        self, chat_model: ChatModel, *, compact: bool = False, max_characters: int = 24_000
    ) -> None:
        if not hasattr(chat_model, "chat"):
            raise TypeError(f"chat_model must have a chat method; got {chat_model!r:.80}.")
        self._chat_model = chat_model
        self._compact = compact
        self._max_characters = max_characters

    def _ask(self, prompt: str) -> Reply:
        [reply] = self._chat_model.chat([user_turn(prompt)])
        return count_tokens(reply)
