"""Loads a Hugging Face model, or builds a tiny one that needs no download."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from agentgym_roleagent.llm.interfaces import TINY_MODEL

transformers.logging.disable_progress_bar()

_END, _REPLY = "<end>", "<reply>"
_TINY_VOCABULARY = 2048
_WORD = r"</?[a-z]+>| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}<]+|\s+"


def load_to_train(
    name: str, texts: Iterable[str], *, layers: int = 2, width: int = 128, seed: int = 0
) -> tuple[Any, Any]:
    """Return the model and its tokenizer. The other arguments shape a new tiny one."""
    if name == TINY_MODEL:
        return build_tiny(texts, layers=layers, width=width, seed=seed)
    return load_pretrained(name)


def load_pretrained(name: str) -> tuple[Any, Any]:
    """Return the model, in float32, and its tokenizer. No code from the model's folder is run."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # A folder that holds only a peft adapter has no config of its own.
    if not _is_adapter(name):
        load_config(name)
    module, report = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    head = module.get_output_embeddings()
    for layer_name, layer in module.named_modules():
        if layer is head and f"{layer_name}.weight" in report["missing_keys"]:
            raise ValueError(
                f"{name} ({module.config.model_type}) has no weights for {layer_name}, so it "
                "cannot write text. Is it a classifier or an embedding model?"
            )
    return module, tokenizer


def load_config(name: str) -> Any:
    """A causal model's config. No weights are read."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    check_causal(name, config)
    return config


def check_causal(name: str, config: Any) -> None:
    """Refuse a model that does not predict each token from the earlier ones alone."""
    if config.is_encoder_decoder:
        fault = "is an encoder-decoder"
    elif _attends_both_ways(config.get_text_config()):
        fault = "attends to later tokens too"
    elif type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        fault = "has no causal language model in transformers"
    else:
        return
    raise ValueError(f"{name} ({config.model_type}) {fault}. Choose a causal, decoder-only model.")


def _attends_both_ways(config: Any) -> bool:
    """transformers loads many of these as causal models, with at most a warning."""
    if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        # XLM's name for is_decoder is causal.
        return not (getattr(config, "is_decoder", False) or getattr(config, "causal", False))
    if config.model_type == "bert-generation":
        return not config.is_decoder
    if config.model_type == "xlnet":
        return bool(config.attn_type == "bi")
    if config.model_type == "cpmant":
        return True
    # Gemma's other choice, "vision", leaves the text causal.
    if getattr(config, "use_bidirectional_attention", None) in (True, "all"):
        return True
    return not getattr(config, "is_causal", True)


def _is_adapter(name: str) -> bool:
    return transformers.utils.find_adapter_config_file(name) is not None


def load_saved(folder: Path) -> tuple[Any, Any]:
    """Load from a folder only: the hub would be asked about a name that is not on disk."""
    if not any(folder.glob("*.safetensors")):
        raise FileNotFoundError(f"There are no weights in {folder}.")
    return load_pretrained(str(folder))


def build_tiny(texts: Iterable[str], *, layers: int, width: int, seed: int) -> tuple[Any, Any]:
    """Return a random Llama, and a tokenizer in which each common word of `texts` is one token."""
    tokenizer = _train_tokenizer(texts)
    config = tiny_config(layers, width, len(tokenizer), tokenizer.eos_token_id)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return transformers.LlamaForCausalLM(config), tokenizer


def tiny_config(layers: int, width: int, vocabulary: int = _TINY_VOCABULARY, end: int = 0) -> Any:
    return transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=8,
        max_position_embeddings=2048,
        # At the usual 0.02, a model this narrow is slow to learn to match the task's object.
        initializer_range=0.08,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=end,
    )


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
        vocab_size=_TINY_VOCABULARY,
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
