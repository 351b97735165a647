"""What the page knows of every episode before it unpacks any, and which ones it holds."""

import collections
import random
from collections.abc import Collection, Hashable
from typing import Any

from agentgym_roleagent.report.page.change import held_out_change, judges_change
from agentgym_roleagent.report.page.survey import Facts, Survey
from agentgym_roleagent.runs.reader import StoredRun, stage_name

_HELD_OUT_FIRST = 0.5


def choose_blocks(survey: Survey, needed: Collection[Facts], budget: float) -> set[int]:
    """Whole bundles: those of the `needed` episodes, then a fixed random sample of the others.

    Evaluated tasks go first, until they have half of the `budget` of bytes.
    """
    sizes = collections.Counter[Hashable]()
    for bundle, block in zip(survey.bundles, survey.blocks, strict=True):
        sizes[bundle] += len(block)
    chosen = {survey.bundles[each.block] for each in needed}
    evaluated = {survey.bundles[each.block] for each in survey.episodes if each.stage != "train"}
    shuffled = random.Random(0).sample([*sizes], len(sizes))
    used = sum(sizes[bundle] for bundle in chosen)
    for candidates, room in ((evaluated, _HELD_OUT_FIRST * budget), (sizes, budget)):
        for bundle in shuffled:
            if bundle in candidates and bundle not in chosen:
                # Skipping to a smaller bundle would favour short episodes.
                if used + sizes[bundle] > room:
                    break
                chosen.add(bundle)
                used += sizes[bundle]
    return {number for number, bundle in enumerate(survey.bundles) if bundle in chosen}


def list_episodes(run: StoredRun, survey: Survey, held: Collection[int]) -> list[dict[str, Any]]:
    """The latest iteration first. `held` has the numbers of the blocks in the page."""
    changed = _changed_tasks(run, survey)
    return [
        _listed(facts, changed.get((facts.stage, facts.iteration, facts.task.id)))
        | {"held": facts.block in held}
        for facts in sorted(survey.episodes, key=lambda each: -each.iteration)
    ]


def _changed_tasks(run: StoredRun, survey: Survey) -> dict[Hashable, str]:
    """The later episodes of the tasks that the verdict counts as better or worse."""
    stage = "eval" if run.training else "judge-on"
    episodes = survey.of_stage(stage)
    change = held_out_change(episodes) if run.training else judges_change(run)
    if change is None or not episodes:
        return {}
    since = "than at the start" if run.training else "than with the judge off"
    return {
        (stage, episodes[-1].iteration, task): f"{word} {since}"
        for word, tasks in (("Better", change.better), ("Worse", change.worse))
        for task in tasks
    }


def _listed(facts: Facts, change: str | None) -> dict[str, Any]:
    signs = {
        "Loop": facts.loops,
        "Upstream error": facts.errors,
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
        "place": facts.place,
        "stage": facts.stage,
        "stageName": stage_name(facts.stage, facts.judged),
        "iteration": facts.iteration,
        "taskSet": facts.task_set,
        "taskId": facts.task.id,
        "task": facts.task.description,
        "name": facts.name,
        "kind": facts.task.kind if facts.scored else "",
        "success": facts.success if facts.scored else None,
        "score": facts.score,
        "steps": facts.steps,
        "failure": facts.failure,
        "signs": [sign for sign, shown in signs.items() if shown] + ([change] if change else []),
    }
