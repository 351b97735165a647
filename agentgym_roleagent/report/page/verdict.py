"""The sentence that a report opens with: did success change, and by more than noise?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentgym_roleagent.report.page.change import (
    counted,
    held_out_change,
    judges_change,
    movement,
    scored_tries,
    success_with_interval,
)
from agentgym_roleagent.report.page.charts import success_curves
from agentgym_roleagent.report.page.survey import Survey
from agentgym_roleagent.runs.reader import StoredRun, judge_words


@dataclass(frozen=True, slots=True)
class Verdict:
    sentence: str
    details: Sequence[str] = ()
    tone: str = ""
    """`good` or `bad` for a change beyond noise."""


def verdict_on(run: StoredRun, survey: Survey) -> Verdict:
    if run.training:
        return _on_training(run, survey)
    return _on_recordings(survey) if run.recordings else _on_an_evaluation(run)


def _on_training(run: StoredRun, survey: Survey) -> Verdict:
    alone, curve = survey.of_stage("eval"), success_curves(run, survey)["eval"]
    subject = "held-out success with the judge off"
    if not curve:
        return Verdict("There is no verdict yet: no held-out task has been played.")
    first, last = min(curve), max(curve)
    if first == last:
        return Verdict(
            f"There is no verdict yet: {subject} was {curve[first]:.1%} at iteration {first}, and "
            "has been measured only then.",
            ["It is measured again when the run ends, and every eval.every iterations."],
        )
    on_file = {first, last} <= {each.iteration for each in alone}
    change = held_out_change(alone) if on_file else None
    details = [*_training_details(run, survey, first, last)]
    if change is None:
        return Verdict(
            f"{_opening(curve[first], curve[last])}, which may be noise: {subject} "
            f"{movement(curve[first], curve[last])}.",
            ["No task has both of its episodes on file, which the test of noise needs.", *details],
        )
    opening = _opening(change.before, change.after)
    if change.after != change.before:
        opening += ", beyond noise" if change.beyond_noise else ", but within noise"
    tone = "good" if change.after > change.before else "bad"
    return Verdict(
        f"{opening}: {subject} {change.movement()}.",
        [change.evidence(), *details],
        tone if change.beyond_noise else "",
    )


def _training_details(run: StoredRun, survey: Survey, first: int, last: int) -> Iterator[str]:
    warm = ", after the warm start," if run.setting("warm_start.steps") and not first else ""
    unfinished = " The run has not finished." if run.summary is None else ""
    yield f"That is from iteration {first}{warm} to iteration {last}.{unfinished}"
    alone = survey.of_stage("eval")
    if len(task_sets := dict.fromkeys(each.task_set for each in alone)) > 1:
        for name in task_sets:
            if change := held_out_change([each for each in alone if each.task_set == name]):
                yield f"In {name}, with the judge off, it {change.movement()}, {change.noise}."
    if change := held_out_change(survey.of_stage("judged")):
        yield f"With the judge on, it {change.movement()}, {change.noise}."
    if run.judged("train"):
        yield "Training had the judge on, so its success is not that of the agent alone."


def _on_an_evaluation(run: StoredRun) -> Verdict:
    sentences = []
    for stage in ("judge-off", "judge-on"):
        if tries := scored_tries(run, stage):
            success, low, high = success_with_interval(tries)
            sentences.append(
                f"With the {judge_words(run.judged(stage))}, the agent won {success:.1%} of "
                f"{counted(len(tries), 'task')} (95% interval {low:.1%} to {high:.1%})."
            )
    if not sentences:
        return Verdict("There is no verdict yet: no task has been scored.")
    if change := judges_change(run):
        sentences.append(f"With the judge's help, success {change.movement()}, {change.noise}.")
        sentences.append(change.evidence())
    return Verdict(sentences[0], sentences[1:])


def _on_recordings(survey: Survey) -> Verdict:
    parts = []
    scored = [each for each in survey.episodes if each.scored]
    unscored = len(survey.episodes) - len(scored)
    unknown = f"No outcome was reported for {counted(unscored, 'episode')}."
    for judged in (False, True):
        if wins := [each.success for each in scored if each.judged == judged]:
            played = counted(len(wins), "episode")
            parts.append(f"{sum(wins):,} of {played} with the {judge_words(judged)}")
    if not survey.episodes:
        return Verdict("There is no verdict yet: no episode has been recorded.")
    sentences = [f"The agent won {', and '.join(parts)}."] if parts else []
    notes = ["Recordings have no before and after, so they do not show whether it learned."]
    if unscored:
        sentences.append(unknown)
    if failed := sum(len(each.errors) for each in survey.episodes):
        sentences.append(f"The upstream failed {counted(failed, 'request')}.")
    return Verdict(" ".join(sentences), notes)


def _opening(before: float, after: float) -> str:
    if after == before:
        return "The agent got no better"
    return "The agent got better" if after > before else "The agent got worse"
