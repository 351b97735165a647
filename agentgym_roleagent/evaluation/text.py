"""An evaluation's summary as tables and sentences."""

import collections
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agentgym_roleagent.editing import EditReport
from agentgym_roleagent.report.intervals import worth_showing
from agentgym_roleagent.report.table import markdown, points, printable


def as_text(summary: Mapping[str, Any]) -> str:
    lines, conditions = [], summary["conditions"]
    for name, whole in conditions.items():
        lines.append(f"\n{name}:" if "editing" in whole or len(conditions) > 1 else "")
        lines += _condition(whole)
    lines.append("\nSteps, tokens and seconds are means for an episode.")
    if gain := summary.get("gain"):
        added = points(gain["mean"], gain["margin"], "+")
        lines.append(f"The judge adds {added} points, paired by task.")
    return "\n".join(lines)


def _condition(whole: Mapping[str, Any]) -> Iterator[str]:
    kinds = whole["by_kind"] if len(whole["by_kind"]) > 1 else {}
    parts = [*(kinds | whole.get("by_env", {})).items(), ("all", whole)]
    # A score or a reward that is only ever 0 or 1 says no more than success does.
    measures = {**whole.get("measures", {})}
    if "score" in measures and math.isclose(measures["score"], whole["success"]):
        del measures["score"]
    graded = "reward" in whole and not math.isclose(whole["reward"], whole["success"])
    header = ["Kind", "Tasks", "Success %", "95% interval"]
    header += [f"{name.title()} %" for name in measures] + (["Reward"] if graded else [])
    header += ["Steps", "Tokens", "Seconds", "Errors"]
    rows = []
    for name, part in parts:
        figures = _figures(part, measures, graded) if part["tasks"] else [""] * (len(header) - 3)
        rows.append([name, str(part["tasks"]), *figures, str(part["errors"])])
    yield markdown(header, rows)
    if whole.get("pass@k"):
        yield "\n" + _passes(whole)
    if numbers := whole.get("info"):
        listed = ", ".join(f"{name} {mean:.4g}" for name, mean in numbers.items())
        yield printable(f"Means from the env's info: {listed}.")
    if "editing" in whole:
        yield whole["editing"]["text"]
        judged = EditReport(outcomes=collections.Counter(whole["editing"]["outcomes"])).judged_share
        yield f"The judge gave a verdict on {judged:.1%} of the turns that it was asked about."
    for full in whole.get("assumed_full_reward", ()):
        yield f"The env gives no success, so ending with a reward of {full:g} was taken for a win."
    if whole["tasks"] and whole["invalid"] > whole["steps"] / 5:
        share = whole["invalid"] / whole["steps"]
        yield f"{share:.0%} of the steps had no action or were rejected; see `roleagent report`."
    if whole.get("cut_off"):
        yield f"{whole['cut_off']:.1f} replies a task were cut off; see --max-new-tokens."
    if whole.get("outgrown"):
        yield f"{whole['outgrown']} episodes outgrew the model's context, and count as lost."
    if whole["errors"]:
        unit = "tries" if "repeats" in whole else "tasks"
        low, high = whole["range"]
        yield printable(
            f"{whole['errors']} {unit} met an error, and count as neither won nor lost. With them, "
            f"success would be from {low:.1%} to {high:.1%}. "
            f"--resume plays them again. The first: {whole['first_error']}"
        )


def _figures(part: Mapping[str, Any], measures: Iterable[str], graded: bool) -> list[str]:
    figures = [f"{100 * part['success']:.1f}", _interval(part)]
    figures += [f"{100 * part['measures'][name]:.1f}" for name in measures]
    if graded:
        figures.append(f"{part['reward']:.3f}")
    tokens = part["prompt_tokens"] + part["reply_tokens"]
    return [*figures, f"{part['steps']:.1f}", f"{tokens:,.0f}", f"{part['seconds']:.2f}"]


def _passes(whole: Mapping[str, Any]) -> str:
    rows = []
    for k in worth_showing(len(whole["pass@k"])):
        row = [str(k)]
        for part in (whole["pass@k"][str(k)], whole["pass^k"][str(k)]):
            row += [f"{100 * part['mean']:.1f}", _interval(part)]
        rows.append(row)
    return markdown(["k", "pass@k %", "95% interval", "pass^k %", "95% interval"], rows)


def _interval(part: Mapping[str, Any]) -> str:
    low, high = part["interval"]
    return f"{100 * low:.1f} to {100 * high:.1f}"
