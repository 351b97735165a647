"""Decodes a padded batch through a model's own forward pass and cache, so it suits any model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.sampling.bursts import Burst, Decode, Stops, draw
from agentgym_roleagent.types import Tokens


def decode_padded(model: CausalLM, rows: list[Decode], stops: Stops, steps: int) -> None:
    """Finish each of the `rows`. Those that have ended leave the batch after every `steps`."""
    decoder = _Decoder(model, [row.request.prompt_ids for row in rows])
    for prompt, row in {row.request.prompt_ids: row for row in rows}.items():
        row.read = len(prompt) - 1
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
    """It reads each distinct prompt once."""

    def __init__(self, model: CausalLM, prompts: Sequence[Tokens]) -> None:
        self._model = model
        distinct: dict[Tokens, int] = {}
        self._sources = [distinct.setdefault(prompt, len(distinct)) for prompt in prompts]
        self._ids, self._mask = model.pad_left(list(distinct))
        logits, self._cache = model.forward(self._ids, self._mask, 1, use_cache=True)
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
