"""The two views of a model: messages to text for roles, and token ids to ids for training."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from agentgym_roleagent.conversation import Messages
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate
from agentgym_roleagent.types import Completion, Tokens

TINY_MODEL = "tiny"
"""The name that stands for a new small model, in place of a pretrained one."""


class ContextOverflowError(ValueError):
    """A prompt and its reply do not fit the model."""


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
    stop: tuple[str, ...] = ()
    """Texts that end the reply, which is then given without them."""
    is_aside: bool = False
    """Whether it is a question on the side, which the lease's conversation will not go on from."""


class Stream(Protocol):
    """Requests in progress. Its user calls `launch` and `collect` in turn, from one thread."""

    in_rounds: bool
    """Whether it should be launched only while every episode waits, so that a run repeats."""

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
    template: ChatTemplate
    can_restrict: bool
    """Whether it takes a request's `choices`."""
    computed_tokens: int
    """How many tokens it has run through the model so far, padding aside."""

    def sample(self, requests: Sequence[SampleRequest]) -> list[Completion]: ...

    def fits(self, prompt_tokens: int, reply_tokens: int) -> bool: ...

    def check_fits(self, prompt_tokens: int, reply_tokens: int) -> None: ...

    def session(self) -> AbstractContextManager[Stream | None]:
        """The weights must not change within this block, so that work can be kept between calls.

        It gives a stream if requests may join as they come, which then replaces `sample`.
        """
