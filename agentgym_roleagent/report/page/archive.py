"""Packs episodes for the page, a group at a time, so that it unpacks only what is opened."""

import base64
import collections
import dataclasses
import itertools
import json
import zlib
from collections.abc import Sequence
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
        self,
        episode: Record,
        states: Sequence[int | None] = (),
        failure: FailureMode | None = None,
    ) -> int:
        """Return its place. In a group, `states` numbers each step's state, and then the last."""
        self._episodes.append(
            {
                "steps": [*map(self._step, episode["steps"])],
                "exchanges": [*map(self._exchange, episode.get("exchanges", ()))],
                "states": states,
                "end": self._texts[episode["final_observation"]],
                "truncated": episode["truncated"],
                "outgrown": episode.get("outgrown", False),
                "errors": episode.get("errors", []),
                "hindsight": [*map(self._relabelling, episode.get("hindsight", ()))],
                "weights": episode.get("imitation_weights", []),
                "failure": failure and dataclasses.asdict(failure),
            }
        )
        return len(self._episodes) - 1

    def packed(self) -> str:
        return pack({"texts": [*self._texts], "episodes": self._episodes})

    def _step(self, step: Record) -> Record:
        response, texts = step["response"], self._texts
        reasoning = response["reasoning"]
        return {
            "observation": texts[step["observation"]],
            "reply": step["action"],
            # The reply is shown whole, and usually has it.
            "reasoning": "" if reasoning in step["action"] else reasoning,
            "command": response["command"],
            "parsed": response["format_ok"],
            "valid": step["valid"],
            "reward": step["reward"],
            "advantage": _rounded(step.get("advantage")),
            "predictions": [texts[each] for each in response["predictions"]],
            "scores": [*map(_rounded, step.get("prediction_scores", ()))],
            "copyScores": [*map(_rounded, step.get("copy_scores", ()))],
            "judge": step.get("intervention"),
        }

    def _relabelling(self, other: Record) -> Record:
        return {
            "task": other["task"]["description"],
            "first": other["first_step"],
            "steps": other["steps"],
            "exchanges": [*map(self._exchange, other.get("exchanges", ()))],
        }

    def _exchange(self, exchange: Record) -> Record:
        """A text's number is put in a list, to tell it from a place in the prompt before."""
        contents = [
            [[self._texts[part]] if isinstance(part, str) else part for part in content]
            for content in exchange["contents"]
        ]
        return {**exchange, "contents": contents}


def _rounded(value: float | None) -> float | None:
    """A small value must not become zero."""
    return None if value is None else round(value, 4) or value
