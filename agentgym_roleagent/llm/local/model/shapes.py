"""The sizes of a model, found without reading its weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import transformers

from agentgym_roleagent.llm.local.model import causal_lm, pretrained

_FIELDS = (
    "model_type",
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "tie_word_embeddings",
    "max_position_embeddings",
)
KNOWN = {
    "HuggingFaceTB/SmolLM2-135M": ("llama", 49_152, 576, 1536, 30, 9, 3, True, 8192),
    "Qwen/Qwen2.5-1.5B": ("qwen2", 151_936, 1536, 8960, 28, 12, 2, True, 32_768),
    "Qwen/Qwen2.5-3B": ("qwen2", 151_936, 2048, 11_008, 36, 16, 2, True, 32_768),
    "Qwen/Qwen2.5-7B": ("qwen2", 152_064, 3584, 18_944, 28, 28, 4, False, 32_768),
}
"""The models that the recipes name, so that those can be planned with no network."""


def config_from(sizes: tuple[Any, ...], **more: Any) -> Any:
    """A transformers config, from sizes laid out as in `KNOWN`."""
    return transformers.AutoConfig.for_model(**dict(zip(_FIELDS, sizes, strict=True)), **more)


def find_config(name: str) -> Any:
    known = KNOWN.get(name.removesuffix("-Instruct"))
    return config_from(known) if known and not Path(name).exists() else pretrained.load_config(name)


@dataclass(frozen=True, slots=True)
class Shape:
    weights: int
    linear: int
    """The weights of the linear layers, apart from the head."""
    linear_sides: int
    """Their inputs and outputs together, which is LoRA's count of weights for each rank."""
    head: int
    vocabulary: int
    layers: int
    hidden: int
    feed_forward: int
    query_width: int
    key_width: int
    context: int | None
    packed: bool

    @classmethod
    def of(cls, config: Any) -> Self:
        """Sizes that an unusual model's config lacks are taken to be a plain transformer's."""
        with torch.device("meta"):
            module = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        head, text = module.get_output_embeddings(), config.get_text_config()
        linear = [m for m in module.modules() if isinstance(m, torch.nn.Linear) and m is not head]

        def size(name: str, usual: int) -> int:
            value = getattr(text, name, None)
            return value if isinstance(value, int) else usual

        hidden = module.get_input_embeddings().weight.shape[1]
        heads = size("num_attention_heads", 1)
        head_width = size("head_dim", hidden // heads)
        return cls(
            weights=module.num_parameters(),
            linear=sum(each.weight.numel() for each in linear),
            linear_sides=sum(each.in_features + each.out_features for each in linear),
            head=text.vocab_size * hidden,
            vocabulary=text.vocab_size,
            layers=size("num_hidden_layers", 1),
            hidden=hidden,
            feed_forward=size("intermediate_size", 4 * hidden),
            query_width=heads * head_width,
            key_width=size("num_key_value_heads", heads) * head_width,
            context=causal_lm.context_of(text),
            packed=causal_lm.can_be_packed(text),
        )
