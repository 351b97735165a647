"""Each way of saving work leaves the gradient as a plain forward and backward pass gives it."""

import copy
import dataclasses

import pytest
import torch
from gradients import assert_same, learn, rows_for
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import PACKABLE, build, dense_flash

from agentgym_roleagent.llm.local.model import attention, causal_lm, linear_layers
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.scoring import scorer, tree_layouts
from agentgym_roleagent.llm.local.scoring.prefix_tree import PrefixTree, packs
from agentgym_roleagent.llm.local.scoring.scorer import Scorer

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9).map(tuple), min_size=1)


@given(SEQUENCES, st.integers(1, 20))
def test_a_tree_holds_each_prefix_once_and_packs_keep_their_budget(sequences, budget):
    tree = PrefixTree(sequences)
    assert len(tree.tokens) == len({s[:end] for s in sequences for end in range(1, len(s) + 1)})
    for sequence in sequences:
        path = tree.paths[sequence]
        assert [(tree.positions[at], tree.tokens[at]) for at in path] == [*enumerate(sequence)]
    groups = packs(sequences, budget)
    assert [each for group in groups for each in group] == sorted({*sequences})
    assert all(len(PrefixTree(group).tokens) <= budget or len(group) == 1 for group in groups)


def test_known_tokens_take_none_of_a_packs_budget():
    sequences = [(1,) * 10, (2,) * 10, (3,) * 10]
    assert len(packs(sequences, 10)) == 3
    assert len(packs(sequences, 10, known=dict.fromkeys(sequences, 7))) == 1


@given(SEQUENCES, st.integers(0, 8))
def test_a_tree_borrows_known_tokens_in_place_of_computing_them(sequences, cached):
    known = {each: min(cached, len(each) - 1) for each in sequences}
    tree = PrefixTree(sequences, known)
    nodes = [*zip(tree.positions, tree.tokens, strict=True)]
    nodes += [node for each, count in tree.borrowed.items() for node in enumerate(each[:count])]
    for sequence in sequences:
        assert [nodes[at] for at in tree.paths[sequence]] == [*enumerate(sequence)]
        assert 1 <= tree.own[sequence] <= len(sequence) - known[sequence]


def plain_gradient(module, rows, importance=lambda ratio: 1):
    module = copy.deepcopy(module)
    total = sum(row.weight * len(row.token_ids) for row in rows)
    for row in rows:
        logits = module(torch.tensor([row.prompt_ids + row.token_ids[:-1]])).logits[0]
        logprobs = logits[-len(row.token_ids) :].log_softmax(-1)[
            range(len(row.token_ids)), row.token_ids
        ]
        weights = importance((logprobs.detach() - torch.tensor(row.sampler_logprobs)).exp())
        (-row.weight * row.advantage * (weights * logprobs).sum() / total).backward()
    return torch.cat([each.grad.flatten() for each in module.parameters()])


@pytest.fixture
def module(tiny):
    return build("qwen2", len(tiny[1]))


@pytest.fixture
def rows(module, tiny):
    return rows_for(module, tiny[1])


@pytest.mark.parametrize("architecture", PACKABLE)
def test_shared_prefixes_are_read_once(tiny, architecture):
    module = build(architecture, len(tiny[1]))
    rows = rows_for(module, tiny[1])
    gradient, read, metrics = learn(module, rows)
    assert_same(gradient, plain_gradient(module, rows))
    assert metrics["logprob_gap"] < 1e-5
    padded, read_padded, _ = learn(module, rows, pack=False)
    assert_same(padded, gradient)
    assert read < read_padded / 3


def test_a_wide_models_tree_is_cut_into_blocks(module, tiny, monkeypatch):
    monkeypatch.setattr(causal_lm, "_WIDE", 0)
    monkeypatch.setattr(tree_layouts, "_BLOCK", 16)
    monkeypatch.delattr(tree_layouts, "BatchedTreeLayout")
    rows = rows_for(module, tiny[1])
    gradient, _, metrics = learn(module, rows, microbatch_tokens=90)
    assert_same(gradient, plain_gradient(module, rows))
    assert metrics["logprob_gap"] < 1e-5


def test_a_tree_laid_out_for_flash_attention(module, rows, monkeypatch):
    monkeypatch.setattr(attention, "flash", dense_flash)
    assert_same(learn(module, rows, flash=True)[0], plain_gradient(module, rows))


@pytest.mark.parametrize("pack", [True, False])
def test_a_token_budget_chunked_logits_and_checkpointing(module, rows, pack, monkeypatch):
    expected, read, _ = learn(module, rows, pack=pack)
    assert_same(learn(module, rows, pack=pack, microbatch_tokens=60)[0], expected)
    gradient, read_twice, _ = learn(module, rows, pack=pack, checkpoint=True)
    assert_same(gradient, expected)
    assert read_twice == 2 * read
    monkeypatch.setitem(scorer._LOGITS_AT_ONCE, "cpu", 7 * module.config.vocab_size)
    assert_same(learn(module, rows, pack=pack)[0], expected)


def test_rows_with_no_advantage_are_skipped_only_if_they_have_no_gradient(module, rows):
    gradient, read, _ = learn(module, rows)
    nearly, read_all, _ = learn(module, rows, entropy_weight=1e-12)
    assert_same(gradient, nearly)
    assert read < read_all
    idle = [dataclasses.replace(row, advantage=0.0) for row in rows]
    assert learn(module, idle)[1] == 0 and learn(module, idle)[2]["updates"] == 1
    other = Scorer(CausalLM(build("llama", module.config.vocab_size)))
    assert learn(module, idle, learner={"reference": other})[0].norm() > 0


def test_an_exact_samplers_logprobs_replace_the_old_policys_pass(module, rows):
    settings = {"minibatch_size": 9, "learning_rate": 1e-3}
    expected, read_more, metrics = learn(module, rows, **settings)
    gradient, read, _ = learn(module, rows, learner={"exact_sampler": True}, **settings)
    assert_same(gradient, expected)
    assert read < read_more and metrics["clipped"] > 0


def test_importance_weights_are_truncated(module, rows):
    shifted = [
        dataclasses.replace(r, sampler_logprobs=tuple(p + n % 4 - 2 for p in r.sampler_logprobs))
        for n, r in enumerate(rows)
    ]
    gradient, _, metrics = learn(module, shifted, learner={"importance_cap": 3.0})
    assert_same(gradient, plain_gradient(module, shifted, lambda ratio: ratio.clamp(max=3)))
    assert 0 < metrics["importance_capped"] < 1
    assert not torch.allclose(gradient, learn(module, shifted)[0], atol=1e-3)


def test_decoding_with_the_weight_first_gives_the_same_logprobs(module, tiny, monkeypatch):
    for layer in module.model.layers:
        torch.nn.init.normal_(layer.self_attn.q_proj.bias)
    monkeypatch.setattr(linear_layers, "_LARGE_WEIGHT", 0)
    assert learn(module, rows_for(module, tiny[1]))[2]["logprob_gap"] < 1e-5


def test_a_frozen_model_in_bfloat16_is_smaller_and_scores_the_same(module, rows):
    model, frozen = (CausalLM(copy.deepcopy(module), bfloat16=True) for _ in range(2))
    frozen.freeze()
    request = scorer.Request(rows, 1.0, detail=False)
    assert torch.equal(Scorer(model)(request).logprobs, Scorer(frozen)(request).logprobs)
    assert frozen.layers[0].mlp.up_proj.weight.dtype == torch.bfloat16
    before = [*frozen.module.parameters()]
    with frozen.decoding():
        assert frozen.module.lm_head.weight.dtype == torch.bfloat16
        assert torch.equal(Scorer(model)(request).logprobs, Scorer(frozen)(request).logprobs)
    assert all(a is b for a, b in zip(before, frozen.module.parameters(), strict=True))
