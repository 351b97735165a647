"""The two views of a model: messages to text for roles, and token ids to ids for training."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeAlias

from agentgym_roleagent.llm.tool_messages import Native, as_native, tools_of
from agentgym_roleagent.types import Completion, Tokens

TINY_MODEL = "tiny"
"""The name that stands for a new small model, in place of a pretrained one."""

Messages: TypeAlias = Sequence[Mapping[str, str]]


class ContextOverflowError(ValueError):
    """A prompt and its reply do not fit the model."""


class Conversation(str):
    """A prompt of several messages. To Gymnasium it is text, as an observation has to be."""

    _messages: Messages

    def __new__(cls, messages: Messages) -> Self:
        conversation = super().__new__(cls, "\n\n".join([each["content"] for each in messages]))
        conversation._messages = tuple(messages)
        return conversation

    @property
    def messages(self) -> Native:
        """As OpenAI's API takes them. A copy, since an episode's prompts share their messages."""
        return as_native(self._messages)

    @property
    def tools(self) -> Native:
        """The definitions of the tools on offer."""
        return tools_of(self._messages)

    def __getnewargs__(self) -> tuple[Any]:
        return (self._messages,)


class Reply(str):
    """A model's `text`, with what it cost and whether it hit the token limit.

    Args:
        cut_off: Whether it hit that limit.
        prompt_tokens, reply_tokens: As the model counted them, or 0 if it did not say.
        reasoning: What a server sent apart from the content. The text begins with it, in
            `<think>` tags, unless it is all that the model wrote and so stands for its answer.
    """

    cut_off: bool
    prompt_tokens: int
    reply_tokens: int
    reasoning: str

    def __new__(
        cls,
        text: str,
        *,
        cut_off: bool = False,
        prompt_tokens: int = 0,
        reply_tokens: int = 0,
        reasoning: str = "",
    ) -> Self:
        reply = super().__new__(cls, text)
        reply.cut_off, reply.prompt_tokens, reply.reply_tokens = (
            cut_off,
            prompt_tokens,
            reply_tokens,
        )
        reply.reasoning = reasoning
        return reply

    @classmethod
    def of(cls, completion: Completion, text: str | None = None) -> Self:
        """The reply that a local model's `completion` is, with other `text` if given."""
        return cls(
            completion.text if text is None else text,
            cut_off=completion.finish_reason == "length",
            prompt_tokens=len(completion.prompt_ids),
            reply_tokens=len(completion.token_ids),
        )


class SafePart(Reply):
    """As much of a reply as may be sent to an env. A conversation keeps all that was `written`."""

    written: str


class ChatModel(Protocol):
    """Any object with this `chat` method can play a role, or be evaluated as an agent."""

    def chat(self, conversations: Sequence[Messages]) -> Sequence[str]:
        """Reply to each of `conversations`, which is a list of `{"role": ..., "content": ...}`."""


@dataclass(eq=False, slots=True)
class Lease:
    """While it is `held`, a sampler keeps the keys and values of the last request made with it."""

    held: bool = True


@dataclass(frozen=True, slots=True)
class SampleRequest:
    prompt_ids: Tokens
    seed: int
    max_new_tokens: int
    temperature: float
    """0 decodes greedily."""
    choices: tuple[Tokens, ...] = ()
    """If given, the completion must begin with one of these."""
    lease: Lease | None = field(default=None, compare=False)


class Stream(Protocol):
    """Requests in progress. Its user calls `launch` and `collect` in turn, from one thread."""

    @property
    def busy(self) -> bool:
        """Whether any request has yet to be collected."""

    @property
    def running(self) -> bool:
        """Whether a GPU is still at work on what was launched."""

    def add(self, ticket: Hashable, request: SampleRequest, *, deferred: bool = False) -> None:
        """A `deferred` request takes a place only when no other kind is waiting for one."""

    def launch(self) -> None:
        """Start on a few more tokens of each reply. On a GPU this does not wait for them."""

    def admit(self) -> None:
        """Read the prompts of requests for which there is a place. `launch` does this too."""

    def collect(self) -> list[tuple[Hashable, Completion]]:
        """Wait for those tokens, and return the replies that have ended, with their tickets."""


class Sampler(Protocol):
    computed_tokens: int
    """How many tokens it has run through the model so far, padding aside."""

    def render(self, messages: Messages) -> str:
        """The text of a prompt, as the chat template writes it."""

    def render_turn(self, reply: str, message: str) -> str | None:
        """What these two add to a prompt's text, or None if the template may change the rest."""

    def as_plain_text(self, text: str, role: str) -> str:
        """Break up anything that would be read as a control token, such as the end of a turn."""

    def encode_prompt(self, messages: Messages) -> Tokens: ...

    def encode_after(self, reply: Tokens, rendered: str) -> Tokens:
        """What the template wrote after a reply, less the end of the turn if the reply has one."""

    def with_question(self, prompt: Tokens, question: str) -> Tokens:
        """The prompt, with more text at the end of its last message."""

    def encode_reply(self, text: str, *, finished: bool = True) -> Tokens:
        """A `finished` reply ends with the token that ends the model's turn."""

    def encode_tool_reply(self, text: str) -> Tokens:
        """A finished reply, with any tool calls in it as the chat template spells them."""

    def sample(self, requests: Sequence[SampleRequest]) -> list[Completion]: ...

    def fits(self, prompt_tokens: int, reply_tokens: int) -> bool: ...

    def check_fits(self, prompt_tokens: int, reply_tokens: int) -> None: ...

    def session(self) -> AbstractContextManager[Stream | None]:
        """The weights must not change within this block, so that work can be kept between calls.

        It gives a stream if requests may join as they come, which then replaces `sample`.
        """


def user_turn(prompt: str) -> Messages:
    return [{"role": "user", "content": prompt}]


def messages_of(prompt: str) -> Messages:
    return [dict(each) for each in messages_to_read(prompt)]


def messages_to_read(prompt: str) -> Messages:
    """The messages themselves, not to be changed. Copying each at every step is slow."""
    return [*prompt._messages] if isinstance(prompt, Conversation) else user_turn(prompt)


def followed_by(prompt: str, text: str) -> str:
    if not isinstance(prompt, Conversation):
        return f"{prompt}\n\n{text}"
    *earlier, last = messages_of(prompt)
    return Conversation([*earlier, {**last, "content": followed_by(last["content"], text)}])


def is_messages(value: object) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(
        isinstance(each, Mapping) and isinstance(each.get(key), str)
        for each in value
        for key in ("role", "content")
    )
