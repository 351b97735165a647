"""Two ways to get the next token's logits for a batch of rows, some of which finish early."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from agentgym_roleagent.llm.attention import RowCache, TreeLayout, padded
from agentgym_roleagent.llm.causal_lm import CausalLM
from agentgym_roleagent.llm.prefix_tree import PrefixTree, packs
from agentgym_roleagent.types import Tokens


class Decoder(Protocol):
    logits: Tensor
    """One line for each row that is still going."""

    def advance(self, going: Sequence[int], tokens: Sequence[int]) -> None:
        """Keep these lines of `logits`, and add a token to each."""


class PackedDecoder:
    """Reads each shared prefix once, with no padding."""

    def __init__(self, model: CausalLM, prompts: Sequence[Tokens], new_tokens: int) -> None:
        self._model, device = model, model.device
        self._positions = [len(prompt) - 1 for prompt in prompts]
        self._cache = RowCache([*map(len, prompts)], new_tokens, device)
        order, last = [], []
        for pack in packs(prompts, model.tokens_in_a_pass * (1 if device.type == "cpu" else 4)):
            tree = PrefixTree(pack)
            rows = [row for row, prompt in enumerate(prompts) if prompt in tree.paths]
            as_wide = np.zeros(self._cache.width, np.int64)
            table = padded([*(tree.paths[prompts[row]] for row in rows), as_wide], left=True)[:-1]
            paths = torch.from_numpy(table).to(device)
            layout = _Filling(TreeLayout(tree, device), self._cache, paths.new_tensor(rows), paths)
            last.append(model.hidden(tree.tokens, tree.positions, layout)[paths[:, -1]])
            order += rows
        self.logits = model.head(torch.cat(last)[np.argsort(order).tolist()])

    def advance(self, going: Sequence[int], tokens: Sequence[int]) -> None:
        self._cache.advance(going)
        self._positions = [self._positions[row] + 1 for row in going]
        self.logits = self._model.head(self._model.hidden(tokens, self._positions, self._cache))


class _Filling:
    def __init__(self, tree: TreeLayout, cache: RowCache, rows: Tensor, paths: Tensor) -> None:
        self._tree, self._cache, self._rows, self._paths = tree, cache, rows, paths

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self._cache.fill(layer, self._rows, self._paths, key, value)
        return self._tree.attend(layer, query, key, value, scale)


class PaddedDecoder:
    """For any model, with its own cache. It reads each distinct prompt once."""

    def __init__(self, model: CausalLM, prompts: Sequence[Tokens], new_tokens: int) -> None:
        self._model = model
        distinct: dict[Tokens, int] = {}
        self._sources = [distinct.setdefault(prompt, len(distinct)) for prompt in prompts]
        self._ids, self._mask = model.pad_left(list(distinct))
        logits, self._cache = model.forward(self._ids, self._mask, 1, use_cache=True)
        self.logits = logits[self._sources, -1]

    def advance(self, going: Sequence[int], tokens: Sequence[int]) -> None:
        ids, mask, cache = self._ids, self._mask, self._cache
        sources, self._sources = [self._sources[row] for row in going], list(range(len(going)))
        if sources != list(range(len(ids))):
            kept = ids.new_tensor(sources)
            ids, mask = ids[kept], mask[kept]
            if cache is not None:
                cache.reorder_cache(kept)
        drawn = ids.new_tensor(tokens)[:, None]
        self._ids = torch.cat([ids, drawn], 1)
        self._mask = torch.cat([mask, torch.ones_like(drawn)], 1)
        # A model that returns no key-value cache reads the whole text again.
        unread = self._ids if cache is None else drawn
        logits, self._cache = self._model.forward(
            unread, self._mask, 1, use_cache=True, cache=cache
        )
        self.logits = logits[:, -1]
