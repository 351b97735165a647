"""Turns a conversation into a local model's tokens, and its tokens back into a reply."""

import dataclasses
import functools
import json
import re
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from agentgym_roleagent._support import common_start, well_formed
from agentgym_roleagent.chat.client import ChatError
from agentgym_roleagent.conversation import Conversation, Message, ToolCall
from agentgym_roleagent.llm.templates import adapting
from agentgym_roleagent.llm.templates.adapting import ANSWER, QUESTION, THOUGHT, TOOL
from agentgym_roleagent.response import reasoning
from agentgym_roleagent.response.parsing import answer_in_reasoning
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.response.tool_replies import with_calls_read
from agentgym_roleagent.response.tool_schemas import Tools, without_references
from agentgym_roleagent.types import Completion, Tokens

# These close one part of a turn, and the token that ends the turn comes after them.
_PART_ENDS = ("<|END_RESPONSE|>", "<|END_TEXT|>", "<|end_message|>")
# A turn with calls ends with one of these, in gpt-oss, Gemma 4, Llama 3 and GLM.
_CALL_ENDS = ("<|call|>", "<|tool_response>", "<|eom_id|>", "<|observation|>")
# Enough of a prompt's end to hold the opening of reasoning, even one spelt in single characters.
_OPENING_TOKENS = 32
_TRIAL_REPLIES = ("<think>Why.</think>Yes.", "No.") * 4
_TRIAL_TEXT = 'Say "Å", \\ & it\'s\n\n  so'
_BARE = re.compile(r"(?!\s)[^<\[◁]+(?<!\s)")
_SHORT_TEXT = 200


class TemplateRefusalError(ChatError):
    """The chat template cannot write this conversation."""

    of_this_request = True


class ChatTemplate:
    """It gives the `tokenizer` the adapted template, so that a saved model has what it trained on.

    Args:
        arguments: For the template, such as `{"enable_thinking": False}`.
        stops: Further tokens that end a reply.
    """

    def __init__(
        self,
        tokenizer: Any,
        arguments: Mapping[str, Any] | None = None,
        stops: Collection[int | None] = (),
    ) -> None:
        if tokenizer.eos_token_id is None:
            raise ValueError("The tokenizer has no end-of-sequence token, so no reply could end.")
        tokenizer.chat_template = adapting.adapted(tokenizer, arguments or {})
        self._tokenizer = tokenizer
        # Episodes encode from their own threads, and a fast tokenizer is not thread-safe.
        self._lock = threading.Lock()
        self._encode_long = functools.lru_cache(maxsize=4096)(self._encode)
        self._encode_short = functools.lru_cache(maxsize=65536)(self._encode)
        self.plain = functools.lru_cache(maxsize=4096)(self._plain)
        self._decode_short = functools.lru_cache(maxsize=16384)(self._decode)
        self._turn = functools.lru_cache(maxsize=4096)(self._render_turn)
        added = {
            token.content: (number, token.special)
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.content.strip()
        }
        self._controls = [text for text, (_, special) in added.items() if special]
        self._question = self._apply([QUESTION])
        before, _, after = self._reply_in_context(ANSWER).partition(ANSWER.content)
        self._reply_prefix = before
        after = functools.reduce(str.removeprefix, _PART_ENDS, after.strip())
        end = max(filter(after.startswith, added), key=len, default=tokenizer.eos_token)
        self._controls.append(end)
        ends = [
            end,
            *(each for each in _CALL_ENDS if each in added and each in tokenizer.chat_template),
        ]
        numbers = [*tokenizer.convert_tokens_to_ids(ends), tokenizer.eos_token_id, *stops]
        self.stops: tuple[int, ...] = tuple(
            each for each in dict.fromkeys(numbers) if each is not None
        )
        """The tokens that end a reply. The first is the one that the template ends a turn with."""
        self.stop_texts = {token: self.decode([token]) for token in self.stops}
        self._may_open_reasoning = bool(reasoning.opened_by(self._question))
        self._family = self._reasoning_family()

    def render(self, conversation: Conversation) -> str:
        """The text of a prompt. What could be read as a control token in a message is broken up."""
        try:
            return self._apply([*map(self._defanged, conversation)], self._offered(conversation))
        except adapting.REFUSALS as error:
            raise TemplateRefusalError(
                f"The chat template refuses the conversation: {error}"
            ) from None

    def render_turn(self, reply: Message, following: Message) -> str | None:
        """What two messages add to a prompt's text, or None if the template may change the rest."""
        is_plain = reply.role == "assistant" and not (reply.reasoning or reply.calls)
        if not (is_plain and following.role == "user" and self._only_appends):
            return None
        said, news = reply.content, following.content
        if self._frame and self._is_bare(said) and self._is_bare(news):
            before, between, after = self._frame
            return before + said + between + news + after
        return self._turn(said, news)

    def encode(self, text: str) -> Tokens:
        return (self._encode_short if len(text) <= _SHORT_TEXT else self._encode_long)(text)

    def encode_prompt(self, conversation: Conversation) -> Tokens:
        return self.encode(self.render(conversation))

    def encode_reply(self, reply: str | Message, *, finished: bool = True) -> Tokens:
        """What the model would write to say this. A `finished` reply ends with a stop token."""
        message = self.as_its_own(Message("assistant", reply) if isinstance(reply, str) else reply)
        if message.calls or message.reasoning:
            ids = self.encode(self._reply_in_context(self._defanged(message)))
            ids = ids[: next((at + 1 for at, each in enumerate(ids) if each in self.stops), None)]
            if ids and ids[-1] in self.stops:
                return ids if finished else ids[:-1]
        ids = self.encode(self._reply_prefix + self.plain(message.text, "assistant"))
        return (*ids, self.stops[0]) if finished else ids

    def reply_after(self, prompt: Tokens, reply: Tokens) -> Tokens:
        """An encoded reply, less any opening of reasoning that this prompt has already written.

        Gemma 4 opens it after a tool's result, though not after a question.
        """
        end = self.decode(prompt[-_OPENING_TOKENS:])
        if self._may_open_reasoning or not (marker := reasoning.opened_by(end)):
            return reply
        return self.encode(self.decode(reply).removeprefix(end[end.rindex(marker) :]))

    def as_its_own(self, message: Message) -> Message:
        """A script's message, with its reasoning where this model would have put it."""
        if message.role != "assistant":
            return message
        if self._family is None:
            content = message.reasoning + message.content
            return dataclasses.replace(message, content=content, reasoning="")
        thought, content = reasoning.split_leading(message.content, "think")
        thought = message.reasoning or thought
        # With thinking switched off, the prompt has already closed the reasoning.
        thinks = THOUGHT in self._reply_in_context(
            Message("assistant", content, THOUGHT, message.calls)
        )
        return dataclasses.replace(message, content=content, reasoning=thought if thinks else "")

    def as_logged(self, message: Message) -> Message:
        """As `as_its_own`, but reasoning that this model has no place for keeps its tags."""
        if self._family is None and message.reasoning:
            tagged = Message("assistant", message.content, message.reasoning).text
            return dataclasses.replace(message, content=tagged, reasoning="")
        return self.as_its_own(message)

    def call_openings(self, tools: Tools) -> tuple[Tokens, ...]:
        """How a reply begins that calls each of these, to the first token after the name."""
        openings = []
        for name in tools:
            pair = (Message("assistant", calls=(ToolCall(name, {key: "-"}),)) for key in "az")
            one, other = map(self.encode_reply, pair)
            length = next(at for at, token in enumerate(one) if token != other[at])
            ends = (n for n in range(length) if name in self.decode(one[:n]))
            openings.append(one[: min(next(ends, length) + 1, length)])
        return tuple(openings)

    def with_question(self, prompt: Tokens, question: str) -> Tokens:
        """The prompt, with more text at the end of its last message."""
        closing, end = self.encode(self._question.rpartition(QUESTION.content)[2]), len(prompt)
        for token in reversed(closing):
            if prompt[end - 1 : end] != (token,):
                break
            end -= 1
        return prompt[:end] + self.encode(self.plain(question, "user")) + closing

    def after_a_reply(self, message: str) -> Tokens:
        """What follows a reply's stop token, for a user's message and up to the next reply."""
        text = self.render(Conversation([QUESTION, ANSWER, Message("user", message)]))
        following = text.rpartition(ANSWER.content)[2]
        return self.encode(following.partition(self.stop_texts[self.stops[0]])[2])

    def read(self, completion: Completion, tools: Tools) -> Reply:
        """The one place where a local model's text is taken apart."""
        text, cut_off = completion.text, completion.finish_reason == "length"
        opening, closed = "", False
        if self._reply_prefix and text.startswith(self._reply_prefix):
            text = text.removeprefix(self._reply_prefix)
        elif self._may_open_reasoning or tools:
            opening = reasoning.opened_by(self.decode(completion.prompt_ids[-_OPENING_TOKENS:]))
        if opening:
            # Reasoning that the prompt opened and the reply left open would pass for an answer.
            closed = reasoning.reasoning_spans(opening + text)[0].closed
            text = opening + text if closed or cut_off else answer_in_reasoning(text)
        thought, content = (
            reasoning.split_leading(text, self._family) if self._family else ("", text)
        )
        if self._family is None and opening:
            content = text.removeprefix(opening) if closed else text
        reply = Reply(
            text,
            cut_off=cut_off,
            prompt_tokens=len(completion.prompt_ids),
            reply_tokens=len(completion.token_ids),
        )
        message = with_calls_read(Message("assistant", content, thought), tools)
        if message.calls and self._puts_no_gap_before_calls:
            rest = content.removeprefix(message.content)
            gap = rest.removesuffix(rest.lstrip()) if message.content else ""
            message = dataclasses.replace(message, content=message.content + gap)
        reply.message = message
        reply.began_in_reasoning = False
        return reply

    def decode(self, tokens: Sequence[int]) -> str:
        """Special tokens stay, since they may mark reasoning or a tool call."""
        is_short = len(tokens) <= _OPENING_TOKENS
        return (self._decode_short if is_short else self._decode)(tuple(tokens))

    def _decode(self, tokens: Tokens) -> str:
        options = {"skip_special_tokens": False, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode([*tokens], **options))

    def _encode(self, text: str) -> Tokens:
        with self._lock:
            ids = self._tokenizer.encode(well_formed(text), add_special_tokens=False, verbose=False)
        return tuple(ids)

    def _plain(self, text: str, role: str) -> str:
        """Break up anything that would be read as a control token, such as the end of a turn."""
        for control in self._controls:
            # A model's own words may mark reasoning, whether or not those tokens are special.
            if control in text and not (role == "assistant" and reasoning.is_marker(control)):
                text = text.replace(control, f"{control[0]} {control[1:]}")
        return text

    def _plain_json(self, value: object) -> Any:
        return json.loads(self._plain(json.dumps(value, ensure_ascii=False), "user"))

    def _defanged(self, message: Message) -> Message:
        calls = (ToolCall(*self._plain_json([c.name, c.arguments, c.id])) for c in message.calls)
        content, thought = (
            self.plain(message.content, message.role),
            self.plain(message.reasoning, "user"),
        )
        return Message(message.role, content, thought, tuple(calls), message.call_id)

    def _offered(self, conversation: Conversation) -> list[Any]:
        tools: list[Any] = self._plain_json(conversation.tools) if conversation.tools else []
        for function in (tool.get("function", {}) for tool in tools):
            if "parameters" in function:
                function["parameters"] = without_references(function["parameters"])
        return tools

    def _apply(
        self, messages: Sequence[Message], tools: Sequence[Any] = (), prompt: bool = True
    ) -> str:
        turns = [each.as_dict(as_json=False) for each in messages]
        options = {"tools": [*tools] or None, "add_generation_prompt": prompt, "tokenize": False}
        return str(self._tokenizer.apply_chat_template(turns, **options))

    def _reply_in_context(self, reply: Message) -> str:
        """The template's text from a reply on, or "" if it does not go on from the prompt's."""
        tools = [TOOL] if reply.calls else []
        prompt, turn = self._apply([QUESTION], tools), adapting.with_results(reply)
        # Most templates show the reasoning of the last reply alone.
        is_last = bool(reply.reasoning and not reply.calls)
        rest = turn if reply.calls or is_last else [reply, QUESTION]
        text = self._apply([QUESTION, *rest], tools, prompt=not is_last)
        if text.startswith(prompt):
            return text.removeprefix(prompt)
        if reply.reasoning:
            return ""
        if reply.calls:
            # `<think>` and `<tool_call>` begin alike.
            return text.removeprefix(re.sub(r"<[^<>]*\Z", "", common_start(prompt, text)))
        return text[text.find(reply.content) :]

    def _reasoning_family(self) -> str | None:
        """The markers of the template's own reasoning, if it keeps that apart from the content."""
        calls = (ToolCall("weigh_parcel", {}, "call00001"),)
        for turn in (Message("assistant", "-", THOUGHT), Message("assistant", "", THOUGHT, calls)):
            text = self._apply([QUESTION, turn], [TOOL] if turn.calls else [], prompt=False)
            for span in reasoning.reasoning_spans(text.partition(QUESTION.content)[2]):
                if THOUGHT in span.text:
                    return span.family
        return None

    @functools.cached_property
    def _puts_no_gap_before_calls(self) -> bool:
        turn = Message("assistant", "So. ", calls=(ToolCall("weigh_parcel", {}),))
        return bool(re.search(r"So\. \S", self._reply_in_context(turn)))

    @functools.cached_property
    def _only_appends(self) -> bool:
        """Whether the template writes a turn in the same way wherever it stands."""
        conversation = Conversation.of_user("Begin.")
        for reply in _TRIAL_REPLIES:
            before, turn = self.render(conversation), self._turn(reply, "Go on.")
            conversation = conversation.extended(
                Message("assistant", reply), Message("user", "Go on.")
            )
            if turn is None or self.render(conversation) != before + turn:
                return False
        return True

    @functools.cached_property
    def _frame(self) -> list[str]:
        """What the template puts around bare texts, if it copies them. Jinja is far slower."""
        parts = (self._turn(_TRIAL_TEXT, _TRIAL_TEXT) or "").split(_TRIAL_TEXT)
        return parts if len(parts) == 3 else []

    def _is_bare(self, text: str) -> bool:
        """Whether a template could find no marker in it, and nothing to trim."""
        return bool(_BARE.fullmatch(text)) and self.plain(text, "user") == text

    def _render_turn(self, reply: str, following: str) -> str | None:
        text = self.render(
            Conversation([QUESTION, Message("assistant", reply), Message("user", following)])
        )
        return text.removeprefix(self._question) if text.startswith(self._question) else None
