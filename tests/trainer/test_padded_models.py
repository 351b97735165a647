"""A model that runs in padded batches reads a conversation once, and makes few logits."""

import copy
import dataclasses

import pytest
import torch
from tiny_models import OTHER_FAMILIES, build, converse, plain_logprobs

from agentgym_roleagent.llm.interfaces import Lease, SampleRequest
from agentgym_roleagent.llm.local.model import attention
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.sampling import kept_caches
from agentgym_roleagent.llm.local.sampling.kept_caches import TAIL
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler
from agentgym_roleagent.llm.local.scoring.scorer import Request, Scorer
from agentgym_roleagent.trainers.samples import joined
from agentgym_roleagent.types import TrainingSample


def make(family, tokenizer, **changes):
    module = build(family, len(tokenizer), **OTHER_FAMILIES[family] | changes)
    return module, TransformersSampler(CausalLM(module), tokenizer)


def assert_plain(module, played):
    for request, reply in played:
        assert reply.logprobs == pytest.approx(plain_logprobs(module, request, reply), abs=2e-4)


@pytest.mark.parametrize("family", OTHER_FAMILIES)
def test_a_conversation_is_read_about_once_and_gives_the_plain_logprobs(tiny, family):
    module, sampler = make(family, tiny[1])
    played = converse(sampler, turns=10)
    final = sum(len(request.prompt_ids) for request, _ in played[-3:])
    again = sum(TAIL + len(reply.token_ids) for _, reply in played)
    if family == "phi3":
        # It reads again where its positions are rescaled, and one pass cannot span that.
        again += 3 * 3 * 70
        played = [pair for pair in played if not 60 < len(pair[0].prompt_ids) <= 70 + TAIL]
    assert sampler.computed_tokens <= final + again
    assert_plain(module, played)


@pytest.mark.parametrize("family", OTHER_FAMILIES)
def test_the_learner_agrees_and_makes_logits_only_for_replies(tiny, family):
    module, sampler = make(family, tiny[1])
    played, sizes = converse(sampler, turns=2), []
    rows = [
        row
        for first in range(3)
        for row in joined(
            TrainingSample(reply.prompt_ids, reply.token_ids, "pg", 1.0, 1.0, reply.logprobs)
            for _, reply in played[first::3]
        )
    ]
    head = module.get_output_embeddings()
    head.register_forward_hook(lambda _, __, logits: sizes.append(logits[..., 0].numel()))
    found = Scorer(CausalLM(module))(Request(rows, 0.7, detail=False)).logprobs
    sampled = [each for row in rows for each in row.sampler_logprobs]
    assert len(rows) == 3 and sizes == [len(sampled)]
    assert found.tolist() == pytest.approx(sampled, abs=2e-4)


def test_side_questions_and_a_rewritten_history(tiny):
    module, sampler = make("qwen3_5_text", tiny[1])
    text, played = tuple(range(2, 200)), []
    acting = SampleRequest(text[:100], 0, 2, 1.0, lease=Lease())

    def cost(*prompts, **changes):
        before = sampler.computed_tokens
        requests = [dataclasses.replace(acting, prompt_ids=each, **changes) for each in prompts]
        played.extend(zip(requests, sampler.sample(requests), strict=True))
        return sampler.computed_tokens - before

    with sampler.session():
        assert cost(text[:100]) >= 100
        assert cost(text[:95] + (7,) * 40, is_aside=True) < 60
        assert cost(text[:120]) < 40
        assert cost(*((*text[:end], 7, 7) for end in (110, 90, 70)), is_aside=True) < 160
        assert cost((9, *text[1:130])) >= 130
    assert cost((9, *text[1:140])) >= 140
    assert_plain(module, played)


def test_a_model_whose_cache_cannot_be_joined_reads_again(tiny, monkeypatch):
    stacked = kept_caches._stacked
    monkeypatch.setattr(kept_caches, "_stacked", lambda parts, *how: stacked(parts[::-1], *how))
    module, sampler = make("gemma3_text", tiny[1])
    assert_plain(module, converse(sampler))


def test_sessions_nest_for_a_model_with_large_layers(tiny):
    module, sampler = make("granite", tiny[1], intermediate_size=4096)
    assert_plain(module, converse(sampler, turns=2))
    assert not any("forward" in vars(each) for each in module.modules())
    assert module(torch.tensor([[5]])).logits.requires_grad


@pytest.mark.parametrize("family", ["gemma3_text", "olmo3"])
def test_attention_skips_what_is_beyond_a_window_and_keeps_the_gradient(tiny, family, monkeypatch):
    plain = build(family, len(tiny[1]), **OTHER_FAMILIES[family])
    model, widths, usual = CausalLM(copy.deepcopy(plain)), [], attention._USUAL

    def spy(module, query, key, *rest, **options):
        widths.extend([key.shape[2]] if options.get("sliding_window") else [])
        return usual(module, query, key, *rest, **options)

    monkeypatch.setattr(attention, "BAND", 16)
    monkeypatch.setattr(attention, "_USUAL", spy)
    ids, mask = model.pad_left([tuple(range(2, 122)), tuple(range(5, 75))])
    positions = (mask.cumsum(-1) - 1).clamp(min=0)
    found = model.forward(ids, mask, 0)[0][mask.bool()]
    exact = plain.eval()(ids, mask, position_ids=positions).logits[mask.bool()]
    torch.testing.assert_close(found, exact, atol=1e-4, rtol=1e-4)
    for logits in (found, exact):
        logits.logsumexp(-1).mean().backward()
    for ours, theirs in zip(model.module.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-3)
    assert max(widths) < 16 + plain.config.sliding_window < 120
