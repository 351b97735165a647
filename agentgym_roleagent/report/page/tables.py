"""The page's headline figures, and its tables of success."""

import collections
import statistics
from collections.abc import Iterator, Sequence

from agentgym_roleagent.report.intervals import pass_all, pass_at, passes, tries_of, worth_showing
from agentgym_roleagent.report.page.cells import Cell, Table, percent
from agentgym_roleagent.report.page.change import held_out_change, success_with_interval
from agentgym_roleagent.report.page.charts import success_curves
from agentgym_roleagent.report.page.survey import Facts, Survey
from agentgym_roleagent.report.page.timing import clock_seconds, duration
from agentgym_roleagent.runs.reader import StoredRun, TaskResult, stage_name

_MEANS = {"steps": "Steps", "score": "Score", "reward": "Reward"}


def headlines(run: StoredRun, survey: Survey) -> Iterator[tuple[str, Cell]]:
    if run.training:
        yield from _successes(run, survey)
        done, planned = max(run.metrics, default=0), run.setting("iterations")
        yield "Iterations", Cell(f"{done:,} of {planned:,}")
        errors, note = round(sum(run.series("episode_errors").values())), "episodes left out"
    else:
        for name, results in _scored(run).items():
            rate = _rate_of_results(results)
            yield name, Cell(rate.text, f"success; {rate.note}")
        messages = [each.error for each in run.results if each.error is not None]
        errors, note = len(messages), f"neither won nor lost. The first: {''.join(messages[:1])}"
    if (seconds := clock_seconds(run)) is not None:
        yield "Time", Cell(duration(seconds), "as the clock ran")
    elif not run.recordings:
        yield "Time", Cell("missing", "this folder has no clock.jsonl")
    steps = sum(each.steps for each in survey.episodes)
    judged = sum(each.judged for each in survey.episodes)
    counts = f"with {steps:,} steps; {judged:,} had the judge on"
    yield "Episodes", Cell(f"{len(survey.episodes):,}", counts)
    if errors:
        yield "Errors", Cell(f"{errors:,}", note)


def success_by_kind(run: StoredRun, survey: Survey) -> list[Table]:
    if not (run.training or run.recordings):
        return [_evaluated_by_kind(name, results) for name, results in _scored(run).items()]
    columns = collections.defaultdict[str, list[Facts]](list)
    for stage in ("eval", "judged"):
        episodes = survey.of_stage(stage)
        for end in sorted({each.iteration for each in episodes[:1] + episodes[-1:]}):
            title = f"{run.stage_name(stage)}, iteration {end}"
            columns[title] = [each for each in episodes if each.iteration == end]
    for each in survey.of_stage("train"):
        columns[f"{run.stage_name('train')}, all iterations"].append(each)
    for each in survey.of_stage("recorded"):
        if each.scored:
            columns[stage_name(each.stage, each.judged)].append(each)
    kinds = sorted({each.task.kind for column in columns.values() for each in column})
    rows = [(kind, [_rate_of_kind(kind, column) for column in columns.values()]) for kind in kinds]
    return [Table(["Kind", *columns], rows)] if rows else []


def several_tries(run: StoredRun) -> list[Table]:
    """pass@k and pass^k, for an evaluation with repeats."""
    found = []
    for name, results in _scored(run).items():
        tries = tries_of((each.task_id, each.success) for each in results).values()
        columns = [passes(estimate, tries) for estimate in (pass_at, pass_all)]
        rows = [
            (f"k = {k}", [_estimate(**column[str(k)]) for column in columns])
            for k in worth_showing(len(columns[0]))
        ]
        if len(rows) > 1:
            found.append(Table([name, "pass@k: any of k wins", "pass^k: all k win"], rows))
    return found


def failed_tries(run: StoredRun) -> Table:
    """The tries of an evaluation that have no result, and so no episode."""
    rows = [
        (
            each.task_id,
            [Cell(run.stage_name(each.stage)), Cell(each.error.removeprefix(f"{each.task_id}: "))],
        )
        for each in run.results
        if each.error is not None
    ]
    return Table(["Task", "Stage", "Error"], rows)


def _estimate(mean: float, interval: tuple[float, float], tasks: int) -> Cell:
    low, high = interval
    return Cell(
        percent(mean), f"{tasks:,} tasks, 95% interval {100 * low:.0f} to {100 * high:.0f}", mean
    )


def _successes(run: StoredRun, survey: Survey) -> Iterator[tuple[str, Cell]]:
    for stage, curve in success_curves(run, survey).items():
        if not curve:
            continue
        ends, episodes = sorted({min(curve), max(curve)}), survey.of_stage(stage)
        values = [curve[end] for end in ends]
        # As in the verdict, a task that met an error at either end is left out of both.
        paired = stage != "train" and {*ends} <= {each.iteration for each in episodes}
        if paired and (change := held_out_change(episodes)):
            values = [change.before, change.after]
        note = f"success at iteration {' and '.join(map(str, ends))}"
        yield run.stage_name(stage), Cell(" → ".join(map(percent, values)), note)


def _scored(run: StoredRun) -> dict[str, list[TaskResult]]:
    by_stage = collections.defaultdict(list)
    for result in run.results:
        if result.error is None:
            by_stage[run.stage_name(result.stage)].append(result)
    return by_stage


def _evaluated_by_kind(name: str, results: Sequence[TaskResult]) -> Table:
    keys = dict.fromkeys(key for each in results for key in each.figures)
    means = {key: label for key, label in _MEANS.items() if key in keys}
    means |= {key: key.removeprefix("measures.") for key in keys if key.startswith("measures.")}

    def cells(some: Sequence[TaskResult]) -> list[Cell]:
        columns = [[each.figures[key] for each in some if key in each.figures] for key in means]
        return [
            _rate_of_results(some),
            *(Cell(f"{statistics.fmean(each):.2f}" if each else "missing") for each in columns),
        ]

    kinds = sorted({each.kind for each in results})
    rows = [(kind, cells([each for each in results if each.kind == kind])) for kind in kinds]
    total = [("all", cells(results))] if len(kinds) > 1 else []
    return Table([name, "Success", *means.values()], rows + total)


def _rate_of_results(results: Sequence[TaskResult]) -> Cell:
    return _rate_with_interval([(each.task_id, each.success) for each in results])


def _rate_of_kind(kind: str, episodes: Sequence[Facts]) -> Cell:
    outcomes = [(each.task.id, each.success) for each in episodes if each.task.kind == kind]
    if not outcomes:
        return Cell("none played")
    if episodes[0].stage not in ("train", "recorded"):
        return _rate_with_interval(outcomes)
    # These come in groups, or from a changing model, so no interval fits them.
    wins, tries = sum(success for _, success in outcomes), len(outcomes)
    return Cell(percent(wins / tries), f"{wins:,} of {tries:,}", wins / tries)


def _rate_with_interval(outcomes: Sequence[tuple[str, bool]]) -> Cell:
    success, low, high = success_with_interval(tries_of(outcomes))
    wins = sum(won for _, won in outcomes)
    note = f"{wins:,} of {len(outcomes):,}, 95% interval {100 * low:.0f} to {100 * high:.0f}"
    return Cell(percent(success), note, success)
