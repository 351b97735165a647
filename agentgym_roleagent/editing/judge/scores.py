"""Accuracy, macro-F1 and the confusion matrix. An answer that cannot be read is wrong."""

import collections
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agentgym_roleagent.chat.messages import user_turn
from agentgym_roleagent.editing import rules
from agentgym_roleagent.editing.judge.examples import BenchmarkCase, Example
from agentgym_roleagent.editing.judge.loading import WorldModel
from agentgym_roleagent.roles.judge import judge_prompt, read_verdict
from agentgym_roleagent.types import VERDICTS

UNREADABLE = "unreadable"
_BATCH = 128


@dataclass(frozen=True, slots=True)
class Scores:
    examples: int
    accuracy: float
    macro_f1: float
    confusion: dict[str, dict[str, int]]
    """By true label, and then by answer."""


def score(truth: Sequence[str], answers: Sequence[str | None]) -> Scores:
    """All three labels count in macro-F1, and one that never occurs scores 0."""
    pairs = collections.Counter(zip(truth, (each or UNREADABLE for each in answers), strict=True))
    f1 = [
        2 * pairs[label, label] / max(truth.count(label) + answers.count(label), 1)
        for label in VERDICTS
    ]
    confusion = {
        label: {answer: pairs[label, answer] for answer in (*VERDICTS, UNREADABLE)}
        for label in VERDICTS
    }
    accuracy = sum(pairs[label, label] for label in VERDICTS) / len(truth)
    return Scores(len(truth), accuracy, statistics.fmean(f1), confusion)


def ask(
    model: WorldModel, examples: Sequence[Example | BenchmarkCase], advance: Callable[[int], None]
) -> list[str | None]:
    if model.chat_model is None:
        own = [each for each in examples if isinstance(each, Example)]
        if len(own) < len(examples):
            raise ValueError("The rules cannot read the benchmark's prompts; name a model.")
        return [rules.judge(each.decision) for each in own]
    answers: list[str | None] = []
    for start in range(0, len(examples), _BATCH):
        conversations = [
            user_turn(judge_prompt(each.decision, model.compact))
            if isinstance(each, Example)
            else each.messages
            for each in examples[start : start + _BATCH]
        ]
        answers += map(read_verdict, model.chat(conversations))
        advance(len(conversations))
    return answers


def compare(
    examples: Sequence[Example | BenchmarkCase], answers: Sequence[str | None]
) -> dict[str, Scores]:
    """The judge's scores, then those of its baselines and of the benchmark's parts."""
    truth = [each.verdict for each in examples]
    table = {
        "judge": score(truth, answers),
        "majority class": score(truth, [statistics.mode(truth)] * len(truth)),
    }
    own = [each for each in examples if isinstance(each, Example)]
    if len(own) == len(examples):
        table["rules"] = score(truth, [rules.judge(each.decision) for each in own])
    parts = collections.defaultdict(list)
    for row, case in enumerate(examples):
        if isinstance(case, BenchmarkCase):
            for part in filter(None, (case.domain, case.balanced_core and "balanced core")):
                parts[f"judge: {part}"].append(row)
    for name, rows in parts.items():
        table[name] = score([truth[row] for row in rows], [answers[row] for row in rows])
    return table
