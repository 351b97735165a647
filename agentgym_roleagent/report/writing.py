"""Writes a folder's report, and says what it found."""

import dataclasses
import textwrap
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from agentgym_roleagent.display import Display
from agentgym_roleagent.report import MEGABYTES
from agentgym_roleagent.report.caveats import caveats
from agentgym_roleagent.report.page.diagnosis import Finding, diagnose, tally
from agentgym_roleagent.report.page.document import write_page
from agentgym_roleagent.report.page.render import render
from agentgym_roleagent.report.page.survey import Survey, survey_episodes
from agentgym_roleagent.report.page.verdict import verdict_on
from agentgym_roleagent.report.table import printable
from agentgym_roleagent.runs.reader import read_stored_run

_UNDER_WAY = (
    "This page was written while the run was under way, and reads only its first and latest "
    "episodes. Reload it for news, or run `roleagent report` for them all."
)


def write_report(
    path: Path,
    display: Display,
    out: Path | None = None,
    megabytes: float = MEGABYTES,
    episode_ids: Collection[str] = (),
) -> None:
    """The page holds the episodes of `episode_ids`, however little room there is."""
    run = read_stored_run(path)
    out = out or (path.with_suffix(".html") if path.is_file() else path / "report.html")
    survey = survey_episodes(run)
    wanted = [each for each in survey.episodes if each.id in episode_ids]
    if unknown := {*episode_ids} - {each.id for each in wanted}:
        raise ValueError(f"{path} has no episode {min(unknown)}. An id is like train-00012:5.")
    verdict, findings = verdict_on(run, survey), diagnose(run, survey)
    cautions = [] if run.recordings else caveats(path)
    for line in (verdict.sentence, *_diagnosis(findings, survey), *cautions):
        display.say(printable(line))
    page = render(run, survey, verdict, cautions, findings, wanted, megabytes * 1e6)
    write_page(out, page, "report RUN")
    display.say(printable(f"The report is in {out}"))


def write_live_report(path: Path) -> None:
    """Of a run that is under way. It reads few episodes, so its cost does not grow with the run."""
    run = read_stored_run(path)
    # The files are in order, so the last of each stage stays.
    latest = {each.stage: each for each in run.episode_files}
    files = [each for each in run.episode_files if not each.iteration or each in latest.values()]
    survey = survey_episodes(run := dataclasses.replace(run, episode_files=files))
    cautions = [_UNDER_WAY, *caveats(path)]
    page = render(run, survey, verdict_on(run, survey), cautions, diagnose(run, survey), [], 1e7)
    write_page(path / "report.html", page, "report RUN")


def _diagnosis(findings: Sequence[Finding], survey: Survey) -> Iterator[str]:
    yield f"Diagnosis: {tally(findings, survey)}"
    for finding in findings:
        yield f"- {finding.title}"
        yield from (f"  {line}" for line in textwrap.wrap(finding.evidence, 78))
        yield from (f"  Try {setting}, {reason}." for setting, reason in finding.advice)
        if finding.examples:
            yield f"  Examples: {', '.join(each.episode.id for each in finding.examples)}"
