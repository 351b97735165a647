"""The forward pass and the policy's distribution, shared by the sampler and the learner."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from agentgym_roleagent.llm.local.model import attention
from agentgym_roleagent.llm.local.model.compiling import compiled, varying
from agentgym_roleagent.llm.local.model.linear_layers import ready_to_decode
from agentgym_roleagent.llm.local.model.tensors import send
from agentgym_roleagent.llm.local.scoring import tree_layouts
from agentgym_roleagent.llm.local.scoring.prefix_tree import PrefixTree
from agentgym_roleagent.types import Tokens

NOT_FINITE = "The model's logits are not finite: its weights are damaged."

# Finite, so that 0 * log(0) in the entropy and its gradient stay finite too.
_EXCLUDED = -1e9
_CPU_ACTIVATIONS = 600_000
# From this width on, a CPU loses more to padding than to making many calls.
_WIDE = 384
_PROBE = (1, 2, 3)
_CONTEXT_NAMES = ("max_position_embeddings", "max_seq_len")
# Their layers have plain causal attention, and nothing is done to the logits after the head.
_PACKABLE = ("llama", "mistral", "olmo2", "qwen2", "qwen3", "smollm3")


class CausalLM:
    """A Hugging Face causal model with float32 weights, computing in bfloat16 if asked.

    `forward` suits any model. If it is `packed`, `hidden` and `head` also read a prefix tree.
    """

    def __init__(self, module: Any, *, bfloat16: bool = False, pack: bool = True) -> None:
        # Dropout stays off in training too: it would make the learner disagree with the sampler.
        self.module = module.eval()
        self.device: torch.device = module.device
        self.bfloat16 = bfloat16
        self._accepts = set(inspect.signature(module.forward).parameters)
        # The name depends on the release of transformers.
        self._cache_name = "cache" if "cache" in self._accepts else "past_key_values"
        config = module.config.get_text_config()
        # A recurrent model's cache would misread the attention mask of the whole text.
        self._has_attention = hasattr(config, "num_attention_heads")
        self.context = context_of(config)
        self.vocabulary: int = config.vocab_size
        width = getattr(config, "hidden_size", 1024)
        self.tokens_in_a_pass = tokens_in_a_pass(width, self.device.type)
        self.tokens_in_a_reading = tokens_in_a_reading(width, self.device.type)
        self.compiled = self.flash = False
        self.packed = pack and can_be_packed(config)
        if self.packed:
            module.set_attn_implementation(attention.IMPLEMENTATION)
            self.head_width: int = module.model.layers[0].self_attn.head_dim
            self.flash = bfloat16 and attention.has_flash(self.device, self.head_width)
        elif _has_windows(config) and config._attn_implementation == "sdpa":
            module.set_attn_implementation(attention.IMPLEMENTATION)

    @property
    def layers(self) -> list[torch.nn.Module]:
        kinds = {*(self.module._no_split_modules or ())}
        return [m for m in self.module.modules() if kinds & {c.__name__ for c in type(m).__mro__}]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    @contextlib.contextmanager
    def decoding(self) -> Iterator[None]:
        with torch.no_grad(), self.autocast(), ready_to_decode(self.module, self.bfloat16):
            yield

    def compile(self) -> None:
        """Each layer is compiled alone, so that one compilation serves them all.

        Call this before `checkpoint_layers`.
        """
        self.compiled = True
        for layer in self.layers if self.packed else ():
            layer.forward = functools.partial(_compiled_if_possible, layer)

    def fused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of the logits, compiled if the model is."""
        return compiled(function) if self.compiled else function

    def checkpoint_layers(self) -> None:
        """Keep only each layer's input, and compute the rest again in the backward pass.

        transformers' own switch works only in training mode, where dropout is on.
        """
        if not self.layers:
            raise ValueError(f"{type(self.module).__name__} has no gradient checkpointing.")
        for layer in self.layers:
            layer.forward = functools.partial(_checkpointed, layer.forward)

    def freeze(self) -> None:
        """For a model that is only read. Weights that autocast would round are stored rounded."""
        self.module.requires_grad_(False)
        for each in self.module.modules() if self.bfloat16 else ():
            if (
                isinstance(each, torch.nn.Linear)
                and each is not self.module.get_output_embeddings()
            ):
                each.to(torch.bfloat16)

    def inputs_of(self, tree: PrefixTree) -> tuple[torch.Tensor, torch.Tensor]:
        return send(tree.tokens, self.device), send(tree.positions, self.device)

    def layout_of(self, tree: PrefixTree, used: Sequence[int] | None = None) -> attention.Layout:
        """With `used`, it may answer for those tokens alone."""
        if self.flash:
            return tree_layouts.FlashTreeLayout(tree, self.device)
        if self.device.type == "cpu" and self.module.config.hidden_size >= _WIDE:
            return tree_layouts.BlockTreeLayout(tree, self.device)
        return tree_layouts.BatchedTreeLayout(tree, self.device, used)

    def hidden(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        layout: attention.Layout,
        cache: Sequence[attention.Stored] = (),
        final: attention.Layout | None = None,
    ) -> torch.Tensor:
        """The last layer's output (N, width) for tokens that attend as `layout` says.

        A `final` layout is the last layer's, which need answer only for the tokens that are used.
        """
        body = self.module.model
        with self.autocast():
            hidden: torch.Tensor = body.embed_tokens(tokens[None])
            rotation = body.rotary_emb(hidden, positions[None])
            for number, layer in enumerate(body.layers):
                stored = cache[number] if cache else ()
                own = final if final and number == len(body.layers) - 1 else layout
                hidden = layer(hidden, position_embeddings=rotation, layout=own, stored=stored)
        return hidden[0]

    def head(self, hidden: torch.Tensor) -> torch.Tensor:
        with self.autocast():
            logits: torch.Tensor = self.module.lm_head(self.module.model.norm(hidden))
        return varying(logits, 0)

    @torch.no_grad()
    def check_weights(self) -> None:
        check_finite(self.forward(*self.pad_left([_PROBE]), keep=1)[0])

    @torch.no_grad()
    def check_padding(self) -> None:
        in_float32 = CausalLM(self.module, pack=False)
        ids, mask = self.pad_left([_PROBE, _PROBE * 3])
        # Token 0's embedding may be all zeros, which would hide a leak.
        ids = ids.masked_fill(mask == 0, max(_PROBE) + 1)
        alone = in_float32.forward(*self.pad_left([_PROBE]), keep=1)[0][0].log_softmax(-1)
        padded = in_float32.forward(ids, mask, keep=1)[0][0].log_softmax(-1)
        if (alone - padded).abs().max() > 0.01:
            raise ValueError(
                f"{type(self.module).__name__} ignores its attention mask, so it cannot be batched."
            )

    def pad_left(self, rows: Sequence[Tokens]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return token ids and the attention mask, with every row ending in the last column."""
        width = max(map(len, rows))
        ids = torch.tensor([(0,) * (width - len(row)) + row for row in rows], device=self.device)
        padding = torch.tensor([width - len(row) for row in rows], device=self.device)
        return ids, (torch.arange(width, device=self.device) >= padding[:, None]).long()

    def forward(
        self,
        ids: torch.Tensor,
        mask: torch.Tensor,
        keep: int,
        *,
        use_cache: bool = False,
        cache: Any = None,
    ) -> tuple[torch.Tensor, Any]:
        """Return the logits of the last `keep` positions, or of all for 0, and any cache."""
        optional = {
            "position_ids": (mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :],
            "logits_to_keep": keep,
            "use_cache": use_cache and self._has_attention,
        }
        arguments = {name: value for name, value in optional.items() if name in self._accepts}
        if cache is not None:
            arguments[self._cache_name] = cache
        with self.autocast():
            output = self.module(input_ids=ids, attention_mask=mask, **arguments)
        return output.logits[:, -keep:], output.get(self._cache_name)

    def logits_at(
        self, ids: torch.Tensor, mask: torch.Tensor, places: torch.Tensor
    ) -> torch.Tensor:
        """(places, vocabulary), where a place counts along the rows. The head sees no other."""
        selected = False

        def select(_: Any, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
            nonlocal selected
            selected = True
            return (inputs[0].flatten(0, 1).index_select(0, places)[None], *inputs[1:])

        with self.module.get_output_embeddings().register_forward_pre_hook(select):
            logits = self.forward(ids, mask, keep=0)[0]
        # A model may use its head's weights without calling it.
        return logits[0] if selected else logits.flatten(0, 1).index_select(0, places)


def context_of(config: Any) -> int | None:
    limits = (getattr(config, name, None) for name in _CONTEXT_NAMES)
    return next(filter(None, limits), None)


def tokens_in_a_pass(width: int, device_type: str) -> int:
    """On a CPU, a pass is fastest while its activations are small enough to reuse memory."""
    return min(max(_CPU_ACTIVATIONS // width, 512), 4096) if device_type == "cpu" else 4096


def tokens_in_a_reading(width: int, device_type: str) -> int:
    """A pass over prompts, which keeps no activations."""
    return tokens_in_a_pass(width, device_type) * (1 if device_type == "cpu" else 4)


def can_be_packed(config: Any) -> bool:
    if config.model_type not in _PACKABLE:
        return False
    kinds = getattr(config, "layer_types", None)
    window = {*kinds} != {"full_attention"} if kinds else getattr(config, "sliding_window", None)
    # These two rescale every position by the longest in the batch.
    return not window and config.rope_parameters["rope_type"] not in ("dynamic", "longrope")


def _has_windows(config: Any) -> bool:
    return "sliding_attention" in (getattr(config, "layer_types", None) or ())


def _compiled_if_possible(layer: Any, hidden: torch.Tensor, *arguments: Any, **options: Any) -> Any:
    layout = options.get("layout")
    if layout is None or not layout.compilable or hidden.shape[1] == 1:
        return _plain_forward(layer, hidden, *arguments, **options)
    for each in (hidden, *options["position_embeddings"]):
        varying(each, 1)
    return compiled(_plain_forward)(layer, hidden, *arguments, **options)


def _plain_forward(layer: Any, *arguments: Any, **options: Any) -> Any:
    return type(layer).forward(layer, *arguments, **options)


def _checkpointed(forward: Any, *arguments: Any, **options: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*arguments, **options)
    return checkpoint(forward, *arguments, use_reentrant=False, **options)


def check_finite(values: torch.Tensor) -> None:
    if not values.isfinite().all():
        raise FloatingPointError(NOT_FINITE)


def policy_logprobs(
    logits: torch.Tensor, temperature: float | torch.Tensor, allowed: torch.Tensor | None
) -> torch.Tensor:
    """Log-probabilities (N, V) at a temperature.

    Row n is restricted to the tokens in `allowed[n]`, if it has any. That is padded with -1.
    """
    scaled = logits.float() / temperature
    if allowed is not None:
        rows, vocabulary = logits.shape
        restricted = (allowed >= 0).any(1, keepdim=True)
        # One more column takes the padding.
        excluded = restricted.expand(rows, vocabulary + 1).scatter(1, allowed + 1, False)
        scaled = scaled.masked_fill(excluded[:, 1:], _EXCLUDED)
    return scaled.log_softmax(-1)
