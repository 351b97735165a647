"""Reads a turn that is written as text, and writes another in the same form."""

import re

from agentgym_roleagent.response import parse_response
from agentgym_roleagent.response.actions import find_code, has_action_label, names_an_action
from agentgym_roleagent.response.reasoning import split_reasoning
from agentgym_roleagent.roles import quoting
from agentgym_roleagent.types import Response, Step

_ACTION_TAG = re.compile(r"<action>", re.IGNORECASE)


def is_marked_up(text: str) -> bool:
    """Whether the text is more than a command."""
    return names_an_action(text) or split_reasoning(text).has_closed


def in_form_of(proposed: str, reasoning: str, command: str) -> str:
    """A whole reply. Tags are the fall-back, where the proposal's form would be misread."""
    reasoning = quoting.defang(reasoning).replace("<predict>", "")
    thought = f"<think>{reasoning}</think>" if reasoning else ""
    tagged = f"{thought}<action>{command}</action>"
    if _ACTION_TAG.search(proposed) or not is_marked_up(proposed):
        return tagged
    reply = thought + command
    if has_action_label(proposed):
        reply = f"Action: {command}"
        if reasoning:
            reply = f"Thought: {reasoning}\n{reply}"
    return reply if parse_response(reply).command == command else tagged


def read_reply(text: str) -> Response:
    """Predictions are no part of what is judged."""
    response = parse_response(text)
    return Response(response.reasoning, response.command, (), response.format_ok)


def proposal_of(step: Step) -> Response:
    """What the agent itself wanted to do at a recorded step."""
    if step.edited and step.intervention:
        proposal = read_reply(step.intervention.proposed)
        # Only the proxy records an agent whose actions are blocks of code.
        if not proposal.format_ok and (code := find_code(proposal.reasoning)):
            return Response(proposal.reasoning[: code[0].start()].strip(), code[0][2].rstrip())
        return proposal
    return Response(step.response.reasoning, step.response.command, (), step.response.format_ok)
