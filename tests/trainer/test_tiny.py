"""The tiny model's vocabulary, its context, and names that it can only copy."""

import json

import pytest
import torch
import transformers
from training import QUICK, episodes, train

from agentgym_roleagent.envs.webshop.env import WebShopEnv
from agentgym_roleagent.llm.local.model import placement
from agentgym_roleagent.llm.local.model.tiny import build_tiny, freeze_names
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers.learning.policy import Policy

SHOP = [
    "webshop-cpu-unseen",
    "model.tiny_width=32",
    "warm_start.episodes=30",
    "warm_start.batch_size=2",
    "update.weight_decay=0",
    "iterations=0",
    "eval.tasks=6",
]


def test_the_vocabulary_and_the_context_are_settings(tmp_path):
    train(tmp_path, *QUICK, "iterations=0", "model.tiny_vocabulary=300", "model.tiny_context=4096")
    saved = json.loads((tmp_path / "model/config.json").read_text())
    assert (saved["vocab_size"], saved["max_position_embeddings"]) == (300, 4096)


def test_names_keep_their_embeddings_and_change_from_one_example_to_the_next(tmp_path, batches):
    for steps in (1, 6):
        train(tmp_path / str(steps), *SHOP, f"warm_start.steps={steps}")
    early, late = (
        Policy(load_config(SHOP[0], [f"model.name={tmp_path / steps / 'model'}"])) for steps in "16"
    )
    tables = [each.model.module.get_input_embeddings().weight for each in (early, late)]
    moved = {*(tables[0] != tables[1]).any(1).nonzero()[:, 0].tolist()}
    assert moved and late.names and not moved & {*late.names}

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "6/model")
    rows = [row for batch in batches for row in batch]
    requests = [tokenizer.decode(row.prompt_ids) for row in rows]
    assert all("price lower than" in each and ".00 dollars" not in each for each in requests)
    # A name is the same one wherever it comes in an example, so the query still quotes the request.
    assert all({*row.prompt_ids} & {*late.names} <= {*row.token_ids} for row in rows)

    for episode in episodes(tmp_path / "6", "eval-00000"):
        assert episode.steps[0].response.command.startswith(f"search[{episode.task.description}; ")


def test_what_an_env_lists_becomes_tokens_though_no_episode_shows_it(tmp_path, monkeypatch):
    listed = ["click[never seen colour]"]
    monkeypatch.setattr(WebShopEnv, "vocabulary", lambda self: listed)
    train(tmp_path, "webshop-cpu", *SHOP[1:], "warm_start.steps=1")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    assert "never seen colour" in [tokenizer.decode(each) for each in tokenizer.encode(listed[0])]


def test_a_copier_starts_with_equally_long_embeddings_and_passes_them_on():
    module, _ = build_tiny(["go to desk"], layers=1, width=32, seed=0, phrases="go to", copies=True)
    lengths = module.get_input_embeddings().weight.norm(dim=1)
    torch.testing.assert_close(lengths.min(), lengths.max())
    attention = module.model.layers[0].self_attn
    torch.testing.assert_close(attention.o_proj.weight @ attention.v_proj.weight, torch.eye(32) / 4)


@pytest.mark.parametrize(("has_it", "is_large"), [(True, True), (True, False), (False, True)])
def test_a_cpu_uses_its_bfloat16_for_a_large_model_alone(tiny, monkeypatch, has_it, is_large):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: has_it)
    monkeypatch.setattr(tiny[0], "num_parameters", lambda: 135_000_000 if is_large else 180_000)
    assert placement.place(tiny[0], "cpu", "auto").bfloat16 == (has_it and is_large)


def test_a_pretrained_model_has_no_names(tiny):
    with pytest.raises(ValueError, match="would spoil a pretrained model"):
        freeze_names(tiny[0], transformers.ByT5Tokenizer(), "a")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("model.tiny_learnt_words=(", "not a regular expression"),
        ("model.tiny_learnt_words=a", "needs tiny_phrases"),
    ],
)
def test_mistakes_are_named(setting, cause):
    with pytest.raises(ValueError, match=cause):
        load_config(None, [setting])
