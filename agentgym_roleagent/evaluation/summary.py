"""Sums up an evaluation's results."""

import collections
import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

from agentgym_roleagent._support import means_by_key
from agentgym_roleagent.editing import EditReport
from agentgym_roleagent.report.intervals import (
    over_tasks,
    paired_over_tasks,
    pass_all,
    pass_at,
    passes,
)
from agentgym_roleagent.runs.evaluation_folder import Result, success_range, tries_by_task

_MEANS = ("steps", "invalid", "cut_off", "prompt_tokens", "reply_tokens", "seconds")


def summarise(results: Sequence[Result], repeats: int) -> dict[str, Any]:
    parts = _split(results, "condition")
    summary: dict[str, Any] = {
        "conditions": {name: _condition(part, repeats) for name, part in parts.items()}
    }
    on, off = (tries_by_task(parts.get(name, [])) for name in ("judge-on", "judge-off"))
    if gains := [_share(on[task]) - _share(off[task]) for task in off if task in on]:
        summary["gain"] = dataclasses.asdict(paired_over_tasks(gains))
    return summary


def _condition(results: Sequence[Result], repeats: int) -> dict[str, Any]:
    summary = _success(results)
    summary["by_kind"] = {kind: _success(part) for kind, part in _split(results, "kind").items()}
    if results[0].env:
        summary["by_env"] = {env: _success(part) for env, part in _split(results, "env").items()}
    summary["first_error"] = next((each.error for each in results if each.error), None)
    if assumed := {each.full_reward for each in results if each.full_reward is not None}:
        summary["assumed_full_reward"] = sorted(assumed)
    if repeats > 1:
        summary["repeats"] = repeats
        wins = [[each.success for each in tries] for tries in tries_by_task(results).values()]
        summary["pass@k"], summary["pass^k"] = passes(pass_at, wins), passes(pass_all, wins)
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
    """Each task weighs the same in success, however many of its tries were scored."""
    scored, tasks = [each for each in results if each.error is None], tries_by_task(results)
    summary: dict[str, Any] = {"tasks": len(tasks), "errors": len(results) - len(scored)}
    if summary["errors"]:
        summary["range"] = success_range(results)
    if not scored:
        return {**summary, "success": None}
    shares = [_share(tries) for tries in tasks.values()]
    summary |= {"success": statistics.fmean(shares), "interval": over_tasks(shares, len(scored))}
    measured = [{"score": each.score, **each.measures} for each in scored]
    for name in measured[0]:
        values = [value for each in measured if (value := each.get(name)) is not None]
        if len(values) == len(scored):
            summary.setdefault("measures", {})[name] = statistics.fmean(values)
    rewards = [each.reward for each in scored if each.reward is not None]
    if len(rewards) == len(scored):
        summary["reward"] = statistics.fmean(rewards)
    if numbers := means_by_key(each.numbers for each in scored):
        summary["info"] = numbers
    if outgrown := sum(each.outgrown for each in scored):
        summary["outgrown"] = outgrown
    return summary | {
        key: statistics.fmean(getattr(each, key) for each in scored) for key in _MEANS
    }


def _share(tries: Sequence[Result]) -> float:
    return statistics.fmean(each.success for each in tries)


def _split(results: Sequence[Result], field: str) -> dict[str, list[Result]]:
    parts = collections.defaultdict(list)
    for result in results:
        parts[getattr(result, field)].append(result)
    return dict(sorted(parts.items()))
