"""Rows that share prefixes, and the gradient that the learner takes from rows."""

import copy
import random

import torch

from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler
from agentgym_roleagent.llm.local.scoring.scorer import Scorer
from agentgym_roleagent.settings.training import UpdateConfig
from agentgym_roleagent.trainers.learning.learner import Learner
from agentgym_roleagent.types import TrainingSample


def rows_for(module, tokenizer):
    """Prompts that share long and short prefixes, and replies of many lengths, some equal."""
    rng = random.Random(0)
    stem = tuple(rng.choices(range(2, 200), k=70))
    prompts = [stem[: rng.choice([1, 5, 40, 70])] + (rng.randrange(3),) * n for n in range(8)] * 3
    requests = [SampleRequest(p, n % 20, 1 + n % 7 * 3, 1.0) for n, p in enumerate(prompts)]
    completions = TransformersSampler(CausalLM(copy.deepcopy(module)), tokenizer).sample(requests)
    return [
        TrainingSample(each.prompt_ids, each.token_ids, "pg", 1 + n % 2, n % 3 - 1.0, each.logprobs)
        for n, each in enumerate(completions + completions[:3])
    ]


def learn(module, rows, *, pack=True, flash=False, checkpoint=False, learner=(), **settings):
    """Return the last gradient, the tokens that the first layer read, and the metrics."""
    model = CausalLM(copy.deepcopy(module), pack=pack)
    assert model.packed == pack
    model.flash = flash
    if checkpoint:
        model.checkpoint_layers()
    config = UpdateConfig(**{"entropy_weight": 0, "max_grad_norm": 1e9, **settings})
    made, gradients, read = Learner(Scorer(model), config, **dict(learner)), [], []
    made.optimizer.parts[0].register_step_pre_hook(
        lambda *_: gradients.append(
            torch.cat([w.grad.flatten() for w in model.module.parameters()])
        )
    )
    model.layers[0].mlp.register_forward_pre_hook(lambda _, x: read.append(x[0][..., 0].numel()))
    metrics = made.update(rows, seed=0)
    return gradients[-1], sum(read), metrics


def assert_same(gradient, expected):
    assert expected.norm() > 0.1
    torch.testing.assert_close(gradient, expected, atol=2e-5, rtol=1e-3)
