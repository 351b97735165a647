"""A local model as a `ChatModel`."""

from collections.abc import Sequence

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.chat.messages import as_conversation
from agentgym_roleagent.conversation import Messages
from agentgym_roleagent.llm.batcher import Call, Purpose, wait_for
from agentgym_roleagent.llm.interfaces import Sampler, SampleRequest
from agentgym_roleagent.response.reply import Reply


class SamplerChat:
    """Called from an episode's thread, it joins the batches of all the episodes."""

    def __init__(self, sampler: Sampler, *, temperature: float, max_new_tokens: int) -> None:
        self._sampler = sampler
        self._temperature = temperature
        self._max_new_tokens = max_new_tokens
        self.seed = 0

    def chat(self, conversations: Sequence[Messages]) -> list[Reply]:
        """A conversation that is too long for the model gets an empty reply."""
        sampler, limit = self._sampler, self._max_new_tokens
        prompts = (sampler.template.encode_prompt(as_conversation(each)) for each in conversations)
        requests = [
            SampleRequest(ids, derive_seed(self.seed, ids), limit, self._temperature)
            for ids in prompts
        ]
        return wait_for(answer_those_that_fit(sampler, requests, "judging"))


async def answer_those_that_fit(
    sampler: Sampler, requests: Sequence[SampleRequest], purpose: Purpose
) -> list[Reply]:
    """Any other gets an empty reply that is cut off."""
    fitting = [each for each in requests if sampler.fits(len(each.prompt_ids), each.max_new_tokens)]
    completions = dict(zip(fitting, await Call(sampler, fitting, purpose), strict=True))
    return [
        sampler.template.read(completions[each], {})
        if each in completions
        else Reply("", cut_off=True)
        for each in requests
    ]
