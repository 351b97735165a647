"""A local model follows its chat template."""

import pytest
import torch

from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.model.tiny import build_tiny
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler
from agentgym_roleagent.response import parse_response

THINKS = "<reply><think>\n{% if enable_thinking is false %}</think>{% endif %}"


def sampler_with(turn="{{ m.content }}<turn>\n", prompt="<reply>", **options):
    """Returns a sampler, its tokenizer, and a function that makes its model say a text."""
    module, tokenizer = build_tiny(["look"], layers=1, width=32, seed=0)
    tokenizer.add_tokens(["<turn>", "<think>", "</think>", "<|END_RESPONSE|>"], special_tokens=True)
    module.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer.chat_template = (
        f"{{% for m in messages %}}{turn}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{prompt}{{% endif %}}"
    )
    sampler = TransformersSampler(CausalLM(module, pack=False), tokenizer, **options)
    # The first session probes the model, which must not use up a text's tokens.
    with sampler.session():
        pass

    def say(text, limit):
        tokens = iter(tokenizer.encode(text))

        def force(layer, inputs, logits):
            return logits + 100 * torch.eye(len(tokenizer))[next(tokens)]

        with module.lm_head.register_forward_hook(force):
            request = SampleRequest(
                sampler.template.encode_prompt(Conversation.of_user("?")), 0, limit, 0
            )
            return sampler.sample([request])[0]

    return sampler, tokenizer, say


@pytest.mark.parametrize(
    ("turn", "end"),
    [
        ("{{ m.content }}<turn>\n", "<turn>"),
        ("{{ m.content }} <|END_RESPONSE|><turn>", "<turn>"),
        ("<turn>{{ m.content }}", "<turn>"),
        ("{{ m.role }}: {{ m.content }}\n", "<end>"),
    ],
)
def test_a_reply_ends_with_the_templates_token(turn, end):
    sampler, tokenizer, say = sampler_with(turn)
    completion = say(f"look{end} and more", 5)
    assert (completion.text, completion.finish_reason) == ("look", "stop")
    assert tokenizer.decode(sampler.template.encode_reply("look")) == f"look{end}"


def test_special_tokens_that_mark_reasoning_are_taught_and_read():
    sampler, tokenizer, say = sampler_with()
    reply = "<think><action>help</action></think>look"
    assert tokenizer.decode(sampler.template.encode_reply(reply)) == f"{reply}<turn>"
    assert say(f"{reply}<turn>", 99).text == reply


@pytest.mark.parametrize(("thinks", "command"), [(True, ""), (False, "help")])
def test_the_prompt_shows_whether_the_template_opened_the_reasoning(thinks, command):
    sampler, tokenizer, say = sampler_with(
        prompt=THINKS, template_arguments={"enable_thinking": thinks}
    )
    text = "<action>help</action> or"
    reply = sampler.template.read(say(text, len(tokenizer.encode(text))), {})
    assert (parse_response(reply).command if reply.is_whole else "") == command
    assert parse_response(sampler.template.read(say("look<turn>", 9), {})).command == "look"
