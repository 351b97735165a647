"""The tokens of one growing conversation, in which what the model sampled stays as it was."""

from agentgym_roleagent.conversation import Conversation, Message
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate
from agentgym_roleagent.types import Tokens

_MARK = "\ue002"


class Transcript:
    """The chat template writes the text, and only the part of it that is new is encoded.

    If the template or a judge changes an earlier turn, the tokens branch off before the change.
    A transcript that must stay `one_sequence` keeps the earlier turns as they were sampled instead.
    """

    def __init__(self, template: ChatTemplate, *, one_sequence: bool = False) -> None:
        self._template, self._one_sequence = template, one_sequence
        self._conversation, self._text = Conversation(), ""
        self._ids: Tokens = ()
        self._ends: list[tuple[int, int]] = []
        """Where each prompt ended, in the text and in the tokens."""
        self._reply: tuple[str, Tokens] | None = None
        self.continued = False
        """Whether the last prompt begins with the one before it and its reply."""

    def prompt(self, conversation: Conversation) -> Tokens:
        text, self.continued = self._render(conversation), False
        if text.startswith(self._text) and (after := self._after_reply(text[len(self._text) :])):
            self._ids += after
        elif self._one_sequence and self._reply:
            self._ids += self._reply[1] + self._template.encode(self._news(conversation))
        else:
            while self._ends and not text.startswith(self._text[: self._ends[-1][0]]):
                self._ends.pop()
            characters, tokens = self._ends[-1] if self._ends else (0, 0)
            self._ids = self._ids[:tokens] + self._template.encode(text[characters:])
        self._text, self._conversation, self._reply = text, conversation, None
        self._ends.append((len(text), len(self._ids)))
        return self._ids

    def replied(self, text: str, ids: Tokens) -> None:
        """Note the model's answer to the last prompt. Its `text` is without the stop token."""
        self._reply = text, ids

    def _render(self, conversation: Conversation) -> str:
        earlier, template = self._conversation, self._template
        adds_a_turn = len(earlier) and len(conversation) == len(earlier) + 2
        if (
            adds_a_turn
            and not conversation.tools
            and earlier.shared_with(conversation) == len(earlier)
        ):
            turn = template.render_turn(*conversation.since(len(earlier)))
            if turn is not None:
                return self._text + turn
        return template.render(conversation)

    def _after_reply(self, added: str) -> Tokens:
        """The sampled tokens and those that follow, if the template wrote the reply as it was."""
        if self._reply is None:
            return ()
        template, (text, ids) = self._template, self._reply
        stop = template.stop_texts.get(ids[-1], "") if ids else ""
        if not stop and template.decode(ids) != text:
            # Its last tokens are those of a `stop` text, which is no part of the conversation.
            return ()
        for written in (text + stop, template.plain(text, "assistant") + stop):
            if added.startswith(written):
                self.continued = True
                return ids + template.encode(added[len(written) :])
        return ()

    def _news(self, conversation: Conversation) -> str:
        """What the template writes after the end of the model's last turn."""
        assert self._reply is not None
        template, messages = self._template, [*conversation]
        first = max(at for at, each in enumerate(messages) if each.role == "assistant") + 1
        own = messages[first]
        messages[first] = Message(own.role, _MARK + own.content, call_id=own.call_id)
        before, _, after = template.render(conversation.with_messages(messages)).partition(_MARK)
        end, stop = max((before.rfind(each), each) for each in template.stop_texts.values())
        has_ended = self._reply[1][-1] in template.stops
        return before[end + len(stop) * has_ended :] + after if end >= 0 else after
