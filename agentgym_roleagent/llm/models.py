"""Loads a Hugging Face model, or builds a tiny one that needs no download."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

transformers.logging.disable_progress_bar()

_END, _REPLY = "<end>", "<reply>"
_WORD = r"</?[a-z]+>| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}<]+|\s+"


def load_pretrained(name: str) -> tuple[Any, Any]:
    """Return the model, in float32, and its tokenizer. No code from the model's folder is run."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    module = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False
    )
    return module, tokenizer


def load_saved(folder: Path) -> tuple[Any, Any]:
    """Load from a folder only: the hub would be asked about a name that is not on disk."""
    if not any(folder.glob("*.safetensors")):
        raise FileNotFoundError(f"There are no weights in {folder}.")
    return load_pretrained(str(folder))


def build_tiny(texts: Iterable[str], *, layers: int, width: int, seed: int) -> tuple[Any, Any]:
    """Return a random Llama, and a tokenizer in which each common word of `texts` is one token."""
    tokenizer = _train_tokenizer(texts)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=8,
        max_position_embeddings=2048,
        # At the usual 0.02, a model this narrow is slow to learn to match the task's object.
        initializer_range=0.08,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return transformers.LlamaForCausalLM(config), tokenizer


def _train_tokenizer(texts: Iterable[str]) -> Any:
    # Byte pairs, unlike a plain word list, can spell any word that the texts lack.
    pre_tokenizers = tokenizers.pre_tokenizers
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(_WORD), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=2048,
        special_tokens=[_END, _REPLY],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token=_END,
        chat_template=(
            "{% for message in messages %}{{ message['content'] }}"
            f"{{{{ '{_END}' if message['role'] == 'assistant' else '{_REPLY}' }}}}{{% endfor %}}"
        ),
    )
