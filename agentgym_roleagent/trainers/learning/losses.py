"""The per-token terms of the loss. Every argument has one entry a token."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from agentgym_roleagent._functions import Function, wrong_result
from agentgym_roleagent.llm.local.model.tensors import send
from agentgym_roleagent.settings.training import UpdateConfig

PolicyLoss = Callable[[Tensor, Tensor, Tensor, Sequence[int]], Tensor]

# Keeps exp() finite where a token's probability has moved a long way.
_MAX_LOG_RATIO = 20.0


def policy_loss(settings: UpdateConfig) -> PolicyLoss:
    """From log-probs, old log-probs, advantages and the replies' lengths to losses."""
    own, low, high = settings.policy_loss, settings.clip_low, settings.clip_high

    def loss(logprobs: Tensor, old: Tensor, advantages: Tensor, lengths: Sequence[int]) -> Tensor:
        if own is not None:
            more = {"replies": reply_numbers(lengths, old.device)} if own.takes("replies") else {}
            return _checked(own, own(logprobs, old, advantages, **more), logprobs)
        if settings.loss == "gspo":
            return gspo_loss(
                logprobs - old, advantages, reply_numbers(lengths, old.device), low, high
            )
        if settings.loss == "cispo":
            return cispo_loss(logprobs, old, advantages, low, high)
        return clipped_policy_loss(logprobs - old, advantages, low, high, settings.dual_clip)

    return loss


def _checked(function: Function, result: object, logprobs: Tensor) -> Tensor:
    if not (isinstance(result, Tensor) and result.requires_grad and result.shape == logprobs.shape):
        wanted = "a tensor with a loss for each token, and a gradient for the log-probs"
        raise wrong_result("policy loss", function, wanted, result)
    return result


def reply_numbers(lengths: Sequence[int], device: torch.device) -> Tensor:
    return send(np.repeat(np.arange(len(lengths)), lengths), device)


def reply_means(values: Tensor, replies: Tensor) -> Tensor:
    """For each token, the mean over its reply."""
    zeros = torch.zeros_like(values)
    counts = zeros.index_add(0, replies, torch.ones_like(values))
    return zeros.index_add(0, replies, values)[replies] / counts[replies]


def gspo_loss(
    log_ratio: Tensor, advantages: Tensor, replies: Tensor, low: float, high: float
) -> Tensor:
    """GSPO (arXiv 2507.18071): each token has its reply's ratio, and its own gradient."""
    held = log_ratio.detach()
    ratio = (log_ratio - held + reply_means(held, replies).clamp(max=_MAX_LOG_RATIO)).exp()
    return _clipped(ratio, advantages, low, high)


def cispo_loss(
    logprobs: Tensor, old: Tensor, advantages: Tensor, low: float, high: float
) -> Tensor:
    """CISPO (arXiv 2506.13585): the clipped ratio is only a weight, so no token is dropped."""
    return -(logprobs.detach() - old).exp().clamp(1 - low, 1 + high) * advantages * logprobs


def clipped_policy_loss(
    log_ratio: Tensor, advantages: Tensor, low: float, high: float, dual: float
) -> Tensor:
    """-min(r·A, clip(r, 1 - low, 1 + high)·A), and at most -dual·A where A < 0."""
    ratio = log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    loss = _clipped(ratio, advantages, low, high)
    return torch.where(advantages < 0, torch.minimum(loss, -advantages * dual), loss)


def _clipped(ratio: Tensor, advantages: Tensor, low: float, high: float) -> Tensor:
    return torch.maximum(-advantages * ratio, -advantages * ratio.clamp(1 - low, 1 + high))


def kl_k3(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """e^d - d - 1, with d = log pi_ref - log pi."""
    difference = (reference_logprobs - logprobs).clamp(max=_MAX_LOG_RATIO)
    return difference.expm1() - difference
