"""What a reader of a folder's success must be told beside it."""

import collections
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentgym_roleagent._storage import reading
from agentgym_roleagent.editing import EditReport
from agentgym_roleagent.runs.evaluation_folder import EvaluationFolder, success_range
from agentgym_roleagent.runs.run_folder import RunFolder


def caveats(path: Path) -> list[str]:
    run = RunFolder(path)
    with reading(path, "a sound folder"):
        return list(_of_a_run(run) if run.exists() else _of_an_evaluation(EvaluationFolder(path)))


def caveats_of_each(paths: Iterable[Path]) -> list[str]:
    return [f"{path}: {caveat}" for path in paths for caveat in caveats(path)]


def _of_a_run(folder: RunFolder) -> Iterator[str]:
    summary = folder.summary() or {}
    if "success_after_range" in summary:
        low, high = summary["success_after_range"]
        yield (
            f"{summary['eval_errors']} held-out tasks met an error. With them, the final success "
            f"would be from {low:.1%} to {high:.1%}."
        )
    if outgrown := sum(folder.metrics(lambda row: row.get("episodes_outgrown", 0))):
        yield f"{outgrown} training episodes outgrew the model's context, and count as lost."
    if (share := summary.get("share_after_judged", 1)) < 1:
        yield f"At the end, the judge gave a verdict on only {share:.1%} of the held-out turns."


def _of_an_evaluation(folder: EvaluationFolder) -> Iterator[str]:
    results = folder.stored_results()
    for condition in sorted({each.condition for each in results}):
        own = [each for each in results if each.condition == condition]
        if errors := sum(each.error is not None for each in own):
            low, high = success_range(own)
            yield (
                f"{errors} tries met an error ({condition}). With them, success would be from "
                f"{low:.1%} to {high:.1%}."
            )
        if outgrown := sum(each.outgrown for each in own):
            yield f"{outgrown} episodes outgrew the context ({condition}), and count as lost."
    outcomes = collections.Counter[str]()
    for result in results:
        outcomes.update(result.outcomes)
    if (share := EditReport(outcomes=outcomes).judged_share) < 1:
        yield f"The judge gave a verdict on only {share:.1%} of the turns."
