"""`roleagent report`."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from agentgym_roleagent._storage import write_atomically
from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.report.page.diagnosis import Finding, diagnose, verdict
from agentgym_roleagent.report.page.folder import read_folder
from agentgym_roleagent.report.page.render import render
from agentgym_roleagent.report.page.survey import Survey, survey_episodes
from agentgym_roleagent.report.table import printable

_MEGABYTES = 50


def report(
    run: Annotated[Path, typer.Argument(help="The folder of a training run or an evaluation.")],
    out: Annotated[
        Path | None, typer.Option(help="The HTML file to write. Default: RUN/report.html.")
    ] = None,
    megabytes: Annotated[
        float, typer.Option(min=0, help="Room for episodes. If they need more, it holds a sample.")
    ] = _MEGABYTES,
) -> None:
    """Say why a run is or is not learning, and write a page with its curves and episodes."""
    with plain_errors():
        if out is not None and (out.suffix.lower() not in (".html", ".htm") or out.is_dir()):
            raise ValueError(f"--out must name an .html file; got {out}.")
        write_report(run, out, megabytes)


def write_report(path: Path, out: Path | None = None, megabytes: float = _MEGABYTES) -> None:
    run, out = read_folder(path), out or path / "report.html"
    survey = survey_episodes(run)
    findings = diagnose(run, survey)
    for line in _diagnosis(findings, survey):
        typer.echo(printable(line))
    try:
        write_atomically(out, render(run, survey, findings, megabytes * 1e6))
    except OSError as error:
        raise OSError(
            f"Cannot write {out}: {error.strerror}. `roleagent report RUN --out FILE` writes it "
            "elsewhere."
        ) from None
    typer.echo(printable(f"The report is in {out}"))


def _diagnosis(findings: Sequence[Finding], survey: Survey) -> Iterator[str]:
    yield f"Diagnosis: {verdict(findings, survey)}"
    for finding in findings:
        yield f"- {finding.title}"
        yield from (f"  {line}" for line in textwrap.wrap(finding.evidence, 78))
        yield from (f"  Try {setting}, {reason}." for setting, reason in finding.advice)
        if finding.examples:
            yield f"  Examples: {', '.join(each.episode.id for each in finding.examples)}"
