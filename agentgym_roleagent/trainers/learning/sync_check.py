"""Stops a run whose sampler did not take up the learner's latest weights."""

import torch

from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.llm.interfaces import Sampler, SampleRequest
from agentgym_roleagent.llm.local.scoring.scorer import Request, Scorer
from agentgym_roleagent.types import Completion, TrainingSample

# Long enough to fill blocks of the prefix cache, so that a stale cache shows too.
_PROMPT = "Count on from here: " + ", ".join(map(str, range(60)))
_REPLY_TOKENS = 16
_LARGEST_GAP = {False: 2e-3, True: 0.15}
_NOTICEABLE = 1e-4


class SyncCheck:
    """One update can move a log-prob less than bfloat16 rounds it, so a small gap proves nothing.

    A sampler whose answer has not changed at all, while the learner's has, is stale too.
    """

    def __init__(self, sampler: Sampler, scorer: Scorer) -> None:
        self._sampler, self._scorer = sampler, scorer
        self._last: tuple[Completion, torch.Tensor] | None = None

    @torch.no_grad()
    def __call__(self) -> None:
        prompt = self._sampler.template.encode_prompt(Conversation.of_user(_PROMPT))
        [reply] = self._sampler.sample([SampleRequest(prompt, 0, _REPLY_TOKENS, 1.0)])
        row = TrainingSample(prompt, reply.token_ids, "pg")
        expected = self._scorer(Request([row], 1.0, detail=False)).logprobs.cpu()
        if not expected.isfinite().all():
            raise FloatingPointError("The model's logits are not finite: its weights are damaged.")
        gap = (expected - torch.tensor(reply.logprobs)).abs().mean().item()
        last, self._last = self._last, (reply, expected)
        unmoved = last and last[0] == reply and (last[1] - expected).abs().max() > _NOTICEABLE
        if unmoved or not gap < _LARGEST_GAP[self._scorer.model.bfloat16]:
            raise ValueError(
                "The sampler's weights are stale: after a sync its log-probs "
                + ("had not changed." if unmoved else f"were {gap:.3g} from the learner's.")
                + " Go on with rollout.engine=transformers."
            )
