"""The per-token terms of the loss. Every argument has one entry a token."""

from collections.abc import Callable

import torch

from agentgym_roleagent._functions import wrong_result
from agentgym_roleagent.runs.config import UpdateConfig

PolicyLoss = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]

# Keeps exp() finite where a token's probability has moved a long way.
_MAX_LOG_RATIO = 20.0


def policy_loss(settings: UpdateConfig) -> PolicyLoss:
    """The user's, or else the clipped one: (log-probs, old log-probs, advantages) to losses."""

    def loss(logprobs: torch.Tensor, old: torch.Tensor, advantages: torch.Tensor) -> torch.Tensor:
        if settings.policy_loss is None:
            bounds = settings.clip_low, settings.clip_high, settings.dual_clip
            return clipped_policy_loss(logprobs - old, advantages, *bounds)
        result = settings.policy_loss(logprobs, old, advantages)
        has_a_gradient = isinstance(result, torch.Tensor) and result.requires_grad
        if not has_a_gradient or result.shape != logprobs.shape:
            wanted = "a tensor with a loss for each token, and a gradient for the log-probs"
            raise wrong_result("policy loss", settings.policy_loss, wanted, result)
        checked: torch.Tensor = result
        return checked

    return loss


def clipped_policy_loss(
    log_ratio: torch.Tensor, advantages: torch.Tensor, low: float, high: float, dual: float
) -> torch.Tensor:
    """-min(r·A, clip(r, 1 - low, 1 + high)·A), and at most -dual·A where A < 0."""
    ratio = log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    loss = torch.maximum(-advantages * ratio, -advantages * ratio.clamp(1 - low, 1 + high))
    return torch.where(advantages < 0, torch.minimum(loss, -advantages * dual), loss)


def kl_k3(logprobs: torch.Tensor, reference_logprobs: torch.Tensor) -> torch.Tensor:
    """e^d - d - 1, with d = log pi_ref - log pi."""
    difference = (reference_logprobs - logprobs).clamp(max=_MAX_LOG_RATIO)
    return difference.expm1() - difference
