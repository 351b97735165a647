import copy
import dataclasses
import math

import pytest
import torch

from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.scoring.scorer import Scorer
from agentgym_roleagent.settings.training import UpdateConfig
from agentgym_roleagent.trainers.learning import losses
from agentgym_roleagent.trainers.learning.learner import Learner
from agentgym_roleagent.types import TrainingSample

TEMPERATURE = 0.7


@pytest.fixture
def samples(sampler):
    """Free and restricted rows of unequal lengths and weights, with copies among them."""
    choices = tuple(map(sampler.template.encode_reply, ["go to desk 1", "look"]))
    requests = [
        SampleRequest(
            (5, 6, 7)[: 1 + n % 3], n, 20 if n % 2 else 2 + n // 3, TEMPERATURE, choices * (n % 2)
        )
        for n in range(16)
    ]
    return [
        TrainingSample(
            each.prompt_ids, each.token_ids, "pg", 1 + n % 4, n - 7.5, each.logprobs, each.allowed
        )
        for n, each in enumerate(sampler.sample(requests))
    ]


def update(model, samples, reference=None, temperature=TEMPERATURE, **settings):
    """Update a copy of the model; return the metrics, the last gradient and the copy."""
    model = CausalLM(copy.deepcopy(model.module))
    config = UpdateConfig(**{"learning_rate": 1e-2, "max_grad_norm": 1e9, **settings})
    learner = Learner(
        Scorer(model), config, temperature=temperature, reference=reference and Scorer(reference)
    )
    gradients = [None]
    learner.optimizer.parts[0].register_step_pre_hook(
        lambda *_: gradients.append(gradient_of(model))
    )
    return learner.update(samples, seed=0), gradients[-1], model


def gradient_of(model):
    return torch.cat([each.grad.flatten() for each in model.module.parameters()])


def weights_of(model):
    return torch.nn.utils.parameters_to_vector(model.module.parameters())


def test_the_first_updates_ratio_is_one_and_later_ones_are_not(model, samples):
    first, _, _ = update(model, samples)
    assert (first["ratio"], first["clipped"], first["updates"]) == (1, 0, 1)
    # The ratio to what the sampler saw is 1 too, so the temperature and the mask are the same.
    assert first["logprob_gap"] < 1e-5

    later, _, _ = update(model, samples, minibatch_size=8)
    assert later["updates"] == 2 and abs(later["ratio"] - 1) > 1e-3 and later["clipped"] > 0
    assert later["logprob_gap"] < 1e-5


def test_the_gap_shows_a_learner_that_differs_from_the_sampler(model, samples):
    unmasked = [dataclasses.replace(row, allowed=()) for row in samples]
    assert update(model, unmasked)[0]["logprob_gap"] > 0.1
    assert update(model, samples, temperature=1.0)[0]["logprob_gap"] > 0.01


def plain_gradient(model, reference, samples):
    """The loss as the docs state it, one unpadded row at a time."""

    def distributions(model, row):
        logits = model.module(torch.tensor([row.prompt_ids + row.token_ids[:-1]])).logits[0]
        logits = logits[len(row.prompt_ids) - 1 :] / (TEMPERATURE if row.loss == "pg" else 1)
        mask = torch.zeros_like(logits)
        for position, allowed in enumerate(row.allowed):
            mask[position] = -torch.inf
            mask[position, list(allowed)] = 0
        return torch.distributions.Categorical(logits=logits + mask)

    for row in samples:
        policy, tokens = distributions(model, row), torch.tensor(row.token_ids)
        logprobs = policy.log_prob(tokens)
        loss = -logprobs
        if row.loss == "pg":
            d = distributions(reference, row).log_prob(tokens).detach() - logprobs
            loss = row.advantage * loss + 0.5 * (d.exp() - d - 1) - 0.3 * policy.entropy()
        total = sum(each.weight * len(each.token_ids) for each in samples if each.loss == row.loss)
        (row.weight * loss.sum() / total).backward()
    return gradient_of(model)


def test_the_gradient_is_the_plain_one_at_any_microbatch_size(model, samples):
    _, _, reference = update(model, samples)
    assert len({(row.prompt_ids, row.token_ids) for row in samples}) < len(samples)
    samples += [TrainingSample((5,), (8, 9), "ce"), TrainingSample((6, 7), (9,), "ce", 3.0)]
    gradients = [
        update(model, samples, reference, microbatch_size=size, kl_weight=0.5, entropy_weight=0.3)[
            1
        ]
        for size in (1, 3, 64)
    ]
    expected = plain_gradient(model, reference, samples)
    assert expected.norm() > 1
    for gradient in gradients:
        torch.testing.assert_close(gradient, expected, atol=1e-5, rtol=1e-4)


def test_the_gradient_is_clipped(model, samples):
    metrics, gradient, _ = update(model, samples, max_grad_norm=0.1)
    assert metrics["grad_norm"] > 1 and gradient.norm().item() == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_non_finite_step_leaves_the_weights_and_the_optimiser_alone(model, samples, poison):
    _, _, expected = update(model, samples)
    learner = Learner(
        Scorer(model), UpdateConfig(learning_rate=1e-2, max_grad_norm=1e9), temperature=TEMPERATURE
    )
    before = weights_of(model)
    with pytest.warns(UserWarning, match="not finite"):
        metrics = learner.update([dataclasses.replace(samples[0], advantage=poison), *samples], 0)
    assert (metrics["updates"], metrics["skipped_updates"]) == (0, 1)
    assert torch.equal(weights_of(model), before)
    learner.update(samples, 0)
    assert torch.equal(weights_of(model), weights_of(expected))


def test_clipping_worked_out_on_paper():
    ratios = torch.tensor([1.5, 1.1, 0.5, 0.5, 2.0, 5.0])
    advantages = torch.tensor([2.0, 2.0, 2.0, -2.0, -2.0, -2.0])
    loss = losses.clipped_policy_loss(ratios.log(), advantages, low=0.2, high=0.28, dual=3)
    assert loss.tolist() == pytest.approx([-2.56, -2.2, -1.0, 1.6, 4.0, 6.0])
