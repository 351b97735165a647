"""The shapes of the models that the recipes name, so that they can be planned for offline."""

from typing import Any

import transformers

_FIELDS = (
    "model_type",
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "tie_word_embeddings",
)
SHAPES = {
    "SmolLM2-135M": ("llama", 49_152, 576, 1536, 30, 9, 3, True),
    "Qwen2.5-0.5B": ("qwen2", 151_936, 896, 4864, 24, 14, 2, True),
    "Qwen2.5-1.5B": ("qwen2", 151_936, 1536, 8960, 28, 12, 2, True),
    "Qwen2.5-3B": ("qwen2", 151_936, 2048, 11_008, 36, 16, 2, True),
    "Qwen2.5-7B": ("qwen2", 152_064, 3584, 18_944, 28, 28, 4, False),
}


def config_of_shape(shape: tuple[Any, ...], **more: Any) -> Any:
    """A transformers config, for one of the values of `SHAPES`."""
    return transformers.AutoConfig.for_model(**dict(zip(_FIELDS, shape, strict=True)), **more)
