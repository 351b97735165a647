"""Fills in the page about one run, evaluation or set of recordings."""

from collections.abc import Collection, Sequence

from agentgym_roleagent.report.page import charts, tables, timing
from agentgym_roleagent.report.page.archive import pack
from agentgym_roleagent.report.page.diagnosis import Finding, tally
from agentgym_roleagent.report.page.document import fill_page
from agentgym_roleagent.report.page.listing import choose_blocks, list_episodes
from agentgym_roleagent.report.page.missing_data import why_missing
from agentgym_roleagent.report.page.survey import Facts, Survey
from agentgym_roleagent.report.page.verdict import Verdict
from agentgym_roleagent.runs.reader import STAGES, StoredRun, judge_words

_SCRIPTS = (
    "quotes.js",
    "prompts.js",
    "step.js",
    "pairing.js",
    "hindsight.js",
    "layout.js",
    "graph.js",
    "episode.js",
    "filters.js",
    "list.js",
    "browser.js",
    "report.js",
)


def render(
    run: StoredRun,
    survey: Survey,
    verdict: Verdict,
    cautions: Sequence[str],
    findings: Sequence[Finding],
    wanted: Collection[Facts],
    budget: float,
) -> str:
    """`budget` is the most bytes for episodes, but `wanted` ones and examples are always there."""
    examples = [example.episode for finding in findings for example in finding.examples]
    chosen = choose_blocks(survey, [*examples, *wanted], budget)
    listed = list_episodes(run, survey, chosen)
    megabytes_for_all = sum(map(len, survey.blocks)) // 10**6 + 1
    sections = charts.draw_up(run, survey)
    data = {
        "charts": {name: [each.drawn() for each in section] for name, section in sections.items()},
        "episodes": listed,
        "absences": {stage: why_missing(run, stage) for stage in STAGES},
        "megabytesForAll": megabytes_for_all,
    }
    signs = {sign for each in listed for sign in each["signs"]}
    return fill_page(
        "report.html",
        _SCRIPTS,
        ["episodes.css"],
        name=run.path.resolve().name,
        run=run,
        task_sets=[*dict.fromkeys(each.task_set for each in survey.episodes)],
        verdict=verdict,
        changes=sorted(sign for sign in signs if sign.startswith(("Better", "Worse"))),
        cautions=cautions,
        headlines=tables.headlines(run, survey),
        tally=tally(findings, survey),
        findings=findings,
        judge_in_training=judge_words(run.judged("train")),
        charts=sections,
        kinds=tables.success_by_kind(run, survey),
        tries=tables.several_tries(run),
        failed=tables.failed_tries(run),
        timeline=timing.timeline(run),
        phases=timing.time_tables(run),
        held=sum(each["held"] for each in listed),
        episodes=len(listed),
        megabytes_for_all=megabytes_for_all,
        data=pack(data),
        blocks={number: survey.blocks[number] for number in sorted(chosen)},
    )
