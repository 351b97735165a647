"""Decodes a padded batch through a model's own forward pass and cache, so it suits any model."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.sampling.bursts import Burst, Decode, Stops, draw
from agentgym_roleagent.llm.local.sampling.kept_caches import TAIL, KeptCaches, Prefix, joined
from agentgym_roleagent.types import Tokens


def decode_padded(
    model: CausalLM, rows: list[Decode], stops: Stops, steps: int, kept: KeptCaches | None = None
) -> None:
    """Finish each of the `rows`. Those that have ended leave the batch after every `steps`."""
    prompts = [row.request.prompt_ids for row in rows]
    prefixes = dict(zip(prompts, kept.read(rows), strict=True)) if kept else {}
    decoder = _Decoder(model, prompts, prefixes)
    for prompt, row in dict(zip(prompts, rows, strict=True)).items():
        row.read += (TAIL if kept else len(prompt)) - 1
    while True:
        # Past a row's limit there may be no position for it in the model.
        count = min(steps, *(row.left for row in rows))
        burst = Burst.of(rows, count, model.device)
        draw(burst, decoder.logits)
        for _ in range(count - 1):
            decoder.advance(range(len(rows)), burst.tokens)
            draw(burst, decoder.logits)
        burst.deliver(rows, stops)
        going = [number for number, row in enumerate(rows) if not row.finished]
        if not going:
            return
        rows = [rows[number] for number in going]
        decoder.advance(going, burst.tokens[going])


class _Decoder:
    """It reads each distinct prompt once, or only its tail if there are `prefixes`."""

    def __init__(
        self, model: CausalLM, prompts: Sequence[Tokens], prefixes: Mapping[Tokens, Prefix]
    ) -> None:
        self._model = model
        distinct: dict[Tokens, int] = {}
        self._sources = [distinct.setdefault(prompt, len(distinct)) for prompt in prompts]
        self._ids, self._mask = model.pad_left(list(distinct))
        unread = self._ids[:, -TAIL:] if prefixes else self._ids
        cache = joined([prefixes[prompt] for prompt in distinct]) if prefixes else None
        logits, self._cache = model.forward(unread, self._mask, 1, use_cache=True, cache=cache)
        self.logits = logits[self._sources, -1]

    def advance(self, going: Sequence[int], tokens: Tensor) -> None:
        """Keep these lines of `logits`, and add a token to each."""
        ids, mask, cache = self._ids, self._mask, self._cache
        sources, self._sources = [self._sources[row] for row in going], list(range(len(going)))
        if sources != list(range(len(ids))):
            kept = ids.new_tensor(sources)
            ids, mask = ids[kept], mask[kept]
            if cache is not None:
                cache.reorder_cache(kept)
        drawn = tokens[:, None]
        self._ids = torch.cat([ids, drawn], 1)
        self._mask = torch.cat([mask, torch.ones_like(drawn)], 1)
        # A model that returns no key-value cache reads the whole text again.
        unread = self._ids if cache is None else drawn
        logits, self._cache = self._model.forward(
            unread, self._mask, 1, use_cache=True, cache=cache
        )
        self.logits = logits[:, -1]
