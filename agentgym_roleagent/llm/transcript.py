"""The tokens of one growing conversation, in which what the model sampled stays as it was."""

from dataclasses import dataclass

from agentgym_roleagent.llm.interfaces import Messages, Sampler
from agentgym_roleagent.llm.tool_messages import has_tools
from agentgym_roleagent.types import Tokens


@dataclass(frozen=True, slots=True)
class _Reply:
    place: int
    """Its number among the messages."""
    text: str
    ids: Tokens


class Transcript:
    """The chat template writes the text, and only the part of it that is new is encoded.

    If the template or a judge changes an earlier turn, the tokens branch off before the change.
    """

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._text = ""
        self._ids: Tokens = ()
        self._ends: list[tuple[int, int]] = []
        """Where each prompt ended, in the text and in the tokens."""
        self._messages: Messages = []
        self._reply: _Reply | None = None

    def prompt(self, messages: Messages) -> Tokens:
        text, had = self._render(messages), len(self._ends)
        while self._ends and not text.startswith(self._text[: self._ends[-1][0]]):
            self._ends.pop()
        if self._ends:
            characters, tokens = self._ends[-1]
            reply = self._reply if len(self._ends) == had else None
            self._ids = self._ids[:tokens] + self._continuation(text[characters:], messages, reply)
        else:
            self._ids = self._sampler.encode_prompt(messages)
        self._text, self._messages, self._reply = text, messages, None
        self._ends.append((len(text), len(self._ids)))
        return self._ids

    def replied(self, text: str, ids: Tokens) -> None:
        """Note the model's answer to the last prompt."""
        self._reply = _Reply(len(self._messages), text, ids)

    def _render(self, messages: Messages) -> str:
        *earlier, last = messages
        extends = self._messages and earlier[:-1] == self._messages
        if extends and last["role"] == "user" and not has_tools(messages):
            turn = self._sampler.render_turn(earlier[-1]["content"], last["content"])
            if turn is not None and earlier[-1]["role"] == "assistant":
                return self._text + turn
        return self._sampler.render(messages)

    def _continuation(self, text: str, messages: Messages, reply: _Reply | None) -> Tokens:
        sampler = self._sampler
        if reply and reply.place < len(messages) and messages[reply.place]["content"] == reply.text:
            shown = sampler.as_plain_text(reply.text, "assistant")
            # Many templates trim a message.
            for form in (shown, shown.strip()):
                if text.startswith(form):
                    return reply.ids + sampler.encode_after(reply.ids, text[len(form) :])
        return sampler.encode_after((), text)
