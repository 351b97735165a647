"""The per-token terms of the loss. Every argument has one entry a token."""

import torch

# Keeps exp() finite where a token's probability has moved a long way.
_MAX_LOG_RATIO = 20.0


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
