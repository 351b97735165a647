"""Looks for what flattens a learning curve. docs/evaluation.md lists the checks."""

import collections
import heapq
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from agentgym_roleagent.report.page import advice
from agentgym_roleagent.report.page.survey import Facts, Survey
from agentgym_roleagent.runs.reader import StoredRun, judge_words
from agentgym_roleagent.settings.algorithms import ALGORITHMS

_EXAMPLES = 3
_LOST_GROUPS = 0.5
_LONE_STATES = 0.5
_BAD_REPLIES = 0.1
_LOOPS = 0.25
_ENTROPY_KEPT = 0.2
_NO_ENTROPY = 0.005
_SOLVED = 0.9
_PREDICTION_LEAD = 0.01
# bfloat16 rounding alone gives about 0.01.
_LOGPROB_GAP = 0.05


@dataclass(frozen=True, slots=True)
class Sighting:
    episode: Facts
    step: int | None
    """The index of the first step that shows the fault."""


@dataclass(frozen=True, slots=True)
class Finding:
    title: str
    evidence: str
    advice: list[tuple[str, str]]
    """Settings as they are typed, each with its reason."""
    examples: list[Sighting]


def diagnose(run: StoredRun, survey: Survey) -> list[Finding]:
    checks = (
        _lost_groups,
        _lone_states,
        _cut_off,
        _unparseable,
        _loops,
        _entropy_collapse,
        _copied_predictions,
        _logprob_gap,
    )
    findings = [finding for check in checks for finding in check(run, survey)]
    # Recordings were made with none of the settings that the advice names.
    return [replace(each, advice=[]) for each in findings] if run.recordings else findings


def tally(findings: Sequence[Finding], survey: Survey) -> str:
    if not survey.episodes and not findings:
        return "There are no episodes to check yet."
    count = {0: "No known fault", 1: "1 finding"}.get(len(findings), f"{len(findings)} findings")
    return f"{count} in {len(survey.episodes):,} episodes."


@dataclass(frozen=True, slots=True)
class _Mean:
    """Over the whole run, and over its last quarter, where a late fault is not diluted."""

    whole: float = 0.0
    recent: float = 0.0
    since: int | None = None
    """Where that quarter begins. None if the run is too short to have one."""

    @classmethod
    def of(cls, parts: Iterable[tuple[int, float, float]]) -> "_Mean":
        """From (iteration, sum, count)."""
        sums, counts = (collections.defaultdict[int, float](float) for _ in range(2))
        for iteration, total, count in parts:
            if count:
                sums[iteration] += total
                counts[iteration] += count
        if not counts:
            return cls()
        last = sorted(counts)[-max(len(counts) // 4, 3) :]
        whole, recent = (
            sum(sums[each] for each in span) / sum(counts[each] for each in span)
            for span in ([*counts], last)
        )
        return cls(whole, recent, last[0] if len(last) < len(counts) else None)

    @classmethod
    def of_series(cls, series: Mapping[int, float]) -> "_Mean":
        return cls.of((iteration, value, 1) for iteration, value in series.items())

    def reaches(self, limit: float) -> bool:
        return max(self.whole, self.recent) >= limit

    def text(self, unit: str, form: str = ".0%") -> str:
        lately = f" ({self.recent:{form}} from iteration {self.since} on)"
        return f"{self.whole:{form}} {unit}{'' if self.since is None else lately}"


def _examples(
    episodes: Iterable[Facts],
    severity: Callable[[Facts], float] = lambda each: each.iteration,
    steps: Callable[[Facts], Sequence[int]] = lambda each: (),
) -> list[Sighting]:
    """The worst and then the latest, each of another task."""
    ranked = sorted(episodes, key=lambda each: (severity(each), each.iteration))
    places = {each.task.id: place for place, each in enumerate(ranked)}
    worst = [ranked[place] for place in heapq.nlargest(_EXAMPLES, places.values())]
    return [Sighting(each, next(iter(steps(each)), None)) for each in worst]


def _examples_with(
    episodes: Iterable[Facts], steps: Callable[[Facts], list[int]]
) -> list[Sighting]:
    return _examples(filter(steps, episodes), lambda each: len(steps(each)), steps)


def _conditions(survey: Survey) -> list[tuple[str, list[Facts]]]:
    """A judge would hide a fault that the agent has without it."""
    if not any(each.judged for each in survey.episodes):
        return [("", survey.episodes)]
    return [
        (f", with the {judge_words(on)}", [each for each in survey.episodes if each.judged == on])
        for on in (False, True)
    ]


def _lost_groups(run: StoredRun, survey: Survey) -> Iterator[Finding]:
    if any(run.series("hindsight_episodes").values()):
        return  # Hindsight learns from such groups.
    groups = {each.block: each for each in survey.of_stage("train")}.values()
    share = _Mean.of((each.iteration, each.group_lost, 1) for each in groups)
    if share.reaches(_LOST_GROUPS):
        yield Finding(
            "Groups in which every episode failed",
            f"In {share.text('of the groups')}, every episode failed with the same reward. The "
            "model learns by comparing the episodes of a group, so these show it no way to win.",
            [*advice.for_lost_groups(run)],
            _examples(each for each in groups if each.group_lost),
        )


def _lone_states(run: StoredRun, survey: Survey) -> Iterator[Finding]:
    algorithm = ALGORITHMS.get(run.setting("algorithm"))
    if (algorithm and not algorithm.compares_states) or run.setting("advantage.state_weight") == 0:
        return
    episodes = survey.of_stage("train")
    share = _Mean.of((each.iteration, len(each.alone), each.steps) for each in episodes)
    if share.reaches(_LONE_STATES):
        yield Finding(
            "State groups of one",
            f"{share.text('of the steps')} began in a state that no other step of the group "
            "began in. With nothing to be compared with, their state advantage is 0.",
            [*advice.for_lone_states(run)],
            _examples_with(episodes, lambda each: each.alone),
        )


def _cut_off_share(run: StoredRun) -> _Mean:
    if run.training:
        return _Mean.of_series(run.series("cut_off"))
    counts = [
        (each.figures.get("cut_off", 0), each.figures.get("steps", 0)) for each in run.results
    ]
    # A judge can ask for several replies a step.
    return _Mean.of((0, cut, max(cut, steps)) for cut, steps in counts)


def _cut_off(run: StoredRun, survey: Survey) -> Iterator[Finding]:
    if not (share := _cut_off_share(run)).reaches(_BAD_REPLIES):
        return
    # Older episodes do not say which replies were cut off, but the logs say where some were.
    iterations = {iteration for iteration, value in run.series("cut_off").items() if value}
    tasks = {(each.stage, each.task_id) for each in run.results if each.figures.get("cut_off")}
    suspects = [each for each in survey.of_stage("train") if each.iteration in iterations]
    suspects += [each for each in survey.episodes if (each.stage, each.task.id) in tasks]
    yield Finding(
        "Replies cut off",
        f"{share.text('of the replies')} ran into the token limit. One that is cut off before "
        "its action wastes the step, and is stored as an empty reply.",
        [*advice.for_cut_off(run)],
        _examples_with(survey.episodes, lambda each: each.cut_off)
        or _examples_with(suspects, lambda each: each.blank)
        or _examples(suspects, lambda each: each.longest_reply),
    )


def _unparseable(run: StoredRun, survey: Survey) -> Iterator[Finding]:
    blanks_explained = _cut_off_share(run).reaches(_BAD_REPLIES)

    def steps(episode: Facts) -> list[int]:
        explained = episode.blank if blanks_explained else ()
        return [step for step in episode.unparseable if step not in explained]

    for where, episodes in _conditions(survey):
        share = _Mean.of((each.iteration, len(steps(each)), each.steps) for each in episodes)
        if share.reaches(_BAD_REPLIES):
            yield Finding(
                f"Replies with no action{where}",
                f"No action could be read in {share.text('of the replies')}. Each wastes a step.",
                [*advice.for_unparseable(run)],
                _examples_with(episodes, steps),
            )


def _loops(run: StoredRun, survey: Survey) -> Iterator[Finding]:
    for where, episodes in _conditions(survey):
        share = _Mean.of((each.iteration, each.loops, each.scored) for each in episodes)
        if share.reaches(_LOOPS):
            yield Finding(
                f"Loops{where}",
                f"{share.text('of the episodes')} failed after spending a third or more of their "
                "steps on commands that they had already sent from the same observation.",
                [*advice.for_loops(run)],
                _examples_with(episodes, lambda each: each.repeats if each.loops else []),
            )


def _entropy_collapse(run: StoredRun, survey: Survey) -> Iterator[Finding]:
    if not (entropy := run.series("entropy")):
        return
    start, end = statistics.fmean([*entropy.values()][:3]), _Mean.of_series(entropy).recent
    episodes = survey.of_stage("train")
    # A model that wins nearly always is right to be sure of itself.
    solved = _Mean.of_series(run.series("success")).recent >= _SOLVED
    if end <= max(_ENTROPY_KEPT * start, _NO_ENTROPY) and not solved:
        failed = [each for each in episodes if not each.success]
        yield Finding(
            "Entropy collapse",
            f"Entropy began at {start:.2g} and is now {end:.2g}, while tasks are still lost. A "
            "model that always writes the same reply cannot find a better one.",
            [*advice.for_entropy_collapse(run)],
            _examples([each for each in failed if each.group_alike] or failed or episodes),
        )


def _copied_predictions(run: StoredRun, survey: Survey) -> Iterator[Finding]:
    if not (scored := [each for each in survey.of_stage("train") if each.predicted]):
        return
    own = _Mean.of((each.iteration, each.prediction_score, each.predicted) for each in scored)
    copy = _Mean.of((each.iteration, each.copy_score, each.predicted) for each in scored)
    if min(own.whole - copy.whole, own.recent - copy.recent) <= _PREDICTION_LEAD:
        yield Finding(
            "Predictions no better than copying",
            f"Predictions score {own.text('on average', '.2f')}, and repeating the observation "
            f"would score {copy.text('on the same steps', '.2f')}. So the prediction reward says "
            "little about what the model understands.",
            [*advice.for_copied_predictions(run)],
            _examples(scored, lambda each: each.copy_score - each.prediction_score),
        )


def _logprob_gap(run: StoredRun, survey: Survey) -> Iterator[Finding]:
    gaps = run.series("logprob_gap")
    if (gap := _Mean.of_series(gaps)).reaches(_LOGPROB_GAP):
        yield Finding(
            "The sampler and the learner disagree",
            f"Their log-probs differ by {gap.text('a token', '.2g')}, more than rounding "
            "explains. The updates are made for another model than the one that played.",
            [*advice.for_logprob_gap(run)],
            _examples(survey.of_stage("train"), lambda each: gaps.get(each.iteration, 0.0)),
        )
