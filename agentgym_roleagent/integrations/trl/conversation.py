"""An episode as one growing row of token ids."""

from agentgym_roleagent.llm.interfaces import Sampler, user_turn
from agentgym_roleagent.types import Completion, Tokens


class Conversation:
    """Replies keep the ids that were sampled; only the env's turns are encoded."""

    def __init__(self, sampler: Sampler, observation: str) -> None:
        self._sampler = sampler
        self.prompt_ids = sampler.encode_prompt(user_turn(observation))
        self.completion_ids: list[int] = []
        self.logprobs: list[float] = []
        self.sampled: list[int] = []
        """1 for each of `completion_ids` that the model wrote, and 0 for the env's."""
        self._unanswered: Tokens = ()

    @property
    def context(self) -> Tokens:
        """What the next reply follows."""
        return (*self.prompt_ids, *self.completion_ids, *self._unanswered)

    def add_reply(self, reply: Completion) -> None:
        self.completion_ids += self._unanswered + reply.token_ids
        self.logprobs += (0.0,) * len(self._unanswered) + reply.logprobs
        self.sampled += [0] * len(self._unanswered) + [1] * len(reply.token_ids)
        self._unanswered = ()

    def add_observation(self, observation: str) -> None:
        """It joins `completion_ids` only with its reply, so that a row ends in the model's turn."""
        turn = self._tokens_after_a_reply(observation)
        already_closed = turn[0] == self.completion_ids[-1]
        self._unanswered = turn[1:] if already_closed else turn

    def _tokens_after_a_reply(self, observation: str) -> Tokens:
        """In any chat template, this is the ending shared by two chats that differ in the reply."""
        first, second = (
            self._sampler.encode_prompt(
                [*user_turn("?"), {"role": "assistant", "content": reply}, *user_turn(observation)]
            )
            for reply in ("yes", "no")
        )
        if first == second:
            raise ValueError(
                "The tokenizer's chat template leaves out the model's earlier replies."
            )
        shared = 0
        for one, other in zip(reversed(first), reversed(second), strict=False):
            if one != other:
                break
            shared += 1
        return first[-shared:]
