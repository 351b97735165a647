"""Sums up an evaluation's results, as data and as text."""

import collections
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agentgym_roleagent.editing import EditReport
from agentgym_roleagent.evaluation.folder import Result
from agentgym_roleagent.report.intervals import over_seeds, wilson
from agentgym_roleagent.report.table import markdown, points, printable

_MEANS = ("steps", "invalid", "cut_off", "prompt_tokens", "reply_tokens", "seconds")


def summarise(results: Sequence[Result]) -> dict[str, Any]:
    conditions = {
        condition: _condition([each for each in results if each.condition == condition])
        for condition in sorted({each.condition for each in results})
    }
    wins = collections.defaultdict[str, dict[str, bool]](dict)
    for result in results:
        if result.error is None:
            wins[result.task_id][result.condition] = result.success
    gains = [each["judge-on"] - each["judge-off"] for each in wins.values() if len(each) == 2]
    if not gains:
        return {"conditions": conditions}
    gain = over_seeds(gains)
    return {"conditions": conditions, "gain": {"mean": gain.mean, "margin": gain.margin}}


def _condition(results: Sequence[Result]) -> dict[str, Any]:
    kinds = sorted({each.kind for each in results})
    summary = _success(results)
    summary["by_kind"] = {
        kind: _success([each for each in results if each.kind == kind]) for kind in kinds
    }
    summary["first_error"] = next((each.error for each in results if each.error), None)
    report = EditReport()
    for result in results:
        report.verdicts.update(result.verdicts)
        report.outcomes.update(result.outcomes)
        report.tokens += result.edit_tokens
        report.seconds += result.edit_seconds
    if report.turns:
        summary["editing"] = {**report.as_dict(), "text": str(report)}
    return summary


def _success(results: Sequence[Result]) -> dict[str, Any]:
    scored = [each for each in results if each.error is None]
    summary: dict[str, Any] = {"tasks": len(scored), "errors": len(results) - len(scored)}
    if not scored:
        return {**summary, "success": None}
    wins = sum(each.success for each in scored)
    summary |= {"success": wins / len(scored), "interval": wilson(wins, len(scored))}
    measured = [{"score": each.score, **each.measures} for each in scored]
    for name in measured[0]:
        values = [value for each in measured if (value := each.get(name)) is not None]
        if len(values) == len(scored):
            summary.setdefault("measures", {})[name] = statistics.fmean(values)
    return summary | {
        key: statistics.fmean(getattr(each, key) for each in scored) for key in _MEANS
    }


def as_text(summary: Mapping[str, Any]) -> str:
    return "\n".join(_lines(summary))


def _lines(summary: Mapping[str, Any]) -> Iterator[str]:
    for condition, whole in summary["conditions"].items():
        yield f"\n{condition}:" if "editing" in whole or len(summary["conditions"]) > 1 else ""
        kinds = whole["by_kind"] if len(whole["by_kind"]) > 1 else {}
        # A score that is only ever 0 or 1 says no more than success does.
        measures = {**whole.get("measures", {})}
        if measures.get("score") == whole["success"]:
            measures.pop("score", None)
        header = ["Kind", "Tasks", "Success %", "95% interval"]
        header += [f"{name.title()} %" for name in measures]
        rows = [_row(name, each, [*measures]) for name, each in (*kinds.items(), ("all", whole))]
        yield markdown([*header, "Steps", "Tokens", "Seconds", "Errors"], rows)
        if "editing" in whole:
            yield whole["editing"]["text"]
        if whole.get("cut_off"):
            yield f"{whole['cut_off']:.1f} replies a task were cut off; see --max-new-tokens."
        if whole["errors"]:
            yield printable(
                f"{whole['errors']} tasks met an error, and count as neither won nor lost. "
                f"--resume plays them again. The first: {whole['first_error']}"
            )
    yield "\nSteps, tokens and seconds are means for a task."
    if gain := summary.get("gain"):
        yield f"The judge adds {points(gain['mean'], gain['margin'], '+')} points, paired by task."


def _row(name: str, part: Mapping[str, Any], measures: Sequence[str]) -> list[str]:
    figures = [""] * (5 + len(measures))
    if part["tasks"]:
        low, high = part["interval"]
        figures = [
            f"{100 * part['success']:.1f}",
            f"{100 * low:.1f} to {100 * high:.1f}",
            *(f"{100 * part['measures'][name]:.1f}" for name in measures),
            f"{part['steps']:.1f}",
            f"{part['prompt_tokens'] + part['reply_tokens']:,.0f}",
            f"{part['seconds']:.2f}",
        ]
    return [name, str(part["tasks"]), *figures, str(part["errors"])]
