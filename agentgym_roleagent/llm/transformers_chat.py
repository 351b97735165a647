"""A local model as a `ChatModel`, for roles that are asked outside any episode."""

import itertools
from collections.abc import Sequence

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.llm.interfaces import Messages, SampleRequest
from agentgym_roleagent.llm.transformers_sampler import TransformersSampler


class TransformersChat:
    def __init__(
        self, sampler: TransformersSampler, *, temperature: float, max_new_tokens: int
    ) -> None:
        self._sampler = sampler
        self._temperature = temperature
        self._max_new_tokens = max_new_tokens
        self.reseed(0)

    def reseed(self, seed: int) -> None:
        self._seeds = (derive_seed(seed, call) for call in itertools.count())

    def chat(self, conversations: Sequence[Messages]) -> list[str]:
        """A conversation that is too long for the model gets an empty reply."""
        sampler, limit = self._sampler, self._max_new_tokens
        requests = {
            number: SampleRequest(prompt_ids, next(self._seeds), limit, self._temperature)
            for number, prompt_ids in enumerate(map(sampler.encode_prompt, conversations))
            if sampler.fits(len(prompt_ids), limit)
        }
        replies = [""] * len(conversations)
        for number, completion in zip(requests, sampler.sample([*requests.values()]), strict=True):
            replies[number] = completion.text
        return replies
