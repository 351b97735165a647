"""A real, local model that always recites the same reply, and envs for it to play."""

import json

import pytest

import agentgym_roleagent as ra

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def byte_tokenizer(template, special, added=(), eos=None):
    """Each byte is a token, and so is each of the `special` and the `added` texts."""
    tokenizers, transformers = map(pytest.importorskip, ("tokenizers", "transformers"))
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE(dict(zip(alphabet, range(256), strict=True)), [])
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens([*special])
    backend.add_tokens([*added])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=eos or special[0], chat_template=template
    )


def reciter(folder, *pieces, template=CHATML, eos="<|im_end|>"):
    """Its reply is the `pieces`, a token each. Its layer does nothing, so each names the next."""
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    tokenizer = byte_tokenizer(template, [eos, "<|im_start|>", "<|im_end|>"], pieces)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=8192,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config)
    reply = tokenizer.convert_tokens_to_ids([*pieces, "<|im_end|>"])
    states, head = torch.zeros(len(tokenizer), dtype=torch.long), torch.zeros(len(tokenizer), 16)
    states[reply[:-1]] = torch.arange(1, len(reply))
    head[reply, range(len(reply))] = 10
    model.get_input_embeddings().weight.data = torch.eye(16)[states]
    model.lm_head.weight.data = head
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def questions(split, count=4):
    return [{"id": f"{split}-{n}", "question": f"What is {split} item {n}?"} for n in range(count)]


def look(word: str) -> str:
    """Look a word up."""
    return word.upper()


def tool_env(split="test", tools=(look,), check=lambda task, answer: 1, **options):
    options.setdefault("max_steps", 2)
    return lambda: ra.envs.ToolEnv(tools, questions(split), check, **options)


def one_iteration(model, out, make_env=tool_env, settings=None, **functions):
    """Eight episodes. Returns the line of metrics."""
    rollout = {"tasks": 4, "group_size": 2, "max_new_tokens": 8}
    recipe = {"iterations": 1, "model.name": model, "rollout": rollout}
    envs = {"env": make_env("train"), "eval_env": make_env("test")}
    ra.train(recipe, out, settings=settings, quiet=True, **envs, **functions)
    return json.loads((out / "metrics.jsonl").read_text())


def scored(agent, out, env, **options):
    return ra.evaluate(agent, out, env=env, quiet=True, **options)["conditions"]["judge-off"]
