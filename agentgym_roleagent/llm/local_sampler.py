"""What every sampler of a local model shares: its tokenizer, its context and its stop tokens."""

import contextlib
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from agentgym_roleagent._support import well_formed
from agentgym_roleagent.llm.causal_lm import CausalLM
from agentgym_roleagent.llm.interfaces import (
    ContextOverflowError,
    Messages,
    SampleRequest,
    Stream,
    user_turn,
)
from agentgym_roleagent.llm.templates import end_of_turn
from agentgym_roleagent.llm.tool_messages import as_plain, has_tools
from agentgym_roleagent.llm.tool_template import ToolTemplate
from agentgym_roleagent.response import reasoning
from agentgym_roleagent.response.reply import answer_in_reasoning
from agentgym_roleagent.types import Completion, Tokens

# Enough of a prompt's end to hold the opening of reasoning, even one spelt in single characters.
_OPENING_TOKENS = 32
_QUESTION = "The question ends here"
_TRIAL_REPLIES = ("<think>Why.</think>Yes.", "No.") * 4


class LocalSampler:
    """`template_arguments` go to the chat template, as `{"enable_thinking": False}` may."""

    def __init__(
        self, model: CausalLM, tokenizer: Any, template_arguments: Mapping[str, Any] | None = None
    ) -> None:
        if tokenizer.eos_token_id is None:
            raise ValueError("The tokenizer has no end-of-sequence token, so no reply could end.")
        self._tokenizer, self._context = tokenizer, model.context
        self._template_arguments = dict(template_arguments or {})
        self._end_of_turn = end_of_turn(tokenizer, self._template_arguments)
        configured = model.module.generation_config.eos_token_id
        others = configured if isinstance(configured, list) else [configured]
        stops = dict.fromkeys([self._end_of_turn, tokenizer.eos_token_id, *others])
        self.stops = tuple(token for token in stops if token is not None)
        """The tokens that end a reply. The first is the one that the template ends a turn with."""
        self._control_texts = [
            token.content
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special or number == self._end_of_turn
        ]
        # A model's own words may mark reasoning, whether or not those tokens are special.
        self._controls_in_a_reply = [
            text for text in self._control_texts if not reasoning.is_marker(text)
        ]
        # Episodes encode from their own threads, and a fast tokenizer is not thread-safe.
        self._tokenizer_lock = threading.Lock()
        self._encode = functools.lru_cache(maxsize=4096)(self._encode_text)
        self._plain = functools.lru_cache(maxsize=4096)(self.as_plain_text)
        self._turn = functools.lru_cache(maxsize=4096)(self._render_turn)
        self.computed_tokens = 0

    def render(self, messages: Messages) -> str:
        if has_tools(messages):
            return self._tools.render(messages) if self._tools else self.render(as_plain(messages))
        turns = [
            {**turn, "content": self._plain(turn["content"], turn["role"])} for turn in messages
        ]
        if not self._tokenizer.chat_template:
            return "".join(f"{turn['content']}\n" for turn in turns)
        return self._apply(turns)

    def _apply(self, turns: Messages, **tools: Any) -> str:
        options = {"tokenize": False, "add_generation_prompt": True, **self._template_arguments}
        return str(self._tokenizer.apply_chat_template(turns, **options | tools))

    @functools.cached_property
    def _tools(self) -> ToolTemplate | None:
        template = ToolTemplate(self._apply, self._plain)
        return template if self._tokenizer.chat_template and template.works() else None

    def render_turn(self, reply: str, message: str) -> str | None:
        return self._turn(reply, message) if self._only_appends else None

    @functools.cached_property
    def _only_appends(self) -> bool:
        """Whether the template writes a turn in the same way wherever it stands."""
        messages = [*user_turn("Begin.")]
        for reply in _TRIAL_REPLIES:
            before, turn = self.render(messages), self._turn(reply, "Go on.")
            messages += [{"role": "assistant", "content": reply}, *user_turn("Go on.")]
            if turn is None or self.render(messages) != before + turn:
                return False
        return True

    def _render_turn(self, reply: str, message: str) -> str | None:
        turn = [{"role": "assistant", "content": reply}, *user_turn(message)]
        text = self.render([*user_turn(_QUESTION), *turn])
        return text.removeprefix(self._question) if text.startswith(self._question) else None

    @functools.cached_property
    def _question(self) -> str:
        return self.render(user_turn(_QUESTION))

    def as_plain_text(self, text: str, role: str) -> str:
        for control in self._controls_in_a_reply if role == "assistant" else self._control_texts:
            text = text.replace(control, f"{control[0]} {control[1:]}")
        return text

    def encode_prompt(self, messages: Messages) -> Tokens:
        return self._encode(self.render(messages), not self._tokenizer.chat_template)

    def encode_reply(self, text: str, *, finished: bool = True) -> Tokens:
        ids = self._encode(self._plain(text, "assistant"), False)
        return (*ids, self._end_of_turn) if finished else ids

    def encode_tool_reply(self, text: str) -> Tokens:
        if self._tools and "</tool_call>" in text:
            ids = self._encode(self._tools.from_reply_on(text), False)
            for place, token in enumerate(ids):
                if token in self.stops:
                    return ids[: place + 1]
        return self.encode_reply(text)

    def encode_after(self, reply: Tokens, rendered: str) -> Tokens:
        ids = self._encode(rendered, False)
        # A space, or a token that closes one part of the turn, may come first.
        if reply and reply[-1] in self.stops and self._end_of_turn in ids[:2]:
            return ids[ids.index(self._end_of_turn) + 1 :]
        return ids

    def with_question(self, prompt: Tokens, question: str) -> Tokens:
        closing, end = self._encode(self._question.rpartition(_QUESTION)[2], False), len(prompt)
        for token in reversed(closing):
            if prompt[end - 1 : end] != (token,):
                break
            end -= 1
        return prompt[:end] + self._encode(self._plain(question, "user"), False) + closing

    def fits(self, prompt_tokens: int, reply_tokens: int) -> bool:
        return self._context is None or prompt_tokens + reply_tokens <= self._context

    def check_fits(self, prompt_tokens: int, reply_tokens: int) -> None:
        if not self.fits(prompt_tokens, reply_tokens):
            raise ContextOverflowError(
                f"A prompt of {prompt_tokens} tokens and a reply of up to {reply_tokens} do not "
                f"fit the model's context of {self._context}."
            )

    def session(self) -> contextlib.AbstractContextManager[Stream | None]:
        return contextlib.nullcontext()

    def sample(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        for request in requests:
            self.check_fits(len(request.prompt_ids), request.max_new_tokens)
        return self._sample(requests)

    def _sample(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        raise NotImplementedError

    def _encode_text(self, text: str, add_special_tokens: bool) -> Tokens:
        with self._tokenizer_lock:
            ids = self._tokenizer.encode(
                well_formed(text), add_special_tokens=add_special_tokens, verbose=False
            )
        return tuple(ids)

    def _completion(
        self,
        request: SampleRequest,
        tokens: Sequence[int],
        logprobs: Sequence[float],
        allowed: Sequence[Tokens] = (),
    ) -> Completion:
        stopped = tokens[-1] in self.stops
        text = self._decode(tokens[:-1] if stopped else tokens)
        if not request.choices:
            text = self._with_reasoning_marked(text, request.prompt_ids, stopped)
        return Completion(
            prompt_ids=request.prompt_ids,
            token_ids=tuple(tokens),
            logprobs=tuple(logprobs),
            text=text,
            finish_reason="stop" if stopped else "length",
            allowed=tuple(allowed),
            choices=request.choices,
        )

    def _with_reasoning_marked(self, text: str, prompt_ids: Tokens, stopped: bool) -> str:
        """Reasoning that the prompt opened and the reply left open would pass for an answer."""
        opening = reasoning.opened_by(self._decode(prompt_ids[-_OPENING_TOKENS:]))
        if not opening or reasoning.reasoning_spans(opening + text)[0].closed:
            return text
        return answer_in_reasoning(text) if stopped else opening + text

    def _decode(self, tokens: Sequence[int]) -> str:
        """Special tokens stay, since they may mark reasoning or a tool call."""
        return str(
            self._tokenizer.decode(
                tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False
            )
        )
