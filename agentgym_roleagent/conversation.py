"""Messages and conversations, which keep their structure from the env to the model and record."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

Messages: TypeAlias = Sequence[Mapping[str, Any]]
"""As OpenAI's API has them."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call in an assistant's turn.

    Attributes:
        name: The tool's.
        arguments: A dict, or else the text that a server sent in place of one.
        id: What its result gives as its `call_id`.
    """

    name: str
    arguments: Any
    id: str = ""

    @property
    def text(self) -> str:
        """Written out, in the markers that most models use."""
        body = json.dumps({"name": self.name, "arguments": self.arguments}, ensure_ascii=False)
        return f"<tool_call>{body}</tool_call>"

    def as_dict(self, *, as_json: bool = True) -> dict[str, Any]:
        """In OpenAI's form. Servers take the arguments `as_json`, and chat templates as a dict."""
        arguments = self.arguments
        if as_json and not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        function = {"name": self.name, "arguments": arguments}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation.

    Attributes:
        role: `system`, `user`, `assistant` or `tool`.
        content: Its words.
        reasoning: What the model's template or server keeps apart. Any other is in the content.
        calls: The tools that an assistant calls.
        call_id: For a tool's result, the call that it answers.
    """

    role: str
    content: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""

    @property
    def text(self) -> str:
        """All of it, for a reader that takes only text."""
        if not (self.reasoning or self.calls):
            return self.content
        thought = self.reasoning and f"<think>{self.reasoning}</think>"
        return thought + self.content + "".join(call.text for call in self.calls)

    def as_dict(self, *, as_json: bool = True) -> dict[str, Any]:
        """In OpenAI's form, with the calls' arguments `as_json` or as dicts."""
        message: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.calls:
            message["tool_calls"] = [call.as_dict(as_json=as_json) for call in self.calls]
        if self.call_id:
            message["tool_call_id"] = self.call_id
        return message

    def with_call_ids(self, turn: int) -> "Message":
        """Give each call an id that has the number of its `turn`, unless all have their own."""
        if len({call.id for call in self.calls} - {""}) == len(self.calls):
            return self
        # Mistral's models take exactly nine letters and digits.
        calls = (
            ToolCall(c.name, c.arguments, f"c{turn:05}{n:03}") for n, c in enumerate(self.calls)
        )
        return dataclasses.replace(self, calls=tuple(calls))


@dataclass(frozen=True, slots=True)
class ReplyOptions:
    """What a request demands of its reply, under OpenAI's names."""

    stop: tuple[str, ...] = ()
    response_format: Mapping[str, Any] | None = None
    tool_choice: str | Mapping[str, Any] | None = None
    parallel_tool_calls: bool | None = None

    def as_dict(self) -> dict[str, Any]:
        """Those that are set."""
        fields = dataclasses.asdict(self) | {"stop": [*self.stop] or None}
        return {name: value for name, value in fields.items() if value is not None}


NO_OPTIONS = ReplyOptions()


class Conversation:
    """Messages, and the tools on offer. It never changes.

    One that extends another shares its messages, so the prompts of an episode take no more memory
    than the last of them.

    Args:
        messages: Iterating over the conversation gives them.
        tools: Their definitions, in OpenAI's form.
        options: What an outside agent's request demands of its reply.
    """

    __slots__ = ("_length", "_shared", "options", "tools")

    def __init__(
        self,
        messages: Iterable[Message] = (),
        tools: Messages = (),
        options: ReplyOptions = NO_OPTIONS,
    ) -> None:
        self._shared, self.tools, self.options = [*messages], tuple(tools), options
        self._length = len(self._shared)

    @classmethod
    def of_user(cls, text: str) -> Self:
        """A user's `text`, and nothing else."""
        return cls([Message("user", text)])

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Message]:
        return itertools.islice(self._shared, self._length)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Conversation):
            return False
        return (self.tools, self.options, [*self]) == (other.tools, other.options, [*other])

    def __repr__(self) -> str:
        return f"Conversation({[*self]!r})"

    @property
    def last(self) -> Message:
        """The latest message."""
        return self._shared[self._length - 1]

    @property
    def text(self) -> str:
        """All of it, for a reader that takes only text."""
        offered = [json.dumps(self.tools, ensure_ascii=False)] if self.tools else []
        return "\n\n".join([*offered, *(message.text for message in self)])

    @property
    def news(self) -> str:
        """What has come since the assistant last spoke: usually the tools' results."""
        backwards = (self._shared[at] for at in reversed(range(self._length)))
        latest = itertools.takewhile(lambda each: each.role != "assistant", backwards)
        said = [each.content for each in latest if each.role not in ("system", "developer")]
        return "\n".join(reversed(said))

    def since(self, start: int) -> list[Message]:
        """The messages from the index `start` on."""
        return self._shared[start : self._length]

    def extended(self, *messages: Message) -> "Conversation":
        """With these `messages` after its own."""
        longer = Conversation((), self.tools, self.options)
        is_the_latest = self._length == len(self._shared)
        longer._shared = self._shared if is_the_latest else self._shared[: self._length]
        longer._shared += messages
        longer._length = len(longer._shared)
        return longer

    def with_messages(self, messages: Iterable[Message]) -> "Conversation":
        """With these `messages` in place of its own."""
        return Conversation(messages, self.tools, self.options)

    def followed_by(self, text: str) -> "Conversation":
        """With `text` as another paragraph of its last message."""
        *earlier, last = self
        longer = dataclasses.replace(last, content=f"{last.content}\n\n{text}")
        return self.with_messages([*earlier, longer])

    def shared_with(self, other: "Conversation") -> int:
        """How many first messages it has in common with `other`: none, if their tools differ."""
        if self.tools != other.tools:
            return 0
        shortest = min(self._length, other._length)
        if self._shared is other._shared:
            return shortest
        pairs = enumerate(zip(self, other, strict=False))
        return next((at for at, (one, two) in pairs if one is not two and one != two), shortest)


class PromptText(str):
    """A conversation as an observation, which to Gymnasium has to be text."""

    conversation: Conversation

    def __new__(cls, conversation: Conversation, text: str | None = None) -> Self:
        """`text` saves joining the messages again."""
        prompt = super().__new__(cls, conversation.text if text is None else text)
        prompt.conversation = conversation
        return prompt

    def __getnewargs__(self) -> tuple[Any]:
        return (self.conversation,)

    @property
    def messages(self) -> list[dict[str, Any]]:
        """As OpenAI's API takes them."""
        return [message.as_dict() for message in self.conversation]

    @property
    def tools(self) -> list[Mapping[str, Any]]:
        """The definitions of the tools on offer."""
        return [*self.conversation.tools]


def conversation_in(observation: str, info: Mapping[str, Any]) -> Conversation:
    """What an observation asks of a model. A wrapper in between may have changed its text."""
    if isinstance(observation, PromptText):
        return observation.conversation
    if not isinstance(known := info.get("conversation"), Conversation):
        return Conversation.of_user(observation)
    text, (*earlier, last) = known.text, known
    if observation.strip() == text.strip():
        return known
    before = text.removesuffix(last.text)
    if not observation.startswith(before):
        return known.with_messages([Message("user", observation)])
    changed = dataclasses.replace(last, content=observation.removeprefix(before))
    return known.with_messages([*earlier, changed])
