"""Small random models, requests for them, and what a plain forward pass makes of the replies."""

import random

import torch
import transformers

from agentgym_roleagent.llm.interfaces import Lease, SampleRequest

PACKABLE = ["llama", "mistral", "olmo2", "qwen2", "qwen3", "smollm3"]
_WINDOW = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_LONGROPE = {
    "rope_type": "longrope",
    "original_max_position_embeddings": 70,
    "short_factor": [1.0] * 4,
    "long_factor": [1.0, 2.0, 3.0, 4.0],
}
OTHER_FAMILIES = {
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
    },
    "gemma3_text": {**_WINDOW, "final_logit_softcapping": 2.0},
    "gemma4_text": {
        "sliding_window": 6,
        "layer_types": 2 * _WINDOW["layer_types"],
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "global_head_dim": 8,
        "hidden_size_per_layer_input": 4,
        "vocab_size_per_layer_input": 512,
    },
    "gpt_oss": {**_WINDOW, "num_local_experts": 2, "num_experts_per_tok": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "granite": {"logits_scaling": 2.0},
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention"],
        "mamba_n_heads": 4,
        "mamba_d_state": 4,
        "mamba_chunk_size": 8,
        "num_local_experts": 0,
        "shared_intermediate_size": 32,
    },
    "phi3": {"rope_parameters": _LONGROPE, "original_max_position_embeddings": 70},
    "olmo3": _WINDOW,
}
"""Models that run in padded batches."""


def build(architecture, vocabulary, **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))
    window = {"sliding_window": None} if architecture == "mistral" else {}
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=vocabulary, **{**sizes, **heads, **ids, **window, **changes}
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def varied_requests(count, *, restricted=False, seed=0):
    """Prompts that share prefixes or are equal, of 1 to 300 tokens, for replies of 1 to 30."""
    rng, requests = random.Random(seed), []
    stems = [tuple(rng.choices(range(2, 200), k=290)) for _ in range(2)]
    for number in range(count):
        ending = tuple(rng.choices(range(2, 4), k=rng.choice([0, 1, 10])))
        prompt = rng.choice(stems)[: rng.choice([1, 2, 40, 40, 70, 70, 290])] + ending
        lengths = rng.choices([1, 3, 7, 8, 9, 17], k=rng.choice([0, 1, 5]) if restricted else 0)
        choices = tuple(tuple(rng.choices(range(2, 5), k=length)) for length in lengths)
        temperature = rng.choice([0, 0.7, 1.0])
        requests.append(SampleRequest(prompt, number, rng.randint(1, 30), temperature, choices))
    return requests


def converse(sampler, turns=6):
    """The requests and completions of three conversations that grow at uneven rates."""
    rng, played = random.Random(0), []
    texts = {Lease(): tuple(range(2, 2 + length)) for length in (3, 20, 20)}
    with sampler.session():
        for turn in range(turns):
            requests = [
                SampleRequest(text, 10 * turn + number, 2 + number, 0.7, lease=lease)
                for number, (lease, text) in enumerate(texts.items())
            ]
            for request, reply in zip(requests, sampler.sample(requests), strict=True):
                news = tuple(rng.choices(range(2, 200), k=rng.choice([1, 25, 40])))
                texts[request.lease] += reply.token_ids + news
                played.append((request, reply))
    return played


@torch.no_grad()
def plain_logprobs(module, request, completion):
    ids = torch.tensor([completion.prompt_ids + completion.token_ids[:-1]], device=module.device)
    logits = module(ids).logits[0, len(completion.prompt_ids) - 1 :] / (request.temperature or 1)
    for position, allowed in enumerate(completion.allowed):
        logits[position, [each not in allowed for each in range(logits.shape[1])]] = -torch.inf
    return logits.log_softmax(-1)[range(len(logits)), completion.token_ids].tolist()


def dense_flash(query, key, value, starts, longest, scale, used=None):
    """`attention.flash` by a mask. A test on a GPU holds the real kernel to this."""
    query_starts, key_starts = starts
    queries, keys = (torch.arange(each.shape[0], device=query.device) for each in (query, key))
    owners = (queries[:, None] >= query_starts[1:]).sum(1)
    if used is None:
        ends = key_starts[owners + 1] - (query_starts[owners + 1] - 1 - queries)
    else:
        ends = key_starts[owners] + used[owners]
    visible = (keys >= key_starts[owners][:, None]) & (keys < ends[:, None])
    key, value = (
        each.repeat_interleave(query.shape[1] // key.shape[1], 1) for each in (key, value)
    )
    scores = torch.einsum("qhw,khw->hqk", query, key) * scale
    weights = scores.masked_fill(~visible, -torch.inf).softmax(-1)
    return torch.einsum("hqk,khw->qhw", weights, value).contiguous()
