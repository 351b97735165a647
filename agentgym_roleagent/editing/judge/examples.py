"""Examples for the judge and the reviser on disk: JSON Lines, each line with its version."""

import gzip
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym_roleagent._storage import build, check_version, reading, to_json, write_atomically
from agentgym_roleagent._support import check_choice
from agentgym_roleagent.conversation import Messages
from agentgym_roleagent.roles.decision import DOMAINS, Decision
from agentgym_roleagent.types import VERDICTS, Response

_VERSION = 1


@dataclass(frozen=True, slots=True)
class Example:
    """`decision` is the input, and holds nothing from after it. The rest is hindsight."""

    task_id: str
    decision: Decision
    verdict: str
    revision: Response | None
    labelled_by: str
    """`simulator`, or `model-labelled: ` and the model's name."""


@dataclass(frozen=True, slots=True)
class BenchmarkCase:
    """A line of AEWM's Action Judge Benchmark, which brings its own prompt."""

    messages: Messages
    verdict: str
    domain: str
    balanced_core: bool


def write_examples(path: Path, examples: Iterable[Example]) -> None:
    write_atomically(path, "".join(to_json(each, _VERSION) + "\n" for each in examples))


def read_examples(path: Path) -> list[Example | BenchmarkCase]:
    examples: list[Example | BenchmarkCase] = []
    for number, line in enumerate(_lines(path), start=1):
        if line.strip():
            with reading(f"{path}, line {number},", "an example"):
                record = json.loads(line)
                examples.append(_case(record) if "messages" in record else _example(record))
                check_choice("its label", examples[-1].verdict, VERDICTS)
    if not examples:
        raise ValueError(f"{path} holds no examples.")
    return examples


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield from file
    except (EOFError, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} cannot be unpacked: {error}") from None


def _example(record: Any) -> Example:
    example: Example = build(Example, check_version(record, _VERSION), "the line")
    check_choice("its domain", example.decision.domain, DOMAINS)
    return example


def _case(record: Any) -> BenchmarkCase:
    return BenchmarkCase(
        build(tuple[dict[str, str], ...], record["messages"], "messages"),
        str(record["gold_action_type"]).strip().lower(),
        str(record.get("domain", "")),
        build(bool, record.get("balanced_core", False), "balanced_core"),
    )
