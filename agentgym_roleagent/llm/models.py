"""Loads a Hugging Face model."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers

from agentgym_roleagent.llm.interfaces import TINY_MODEL
from agentgym_roleagent.llm.tiny import build_tiny

transformers.logging.disable_progress_bar()


def load_to_train(name: str, texts: Iterable[str], *, seed: int, **shape: Any) -> tuple[Any, Any]:
    """Return the model and its tokenizer. The other arguments are for a new tiny one."""
    if name == TINY_MODEL:
        return build_tiny(texts, seed=seed, **shape)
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
