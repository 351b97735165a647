"""Packs episodes for the page, a group at a time, so that it unpacks only what is opened."""

import base64
import collections
import dataclasses
import itertools
import json
import random
import zlib
from collections.abc import Collection, Sequence
from typing import Any

from agentgym_roleagent.types import FailureMode

Record = dict[str, Any]
"""An episode or a step, as it is stored."""


def pack(value: object) -> str:
    """Base64 holds nothing that HTML would read as markup."""
    text = json.dumps(value, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode(), level=4)).decode()


class Block:
    """Episodes that are unpacked together. A text that recurs in them is stored once."""

    def __init__(self) -> None:
        self._texts = collections.defaultdict[str, int](itertools.count().__next__)
        self._episodes: list[Record] = []

    def add(
        self, episode: Record, states: Sequence[int | None], failure: FailureMode | None
    ) -> None:
        steps = episode["steps"]
        self._episodes.append(
            {
                "steps": [self._step(*pair) for pair in zip(steps, states, strict=True)],
                "end": self._texts[episode["final_observation"]],
                "truncated": episode["truncated"],
                "failure": failure and dataclasses.asdict(failure),
            }
        )

    def packed(self) -> str:
        return pack({"texts": [*self._texts], "episodes": self._episodes})

    def _step(self, step: Record, state: int | None) -> Record:
        response, texts = step["response"], self._texts
        return {
            "observation": texts[step["observation"]],
            "reply": step["action"],
            "reasoning": response["reasoning"],
            "command": response["command"],
            "parsed": response["format_ok"],
            "valid": step["valid"],
            "reward": step["reward"],
            "advantage": _rounded(step.get("advantage")),
            "state": state,
            "predictions": [texts[each] for each in response["predictions"]],
            "scores": [*map(_rounded, step.get("prediction_scores", ()))],
            "copyScores": [*map(_rounded, step.get("copy_scores", ()))],
            "judge": step.get("intervention"),
        }


def choose_blocks(blocks: Sequence[str], needed: Collection[int], budget: float) -> set[int]:
    """Those that are needed, and then a fixed random sample, up to `budget` bytes in all."""
    chosen = {*needed}
    left = budget - sum(len(blocks[number]) for number in chosen)
    for number in random.Random(0).sample(range(len(blocks)), len(blocks)):
        if number not in chosen:
            # Skipping to a smaller block would favour short episodes.
            if (left := left - len(blocks[number])) < 0:
                break
            chosen.add(number)
    return chosen


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
