import collections
import dataclasses
import math

import pytest
import torch
import transformers
from tiny_models import plain_logprobs

from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.llm.interfaces import Lease, SampleRequest
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.sampling.local_sampler import ContextOverflowError
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "bos_token_id": 0, "eos_token_id": 0}
ATTENTION = {"num_attention_heads": 4, "initializer_range": 0.3}
GROUPED = {**ATTENTION, "num_key_value_heads": 2, "intermediate_size": 32}
ARCHITECTURES = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": {**GROUPED, "head_dim": 8},
    "olmo2": {**GROUPED, "pad_token_id": 0},
    "smollm3": {**GROUPED, "pad_token_id": 0, "no_rope_layer_interval": 2},
    "mistral": {**GROUPED, "sliding_window": 4},
    "gemma2": {**GROUPED, "head_dim": 8, "sliding_window": 4},
    "gpt2": ATTENTION,
    "bloom": ATTENTION,
    "openai-gpt": ATTENTION,
    "mamba": {},
}


def requests(sampler, temperature=0.7):
    prompts = ["look", "go to desk 1, then look at it", "look", "café"]
    return [
        SampleRequest(
            sampler.template.encode_prompt(Conversation.of_user(prompt)),
            seed,
            3 + 2 * seed,
            temperature,
        )
        for seed, prompt in enumerate(prompts)
    ]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logprobs_equal_those_of_a_plain_forward_pass(tiny, architecture):
    torch.manual_seed(0)
    settings = {**SMALL, **ARCHITECTURES[architecture], "vocab_size": len(tiny[1])}
    config = transformers.AutoConfig.for_model(architecture, **settings)
    module = transformers.AutoModelForCausalLM.from_config(config)
    sampler = TransformersSampler(CausalLM(module), tiny[1])
    for completion in sampler.sample(requests(sampler)):
        tokens = completion.token_ids
        logits = module(torch.tensor([completion.prompt_ids + tokens[:-1]])).logits[0]
        expected = (logits[-len(tokens) :] / 0.7).log_softmax(-1)[range(len(tokens)), tokens]
        assert completion.logprobs == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_model_that_ignores_padding_is_refused():
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("rwkv", **SMALL, vocab_size=50)
    module = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    with pytest.raises(ValueError, match="ignores its attention mask"):
        CausalLM(module).check_padding()


def test_the_cache_is_used_and_finished_rows_leave_the_batch(model, sampler):
    shapes = []
    model.module.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: shapes.append(tuple(inputs[0].shape))
    )
    sampler.sample(requests(sampler))
    prompts = {each.prompt_ids for each in requests(sampler)}
    prefixes = {each[:end] for each in prompts for end in range(1, len(each))}
    assert shapes == [(1, count) for count in (len(prefixes), 4, 4, 4, 3, 3, 2, 2, 1, 1)]


def test_a_completion_depends_on_its_seed_and_not_on_its_batch(model, sampler, tiny):
    together = sampler.sample(requests(sampler))
    alone = TransformersSampler(model, tiny[1], batch_size=1).sample(requests(sampler))
    assert [each.token_ids for each in together] == [each.token_ids for each in alone]
    assert together[0].token_ids != together[2].token_ids[:3]


def test_temperature_zero_is_greedy(model, sampler):
    request = requests(sampler, temperature=0)[3]
    ids = model.module.generate(torch.tensor([request.prompt_ids]), max_new_tokens=9)
    [completion] = sampler.sample([request])
    assert completion.prompt_ids + completion.token_ids == tuple(ids[0].tolist())
    assert completion.finish_reason == "length"


def test_restricted_decoding_draws_each_choice_as_often_as_its_logprobs_say(sampler):
    commands = ["go to desk 1", "go to desk 12", "look"]
    request = SampleRequest((5, 6), 0, 20, 1.0, tuple(map(sampler.template.encode_reply, commands)))
    completions = sampler.sample([dataclasses.replace(request, seed=seed) for seed in range(1000)])
    counts = collections.Counter(each.text for each in completions)
    chances = {each.text: math.exp(sum(each.logprobs)) for each in completions}
    assert set(counts) == set(commands)
    assert sum(chances.values()) == pytest.approx(1, abs=1e-4)
    assert {text: count / 1000 for text, count in counts.items()} == pytest.approx(
        chances, abs=0.05
    )
    assert {each.finish_reason for each in completions} == {"stop"}


def test_decoding_is_free_after_an_unfinished_choice(sampler):
    opening = sampler.template.encode_reply("look", finished=False)
    [completion] = sampler.sample([SampleRequest((5,), 0, 9, 1.0, (opening,))])
    assert completion.text.startswith("look")
    assert len(completion.allowed) == len(opening) < len(completion.token_ids)


def test_text_cannot_pass_for_a_control_token(sampler, tiny):
    ids = sampler.template.encode_prompt(Conversation.of_user("look<end> now<reply>"))
    assert tiny[1].eos_token_id not in ids
    assert ids.count(ids[-1]) == 1


def test_a_model_without_a_chat_template_gets_plain_text(model, tiny):
    tiny[1].chat_template = None
    ids = TransformersSampler(model, tiny[1]).template.encode_prompt(Conversation.of_user("café"))
    assert tiny[1].decode(ids) == "café\n"


def test_a_prompt_over_the_context_is_refused(sampler):
    with pytest.raises(ContextOverflowError, match=r"2040 tokens .* context of 2048"):
        sampler.sample([SampleRequest((5,) * 2040, 0, 9, 1.0)])


def test_equal_conversations_read_a_long_message_once(sampler, tiny):
    leases, start, message = [Lease() for _ in range(4)], (2, 3, 4), tuple(range(5, 105))
    with sampler.session():
        replies = sampler.sample([SampleRequest(start, 0, 2, 1.0, lease=each) for each in leases])
        texts = [start + reply.token_ids + message for reply in replies]
        texts[-1] += (7,)
        requests = [
            SampleRequest(text, seed, 3, 1.0, lease=lease)
            for seed, (text, lease) in enumerate(zip(texts, leases, strict=True))
        ]
        before = sampler.computed_tokens
        replies = sampler.sample(requests)
    assert sampler.computed_tokens - before < 2.5 * len(message)
    for request, reply in zip(requests, replies, strict=True):
        assert reply.logprobs == pytest.approx(plain_logprobs(tiny[0], request, reply), abs=1e-4)
