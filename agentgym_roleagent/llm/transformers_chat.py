"""A local model as a `ChatModel`."""

from collections.abc import Sequence

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.llm.batcher import current_line
from agentgym_roleagent.llm.interfaces import Messages, Reply, Sampler, SampleRequest


class TransformersChat:
    """Called from a batcher's workers, it joins their batches."""

    def __init__(self, sampler: Sampler, *, temperature: float, max_new_tokens: int) -> None:
        self._sampler = sampler
        self._temperature = temperature
        self._max_new_tokens = max_new_tokens
        self.seed = 0

    def chat(self, conversations: Sequence[Messages]) -> list[Reply]:
        """A conversation that is too long for the model gets an empty reply."""
        sampler, limit = self._sampler, self._max_new_tokens
        requests = {
            number: SampleRequest(ids, derive_seed(self.seed, ids), limit, self._temperature)
            for number, ids in enumerate(map(sampler.encode_prompt, conversations))
            if sampler.fits(len(ids), limit)
        }
        line, asked = current_line.get(), [*requests.values()]
        completions = line.sample(asked, sampler=sampler) if line else sampler.sample(asked)
        replies = [Reply("", cut_off=True)] * len(conversations)
        for number, completion in zip(requests, completions, strict=True):
            replies[number] = Reply.of(completion)
        return replies
