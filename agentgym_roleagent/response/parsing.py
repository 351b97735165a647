"""A whole reply: its reasoning, its command and its predictions."""

import re

from agentgym_roleagent.response import actions
from agentgym_roleagent.response.actions import Action
from agentgym_roleagent.response.observations import before_observation
from agentgym_roleagent.response.predictions import split_predictions
from agentgym_roleagent.response.reasoning import split_reasoning, without_closing
from agentgym_roleagent.types import Response

_SECOND_THOUGHT = re.compile(
    r"[ \t]*+[,;?a-z]|[\s.]*+(?:Wait|But|Hmm+|No|Or|Actually|Alternatively|However|Maybe)\b"
)
_ENDS_ITS_LINE = re.compile(r"[ \t.*`]*+(?:[\r\n]|<predict>|\Z)")


def parse_response(reply: str, *, cut_off: bool = False) -> Response:
    """Take an agent's reply apart into its reasoning, its command and its predictions.

    The command may be in `<action>` tags of any case, a tool call, on a ReAct `Action:` line, or
    bare. The first outside the reasoning counts. With none, the command is "" and `format_ok` is
    false.

    Args:
        reply: All that the agent wrote.
        cut_off: Whether the reply hit its token limit. A command at its very end is then dropped:
            "go to shelf 1" may be all that is left of "go to shelf 12". So is one in the middle of
            a thought, since the model's template may have opened reasoning that never closed.

    >>> parse_response("<think>Desks hold pens.</think><ACTION>go to desk 1</ACTION>").command
    'go to desk 1'
    >>> parse_response("Thought: it may be shut.\\nAction: open drawer 2").command
    'open drawer 2'
    >>> parse_response('So. <tool_call>{"name": "ls", "arguments": {}}</tool_call>').command
    'ls({})'
    >>> parse_response("<think>Next I should</think><action>go to de").format_ok
    False
    """
    return _parse(reply, cut_off, None)


def read_verbatim(reply: str) -> Response:
    """For envs that take free text: all but the reasoning is the command, unless one is marked."""
    parts = split_reasoning(reply, finished=True)
    if actions.explicit_actions(parts.answer):
        return parse_response(reply)
    command = parts.answer.strip()
    return Response(parts.reasoning or parts.unfinished, command, format_ok=bool(command))


def has_whole_action(cut_reply: str, began_in_reasoning: bool | None) -> bool:
    """Whether a reply that was cut off had got to the end of its action.

    `began_in_reasoning` says whether prose at its start is reasoning, though no marker opens it.
    With None, that is guessed.
    """
    return _parse(cut_reply, True, began_in_reasoning).format_ok


def answer_in_reasoning(text: str) -> str:
    """The reply of a model that ended its turn in what its template or server took for reasoning.

    Mostly it never reasoned, and `text` is its answer. But of several actions it meant the last,
    and it did not mean one from which its sentence went on.
    """
    if split_reasoning(text).has_closed or not (found := actions.explicit_actions(text)):
        return text
    end = len(before_observation(text, found[0].end))
    last = [action for action in found if action.end <= end][-1]
    if not _ENDS_ITS_LINE.match(text, last.end) and text[last.end - 1] != "\n":
        return f"<think>{without_closing(text)}</think>"
    if found[0].end > last.start or not text[found[0].end : last.start].strip():
        return text
    return f"<think>{without_closing(text[: last.start])}</think>{text[last.start :]}"


def _parse(reply: str, cut_off: bool, began_in_reasoning: bool | None) -> Response:
    text, predictions = split_predictions(reply)
    parts = split_reasoning(text, finished=not cut_off)
    answer, unfinished = parts.answer, parts.unfinished
    action = actions.find_action(answer) or _bare(answer, after_reasoning=answer != text)
    prose, command = (answer[: action.start], action.command) if action else (answer, "")
    if cut_off and action:
        may_be_short = not action.is_delimited and _is_last(action, answer, reply)
        may_be_a_thought = not parts.has_closed and _is_thought(action, answer, began_in_reasoning)
        if may_be_short or may_be_a_thought:
            command = ""
    elif not cut_off and not command:
        # Small models often forget to close their reasoning before they act.
        for first in actions.tagged_actions(unfinished)[:1]:
            if not unfinished[first.end :].strip():
                unfinished, command = unfinished[: first.start], first.command
    reasoning = (parts.reasoning or unfinished or prose).strip()
    return Response(reasoning, command, predictions, format_ok=bool(command))


def _bare(answer: str, after_reasoning: bool) -> Action | None:
    line = before_observation(answer, 1).strip()
    # After reasoning, a capital more likely begins a sentence than a command.
    if actions.is_bare_command(line) and not (after_reasoning and line[:1].isupper()):
        return Action(0, answer.find(line) + len(line), line, is_delimited=False)
    return None


def _is_last(action: Action, answer: str, reply: str) -> bool:
    """Whether nothing follows the action: no new line, and no prediction."""
    written = answer[action.start : action.end].strip()
    return not answer[action.end :].strip(" ") and reply.rstrip(" ").endswith(written)


def _is_thought(action: Action, answer: str, began_in_reasoning: bool | None) -> bool:
    """Whether an action in a reply that was cut off may be part of reasoning with no marker."""
    before = answer[: action.start].rstrip(" ")
    has_second_thoughts = bool(_SECOND_THOUGHT.match(answer, action.end))
    # Reasoning does not begin with an action.
    if not before.strip():
        return False
    # In ReAct only the thought's own line is reasoning.
    if before.lstrip("* \n").lower().startswith("thought"):
        return has_second_thoughts and "\n" not in before.lstrip()
    if began_in_reasoning is not None:
        return began_in_reasoning
    begins_a_sentence = before[-1] in "\n.:!" or answer[action.start] in ".!?"
    return not begins_a_sentence or has_second_thoughts
