"""Batched sampling with a key-value cache, for any Hugging Face causal model."""

import collections
import contextlib
import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from agentgym_roleagent.llm.interfaces import SampleRequest, Stream
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.sampling.bursts import STEPS_IN_A_BURST, Decode, Stops
from agentgym_roleagent.llm.local.sampling.kept_caches import KeptCaches, can_keep_caches
from agentgym_roleagent.llm.local.sampling.local_sampler import LocalSampler, template_of
from agentgym_roleagent.llm.local.sampling.padded_decoding import decode_padded
from agentgym_roleagent.llm.local.sampling.slot_stream import SlotStream
from agentgym_roleagent.llm.local.sampling.step_stream import StepStream
from agentgym_roleagent.types import Completion


class TransformersSampler(LocalSampler):
    """Samples from a model in this process.

    Args:
        batch_size: The most replies in progress at once.
        as_on_gpu: Decode in bursts of fixed shape, and let requests join as they come. On a CPU
            that is off: idle slots cost time there, and a batch that depends on timing would
            round differently in each run.
        template_arguments: For the chat template, such as `enable_thinking`.
    """

    def __init__(
        self,
        model: CausalLM,
        tokenizer: Any,
        *,
        batch_size: int = 128,
        as_on_gpu: bool | None = None,
        template_arguments: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(template_of(model, tokenizer, template_arguments), model.context)
        self._model, self._batch_size = model, batch_size
        self._as_on_gpu = model.device.type == "cuda" if as_on_gpu is None else as_on_gpu
        self._in_session = False
        self._stream: SlotStream | None = None
        self._kept: KeptCaches | None = None

    @property
    def _all_stops(self) -> Stops:
        return Stops(self.stops, self.has_stop_text)

    @contextlib.contextmanager
    def session(self) -> Iterator[Stream | None]:
        if self._in_session:
            yield self._stream
            return
        try:
            self._in_session = True
            if not self._model.packed and self._keeps_caches:
                self._kept = KeptCaches(self._model)
            with self._model.decoding():
                if self._model.packed:
                    kind = SlotStream if self._as_on_gpu else StepStream
                    stops = self._all_stops
                    self._stream = kind(self._model, self._batch_size, stops, self._finish)
                yield self._stream
        finally:
            if self._stream:
                self._stream.close()
            self._in_session, self._stream, self._kept = False, None, None

    @functools.cached_property
    def _keeps_caches(self) -> bool:
        return can_keep_caches(self._model)

    def _sample(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        with self.session() as stream:
            return self._in_slots(stream, requests) if stream else self._padded(requests)

    def _in_slots(self, stream: Stream, requests: Sequence[SampleRequest]) -> list[Completion]:
        # Prompts that share a prefix go together. Those with leases keep their order.
        prompts = [() if each.lease else each.prompt_ids for each in requests]
        for number in sorted(range(len(requests)), key=prompts.__getitem__):
            stream.add(number, requests[number])
        done: dict[Hashable, Completion] = {}
        while stream.busy:
            stream.launch()
            done.update(stream.collect())
        return [done[number] for number in range(len(requests))]

    def _padded(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        rows = [Decode(request) for request in requests]
        by_kind = collections.defaultdict(list)
        for row in sorted(rows, key=lambda row: (row.length, row.request.prompt_ids)):
            by_kind[self._kept.kind(row) if self._kept else None].append(row)
        steps = STEPS_IN_A_BURST if self._as_on_gpu else 1
        for kind, alike in by_kind.items():
            for start in range(0, len(alike), self._batch_size):
                batch, kept = alike[start : start + self._batch_size], self._kept if kind else None
                decode_padded(self._model, batch, self._all_stops, steps, kept)
        return [self._finish(row) for row in rows]

    def _finish(self, row: Decode) -> Completion:
        self.computed_tokens += row.read + len(row.tokens) - row.forced
        return self._completion(row.request, row.tokens, row.logprobs, row.allowed)
