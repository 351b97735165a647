"""A model that is not a plain causal stack either trains, or is refused by name at the start."""

import copy

import peft
import pytest
import torch
import transformers
from tiny_models import OTHER_FAMILIES
from training import RECYCLING, invoke, train, weights

from agentgym_roleagent.llm.local.model import pretrained

pytestmark = pytest.mark.filterwarnings("ignore:Most replies were cut off")

QUICK = [
    RECYCLING,
    "warm_start.steps=1",
    "warm_start.episodes=4",
    "warm_start.batch_size=2",
    "rollout.tasks=1",
    "rollout.group_size=2",
    # Free tokens, unlike forced ones, show a gap between the sampler and the learner.
    "rollout.restrict_actions=false",
    "rollout.max_new_tokens=16",
    "env.max_episode_steps=3",
    "eval.tasks=1",
    "update.learning_rate=1e-2",
    "model.gradient_checkpointing=true",
]
SMALL = {"vocab_size": 320, "hidden_size": 32, "num_hidden_layers": 2, "pad_token_id": 0}
ATTENTION = {
    **SMALL,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "intermediate_size": 32,
}
GEMMA = {**ATTENTION, "sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
}
TRAINABLE = {
    "gemma3_text": GEMMA,
    "gemma3": {"text_config": GEMMA, "vision_config": VISION, "mm_tokens_per_image": 4},
    "qwen3_moe": {
        **ATTENTION,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
    },
    "llama4_text": {**ATTENTION, "intermediate_size_mlp": 32, "num_local_experts": 2},
    "lfm2": {**ATTENTION, "layer_types": ["conv", "full_attention"]},
    "mamba": {**SMALL, "num_hidden_layers": 1, "state_size": 4},
}


@pytest.fixture
def save(tmp_path, tiny):
    """Writes a random model, and returns its folder."""

    def write(kind, settings, auto=transformers.AutoModelForCausalLM):
        torch.manual_seed(0)
        folder = tmp_path / "start"
        # Some releases of transformers write to the nested settings.
        config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(settings))
        auto.from_config(config).save_pretrained(folder)
        tiny[1].save_pretrained(folder)
        return folder

    return write


@pytest.mark.parametrize("kind", ["gemma3_text", "gemma3", "qwen3_moe", "lfm2"])
def test_it_trains_and_resumes(tmp_path, save, kind):
    settings = [*QUICK, f"model.name={save(kind, TRAINABLE[kind])}"]
    _, rows = train(tmp_path / "whole", *settings, "iterations=2")
    assert rows[1]["logprob_gap"] < 1e-4 and rows[1]["kl"] > 1e-6
    train(tmp_path / "parts", *settings, "iterations=1")
    train(tmp_path / "parts", "--resume", "iterations=2")
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")


@pytest.mark.parametrize("kind", ["gemma3", "qwen3_moe", "llama4_text", "mamba"])
def test_it_trains_an_adapter_that_peft_loads(tmp_path, save, kind):
    run, start = tmp_path / "run", save(kind, TRAINABLE[kind])
    train(run, *QUICK, f"model.name={start}", "model.lora_rank=2", "iterations=1")
    _, rows = train(run, "--resume", "iterations=2")
    assert rows[0]["kl"] < 1e-9 < rows[1]["kl"] and rows[1]["logprob_gap"] < 1e-4
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(run / "checkpoints/00002/adapter")
    merged, ids = pretrained.load_saved(run / "model")[0], torch.tensor([[5, 6, 7]])
    torch.testing.assert_close(adapted(ids).logits, merged(ids).logits, atol=1e-5, rtol=1e-4)


def test_qwen3_5_trains_in_conversations_and_says_that_it_loses_its_vision(tmp_path, save):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    parts = {"text_config": ATTENTION | OTHER_FAMILIES["qwen3_5_text"], "vision_config": vision}
    start = save("qwen3_5", parts, transformers.AutoModelForImageTextToText)
    with pytest.warns(UserWarning, match="without its vision tower"):
        pretrained.load_to_train(str(start), (), seed=0)
    settings = [f"model.name={start}", "prompt.history=all", "iterations=2"]
    _, rows = train(tmp_path / "run", *QUICK, *settings)
    assert rows[1]["logprob_gap"] < 1e-4 and rows[1]["kl"] > 1e-6
    assert pretrained.load_saved(tmp_path / "run/model")[0].config.model_type == "qwen3_5_text"


T5 = {"vocab_size": 320, "d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 2, "num_layers": 1}
BART = {"vocab_size": 320, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
XLNET = {"vocab_size": 320, "d_model": 16, "d_inner": 16, "n_head": 2, "n_layer": 1}
LLAVA = {"text_config": ATTENTION, "vision_config": VISION}
REFUSED = [
    ("t5", T5, "is an encoder-decoder"),
    ("bart", BART, "is an encoder-decoder"),
    ("bert", ATTENTION, "attends to later tokens"),
    ("bert-generation", ATTENTION, "attends to later tokens"),
    ("xlnet", XLNET, "attends to later tokens"),
    ("gemma3_text", {**GEMMA, "use_bidirectional_attention": True}, "attends to later tokens"),
    ("qwen3", {**ATTENTION, "is_causal": False}, "attends to later tokens"),
    ("llava", LLAVA, "has no causal language model"),
    ("llama", ATTENTION, "has no weights for lm_head"),
]


@pytest.mark.parametrize(("kind", "settings", "fault"), REFUSED, ids=[each[0] for each in REFUSED])
def test_it_is_refused_before_anything_is_written(tmp_path, save, kind, settings, fault):
    start = save(kind, settings, transformers.AutoModel)
    result = invoke(tmp_path / "run", *QUICK, f"model.name={start}")
    assert result.exit_code == 1
    assert f"({kind}) {fault}" in " ".join(result.output.split())
    assert not (tmp_path / "run").exists()


def test_bert_made_causal_is_not_refused(save):
    module, _ = pretrained.load_saved(save("bert", {**ATTENTION, "is_decoder": True}))
    first, second = module(torch.tensor([[5, 6, 7], [5, 6, 8]])).logits
    torch.testing.assert_close(first[:2], second[:2])


def test_a_folder_with_only_an_adapter_loads(tmp_path, save):
    module, tokenizer = pretrained.load_saved(save("qwen2", ATTENTION))
    adapted = peft.get_peft_model(module, peft.LoraConfig(init_lora_weights=False))
    for part in (adapted, tokenizer):
        part.save_pretrained(tmp_path / "adapter")
    loaded, ids = pretrained.load_saved(tmp_path / "adapter")[0], torch.tensor([[5, 6, 7]])
    torch.testing.assert_close(loaded(ids).logits, adapted(ids).logits)
