"""Loads a Hugging Face model."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.llm.interfaces import TINY_MODEL
from agentgym_roleagent.llm.local.model.tiny import build_tiny

transformers.logging.disable_progress_bar()


def load_to_train(name: str, texts: Iterable[str], *, seed: int, **shape: Any) -> tuple[Any, Any]:
    """Return the model and its tokenizer. The other arguments are for a new tiny one."""
    if name == TINY_MODEL:
        return build_tiny(texts, seed=seed, **shape)
    module, tokenizer = load_pretrained(name)
    had_vision = not is_adapter(name) and getattr(load_config(name), "vision_config", None)
    if had_vision and not hasattr(module.config, "vision_config"):
        warnings.warn(
            f"Only the text model of {name} is trained and saved, without its vision tower.",
            stacklevel=1,
        )
    return module, tokenizer


def load_pretrained(name: str) -> tuple[Any, Any]:
    """Return the model, in float32, and its tokenizer. No code from the model's folder is run."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if is_adapter(name):
        return _load_merged(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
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


def is_adapter(name: str) -> bool:
    return transformers.utils.find_adapter_config_file(name) is not None


def _load_merged(name: str) -> tuple[Any, Any]:
    """A plain model that behaves as the adapter does, so that it can be trained and saved."""
    require_extra("train", "peft")
    import peft

    config = peft.PeftConfig.from_pretrained(name)
    if config.is_prompt_learning:
        raise ValueError(f"{name} is a {config.peft_type.value} adapter, which cannot be merged.")
    base = config.base_model_name_or_path
    if not base or base == name:
        raise ValueError(f"The adapter in {name} does not name the model that it belongs to.")
    module, tokenizer = load_pretrained(base)
    if transformers.utils.has_file(name, "tokenizer_config.json"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) > module.get_input_embeddings().num_embeddings:
        module.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    module = peft.PeftModel.from_pretrained(module, name).merge_and_unload()
    # An adapter that changed only one of the two has untied them.
    head, table = module.get_output_embeddings(), module.get_input_embeddings()
    module.config.tie_word_embeddings = head.weight is table.weight
    return module.requires_grad_(True), tokenizer


def load_saved(folder: Path) -> tuple[Any, Any]:
    """Load from a folder only: the hub would be asked about a name that is not on disk."""
    if not any(folder.glob("*.safetensors")):
        raise FileNotFoundError(f"There are no weights in {folder}.")
    return load_pretrained(str(folder))
