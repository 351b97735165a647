"""Deals rows into mini-batches, and those into passes. An episode's rows stay together."""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias

from agentgym_roleagent.llm.local.scoring.prefix_tree import packs, packs_of_bundles
from agentgym_roleagent.llm.local.scoring.scorer import Scorer, text_of
from agentgym_roleagent.types import Tokens, TrainingSample

Rows: TypeAlias = list[TrainingSample]


def minibatches(samples: Sequence[TrainingSample], steps: int, seed: int) -> list[Rows]:
    """Each has about `steps` turns. Cross-entropy rows join the policy's, and do not count."""
    bundles = _by_episode(samples)
    pg = [rows for rows in bundles if any(row.loss == "pg" for row in rows)]
    ce = [rows for rows in bundles if all(row.loss == "ce" for row in rows)]
    pg, ce = (random.Random(seed).sample(some, len(some)) for some in (pg, ce))
    turns = sum(row.turns for row in samples if row.loss == "pg" or not pg)
    # Equal mini-batches, so that a few rows left over do not get a whole step.
    count = min(math.ceil(turns / steps), len(pg or ce))
    return [
        [row for rows in pg[start::count] + ce[start::count] for row in rows]
        for start in range(count)
    ]


def passes(rows: Rows, scorer: Scorer, tokens: int, most: int | None, ranks: int) -> list[Rows]:
    """Each has up to `tokens`, and the `most` distinct texts or episodes."""
    if scorer.model.packed and any(row.episode is not None for row in rows):
        bundles = [part for each in _by_episode(rows) for part in _bounded(each, tokens)]
        most = min(most or len(bundles), math.ceil(len(bundles) / ranks))
        groups = packs_of_bundles([[*map(text_of, each)] for each in bundles], tokens, most)
        return [[row for number in pack for row in bundles[number]] for pack in groups]
    alike = _by_text(rows)
    most = min(most or len(alike), math.ceil(len(alike) / ranks))
    batches = scorer.split(alike, tokens, most)
    return [[row for text in batch for row in alike[text]] for batch in batches]


def _bounded(episode: Rows, tokens: int) -> list[Rows]:
    """One with many branches is split, and each part reads the trunk again."""
    alike = _by_text(episode)
    parts = packs(alike, max(tokens, 2 * max(map(len, alike))))
    return [[row for text in part for row in alike[text]] for part in parts]


def _by_text(rows: Rows) -> dict[Tokens, Rows]:
    alike = defaultdict(list)
    for row in rows:
        alike[text_of(row)].append(row)
    return alike


def _by_episode(rows: Iterable[TrainingSample]) -> list[Rows]:
    bundles = defaultdict[Hashable, Rows](list)
    for row in rows:
        bundles[object() if row.episode is None else row.episode].append(row)
    return [*bundles.values()]
