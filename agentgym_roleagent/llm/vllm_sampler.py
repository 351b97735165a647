"""Sampling by vLLM, in the trainer's own process and on its own device."""

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.llm.causal_lm import CausalLM
from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local_sampler import LocalSampler
from agentgym_roleagent.types import Completion


class VllmSampler(LocalSampler):
    """It starts with no weights: call `load_weights` first."""

    def __init__(
        self, model: CausalLM, tokenizer: Any, *, memory: float, batch_size: int, lora_rank: int
    ) -> None:
        super().__init__(model, tokenizer)
        require_extra("vllm", "vllm")
        # Weights are handed over as tensors, so the engine must be in this process.
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        # Otherwise it looks for its address by a route to the internet, and listens there.
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
        import vllm

        self._on_gpu, self._asleep = model.device.type == "cuda", False
        among_ranks = int(os.environ.get("WORLD_SIZE", "1")) > 1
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
            max_num_seqs=batch_size,
            gpu_memory_utilization=memory,
            enable_sleep_mode=self._on_gpu,
            enforce_eager=not self._on_gpu,
            distributed_executor_backend="external_launcher" if among_ranks else "uni",
            seed=0,
            **({"enable_lora": True, "max_lora_rank": room} if lora_rank else {}),
        )
        self._adapter: Any = None

    def sleep(self) -> None:
        """Give the GPU's memory to the learner. The weights are dropped, since they will change."""
        if self._on_gpu and not self._asleep:
            self._engine.sleep(level=2)
            self._asleep = True

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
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
        return completions
