"""Writes a folder's report, and says what it found."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from agentgym_roleagent._storage import write_atomically
from agentgym_roleagent.display import Display
from agentgym_roleagent.report import MEGABYTES
from agentgym_roleagent.report.caveats import caveats
from agentgym_roleagent.report.page.diagnosis import Finding, diagnose, verdict
from agentgym_roleagent.report.page.folder import read_folder
from agentgym_roleagent.report.page.render import render
from agentgym_roleagent.report.page.survey import Survey, survey_episodes
from agentgym_roleagent.report.table import printable


def write_report(
    path: Path, display: Display, out: Path | None = None, megabytes: float = MEGABYTES
) -> None:
    run, out = read_folder(path), out or path / "report.html"
    survey = survey_episodes(run)
    findings = diagnose(run, survey)
    for line in _diagnosis(findings, survey):
        display.say(printable(line))
    for caveat in caveats(path):
        display.say(caveat)
    try:
        write_atomically(out, render(run, survey, findings, megabytes * 1e6))
    except OSError as error:
        raise OSError(
            f"Cannot write {out}: {error.strerror}. `roleagent report RUN --out FILE` writes it "
            "elsewhere."
        ) from None
    display.say(printable(f"The report is in {out}"))


def _diagnosis(findings: Sequence[Finding], survey: Survey) -> Iterator[str]:
    yield f"Diagnosis: {verdict(findings, survey)}"
    for finding in findings:
        yield f"- {finding.title}"
        yield from (f"  {line}" for line in textwrap.wrap(finding.evidence, 78))
        yield from (f"  Try {setting}, {reason}." for setting, reason in finding.advice)
        if finding.examples:
            yield f"  Examples: {', '.join(each.episode.id for each in finding.examples)}"
