"""Puts the page together: one HTML file that can load nothing, and runs only its own script."""

import base64
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2

from agentgym_roleagent.report.page import charts, tables
from agentgym_roleagent.report.page.archive import choose_blocks, pack
from agentgym_roleagent.report.page.diagnosis import Finding, verdict
from agentgym_roleagent.report.page.folder import STAGES, Folder
from agentgym_roleagent.report.page.survey import Facts, Survey

_SCRIPTS = ("dom.js", "charts.js", "episode.js", "browser.js", "main.js")


def render(run: Folder, survey: Survey, findings: Sequence[Finding], budget: float) -> str:
    """`budget` is the most bytes for episodes, but the findings' examples are always there."""
    needed = {example.episode.block for finding in findings for example in finding.examples}
    chosen = choose_blocks(survey.blocks, needed, budget)
    held = [each for each in survey.episodes if each.block in chosen]
    held.sort(key=lambda each: -each.iteration)
    sections = charts.draw_up(run, survey)
    data = {
        "charts": {name: [*map(_drawn, section)] for name, section in sections.items()},
        "stages": STAGES,
        "episodes": [
            _listed(facts, place)
            for _, block in itertools.groupby(held, lambda each: each.block)
            for place, facts in enumerate(block)
        ],
    }
    page = _template().render(
        name=run.path.resolve().name,
        run=run,
        task_sets=[*dict.fromkeys(each.task_set for each in survey.episodes)],
        headlines=tables.headlines(run, survey),
        verdict=verdict(findings, survey),
        findings=findings,
        charts=sections,
        kinds=tables.success_by_kind(run, survey),
        phases=tables.time_by_phase(run),
        held=len(held),
        episodes=len(survey.episodes),
        megabytes_for_all=sum(map(len, survey.blocks)) // 10**6 + 1,
        data=pack(data),
        blocks={number: survey.blocks[number] for number in sorted(chosen)},
    )
    # UTF-8 has no lone surrogates.
    return page.encode(errors="replace").decode()


def _drawn(chart: charts.Chart) -> dict[str, Any]:
    series = [{"name": name, "points": [*each.items()]} for name, each in chart.series.items()]
    return dataclasses.asdict(dataclasses.replace(chart, series={})) | {"series": series}


def _listed(facts: Facts, place: int) -> dict[str, Any]:
    signs = {
        "Loop": facts.loops,
        "No action": facts.unparseable,
        "Rejected action": facts.rejected,
        "Whole group failed": facts.group_lost,
        "Group all alike": facts.group_alike,
        "Predictions": facts.predicted,
        "Edited by the judge": facts.edited,
    }
    return {
        "id": facts.id,
        "block": facts.block,
        "place": place,
        "stage": facts.stage,
        "iteration": facts.iteration,
        "taskId": facts.task.id,
        "task": facts.task.description,
        "kind": facts.task.kind,
        "success": facts.success,
        "score": facts.score,
        "steps": facts.steps,
        "failure": facts.failure,
        "signs": [sign for sign, shown in signs.items() if shown],
    }


@functools.cache
def _template() -> jinja2.Template:
    def read(name: str) -> str:
        return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")

    script, style = "\n".join(map(read, _SCRIPTS)), read("page.css")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    own = {
        "script": script,
        "style": style,
        "script_hash": _hash(script),
        "style_hash": _hash(style),
    }
    return environment.from_string(read("page.html"), own)


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
