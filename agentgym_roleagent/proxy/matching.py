"""Finds the conversation that a request goes on with, when the client has not named one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from agentgym_roleagent.chat.messages import read_message, text_of
from agentgym_roleagent.conversation import Message, Messages
from agentgym_roleagent.proxy.recording import Recording
from agentgym_roleagent.response.reasoning import split_reasoning

# Shorter ids, such as "1", would be found in any text.
_SHORTEST_ID = 6


@dataclass(frozen=True, slots=True)
class _Said:
    """What stays of a turn when a client puts it into its history."""

    words: list[str]
    calls: list[tuple[str, object]]
    ids: list[str]
    reasoning: list[str]

    @classmethod
    def of(cls, message: Message) -> Self:
        parts = split_reasoning(message.content)
        return cls(
            parts.answer.split(),
            [(call.name, call.arguments) for call in message.calls],
            [call.id for call in message.calls],
            (message.reasoning or parts.reasoning).split(),
        )

    def likeness(self, echo: Self, text: str) -> int:
        """How surely `echo`, whose whole `text` is given, is this turn. 0 if it is not."""
        if (self.words, self.calls, self.ids) == (echo.words, echo.calls, echo.ids):
            # Many clients drop the reasoning, so it only decides between turns that are alike.
            return 4 if self.reasoning == echo.reasoning else 3
        if self.calls and echo.calls:
            return 2 if self.calls == echo.calls else 0
        # A client may write the calls as prose, cut the text short, or add a stop to it.
        if self.ids and all(len(each) >= _SHORTEST_ID and each in text for each in self.ids):
            return 1
        shared = min(len(self.words), len(echo.words))
        return int(shared > 0 and self.words[:shared] == echo.words[:shared])


class Matcher:
    """A request goes on with a conversation if it holds that one's last request and its reply.

    Conversations that are the same so far have the same record, so either may take the request.
    """

    def __init__(self) -> None:
        self._waiting: dict[int, dict[Recording, _Said]] = {}
        self._marks: dict[Recording, int] = {}
        self._unanswered: dict[int, Recording] = {}

    def find(self, messages: Messages, marks: Sequence[int]) -> Recording | None:
        for place in _last_turn(messages):
            if not (waiting := self._waiting.get(marks[place])):
                continue
            message = read_message(messages[place])
            echo, text = _Said.of(message), message.text
            likeness = {each: said.likeness(echo, text) for each, said in waiting.items()}
            # Of equals the latest wins, since an older one has more likely been given up.
            best = max(reversed(likeness), key=likeness.__getitem__)
            if likeness[best]:
                return best
        return self._unanswered.get(marks[-1])

    def expect_retry(self, recording: Recording, mark: int) -> None:
        """`recording` has no turn yet, and goes on if the messages of `mark` are sent again."""
        self._marks[recording], self._unanswered[mark] = mark, recording

    def expect(self, recording: Recording, mark: int, reply: Message) -> None:
        """From now on, `recording` goes on only after the messages of `mark` and this `reply`."""
        said = _Said.of(reply)
        self.forget(recording)
        self._marks[recording] = mark
        self._waiting.setdefault(mark, {})[recording] = said

    def forget(self, recording: Recording) -> None:
        if (mark := self._marks.pop(recording, None)) is None:
            return
        if self._unanswered.get(mark) is recording:
            del self._unanswered[mark]
            return
        del self._waiting[mark][recording]
        if not self._waiting[mark]:
            del self._waiting[mark]


def _last_turn(messages: Messages) -> Iterator[int]:
    """Where the agent last spoke, in one message or several. Earlier turns may be another's too."""
    found = False
    for place in reversed(range(len(messages))):
        if messages[place]["role"] == "assistant":
            found = True
            yield place
        elif found:
            return


def marks_of(messages: Messages) -> list[int]:
    """A hash of the first 0, 1, 2... messages. Clients drop old reasoning and move cache marks."""
    marks = [0]
    for each in messages:
        marks.append(hash((marks[-1], each["role"], text_of(each), repr(each.get("tool_calls")))))
    return marks
