"""Sampling by vLLM, in the trainer's own process and on its own device."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.llm.interfaces import ContextOverflowError, SampleRequest
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.sampling.local_sampler import LocalSampler, template_of
from agentgym_roleagent.types import Completion

# As max_model_len: the model's context, or as much of it as the cache has room for.
_AS_LONG_AS_FITS = -1


class VllmSampler(LocalSampler):
    """It starts with no weights: call `load_weights` first."""

    can_restrict = False

    def __init__(
        self,
        model: CausalLM,
        tokenizer: Any,
        *,
        memory: float,
        batch_size: int,
        lora_rank: int,
        template_arguments: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(template_of(model, tokenizer, template_arguments), model.context)
        _check_text_only(model.module.config)
        require_extra("vllm", "vllm")
        # Weights are handed over as tensors, so the engine must be in this process.
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        # Otherwise it looks for its address by a route to the internet, and listens there.
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
        among_ranks = int(os.environ.get("WORLD_SIZE", "1")) > 1
        if among_ranks:
            _use_own_cache_folder(int(os.environ["RANK"]))
        import vllm

        self._module = model.module
        self._on_gpu, self._asleep = model.device.type == "cuda", False
        self._folder = tempfile.TemporaryDirectory(prefix="roleagent-vllm-")
        config = type(model.module.config).from_dict(model.module.config.to_dict())
        config.architectures = [type(model.module).__name__.removeprefix("FSDP")]
        config.save_pretrained(self._folder.name)
        room = max(8, 1 << (lora_rank - 1).bit_length())
        self._engine = vllm.LLM(
            self._folder.name,
            load_format="dummy",
            skip_tokenizer_init=True,
            dtype="bfloat16" if model.bfloat16 else "float32",
            # The learner's log-probs are after the temperature.
            logprobs_mode="processed_logprobs",
            generation_config="vllm",
            enable_prefix_caching=True,
            max_model_len=_AS_LONG_AS_FITS,
            max_num_seqs=batch_size,
            gpu_memory_utilization=memory,
            enable_sleep_mode=self._on_gpu,
            enforce_eager=not self._on_gpu,
            # On a CPU it fails at a request that has a seed and is read in parts.
            enable_chunked_prefill=None if self._on_gpu else False,
            distributed_executor_backend="external_launcher" if among_ranks else "uni",
            seed=0,
            **({"enable_lora": True, "max_lora_rank": room} if lora_rank else {}),
        )
        self._longest: int = self._engine.model_config.max_model_len
        self._adapter: Any = None

    def fits(self, prompt_tokens: int, reply_tokens: int) -> bool:
        # vLLM would cut a longer reply short, and say nothing.
        fits_engine = prompt_tokens + reply_tokens <= self._longest
        return fits_engine and super().fits(prompt_tokens, reply_tokens)

    def check_fits(self, prompt_tokens: int, reply_tokens: int) -> None:
        fits_model = super().fits(prompt_tokens, reply_tokens)
        if fits_model and not self.fits(prompt_tokens, reply_tokens):
            raise ContextOverflowError(
                f"A prompt of {prompt_tokens} tokens and a reply of up to {reply_tokens} do not "
                f"fit vLLM's limit of {self._longest}, which more rollout.vllm_memory may raise."
            )
        super().check_fits(prompt_tokens, reply_tokens)

    def sleep(self) -> None:
        """Give the GPU's memory to the learner. The weights are dropped, since they will change."""
        if self._on_gpu and not self._asleep:
            self._engine.sleep(level=2)
            self._asleep = True

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Also wakes the engine. Under LoRA a sleep loses the weights beneath the adapter too."""
        if any(".experts." in name for name, _ in self._module.named_parameters()):
            weights = _as_in_a_checkpoint(self._module, weights)
        # The cache wakes last, to leave room for the weights as they arrive.
        if self._asleep:
            self._engine.wake_up(tags=["weights"])
        self._engine.collective_rpc("reload_weights", kwargs={"weights_iterator": iter(weights)})
        if self._asleep:
            self._engine.wake_up(tags=["kv_cache"])
        self._asleep = False
        self._engine.reset_prefix_cache()

    def load_adapter(self, save: Callable[[Path], None]) -> None:
        """Merged into bfloat16 weights, most of a young adapter would be rounded away."""
        from vllm.lora.request import LoRARequest

        # vLLM keeps adapters by number and cached prefixes by name, so both must be new.
        number = 1
        if self._adapter:
            self._engine.llm_engine.remove_lora(self._adapter.lora_int_id)
            number += self._adapter.lora_int_id
        save(folder := Path(self._folder.name, "adapter"))
        self._adapter = LoRARequest(f"adapter-{number}", number, str(folder))

    def _sample(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        import vllm

        if not requests:
            return []
        if any(request.choices for request in requests):
            raise ValueError("The vLLM sampler cannot restrict actions.")
        if self._asleep:
            # Its scheduler is paused, so the requests would wait for ever.
            raise RuntimeError("The vLLM engine is asleep: call load_weights before sampling.")
        settings = [
            vllm.SamplingParams(
                temperature=request.temperature,
                max_tokens=request.max_new_tokens,
                seed=request.seed,
                stop_token_ids=sorted(self.stops),
                ignore_eos=True,
                logprobs=0,
                detokenize=False,
            )
            for request in requests
        ]
        prompts = [{"prompt_token_ids": list(request.prompt_ids)} for request in requests]
        outputs = self._engine.generate(
            prompts, settings, lora_request=self._adapter, use_tqdm=False
        )
        completions = []
        for request, output in zip(requests, outputs, strict=True):
            tokens, options = list(output.outputs[0].token_ids), output.outputs[0].logprobs
            logprobs = [each[token].logprob for token, each in zip(tokens, options, strict=True)]
            completions.append(self._completion(request, tokens, logprobs))
            read = len(request.prompt_ids) - (output.num_cached_tokens or 0)
            self.computed_tokens += read + len(tokens) - 1
        return completions


def _check_text_only(config: Any) -> None:
    """vLLM would also want the model's image and audio processors, which a run does not keep."""
    if config.get_text_config() is not config:
        raise ValueError(
            f"A {config.model_type} model is multimodal, which the vLLM sampler does not support. "
            "Use rollout.engine=transformers."
        )


def _use_own_cache_folder(rank: int) -> None:
    """Ranks compile at the same time. vLLM puts Inductor's and Triton's files under its root."""
    usual = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "vllm")
    root = Path(os.environ.get("VLLM_CACHE_ROOT", usual)).expanduser()
    if root.name != f"rank-{rank}":
        os.environ["VLLM_CACHE_ROOT"] = str(root / f"rank-{rank}")


def _as_in_a_checkpoint(
    module: Any, weights: Iterable[tuple[str, Tensor]]
) -> Iterator[tuple[str, Tensor]]:
    """transformers stacks and renames a mixture's experts on loading, and vLLM reads the original.

    One at a time, so that a sharded model is never gathered whole.
    """
    for name, weight in weights:
        yield from revert_weight_conversion(module, {name: weight}).items()
