"""What an iteration's episodes say about whether the method is working."""

import collections
import math
import statistics
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agentgym_roleagent._support import means_by_key
from agentgym_roleagent.editing import EditReport
from agentgym_roleagent.roles.forecaster import looks_like_forecast
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import AdvantageConfig, RolloutConfig
from agentgym_roleagent.trainers.algorithms.gigpo import state_keys
from agentgym_roleagent.types import Episode, Group

# Well above what bfloat16 rounding causes.
_LARGE_LOGPROB_GAP = 0.05


def rollout_metrics(
    groups: Sequence[Group], tasks: int, rollout: RolloutConfig, advantage: AdvantageConfig
) -> dict[str, Any]:
    episodes = [episode for group in groups for episode in group.episodes]
    failures = [episode for episode in episodes if not episode.success]
    steps = [step for episode in episodes for step in episode.steps]
    completions = [each for group in groups for row in group.completions for each in row]
    sizes = [
        size
        for group in groups
        for key, size in collections.Counter(state_keys(group.episodes, advantage)).items()
        if key is not None
    ]
    return {
        "episodes": len(episodes),
        "episode_errors": tasks * rollout.group_size - len(episodes),
        "episodes_outgrown": sum(group.outgrown for group in groups),
        "success": success_rate(episodes),
        "score": _mean(episode.score for episode in episodes),
        "reward": mean_reward(episodes),
        "info": means_by_key(numbers for group in groups for numbers in group.numbers),
        "episode_length": len(steps) / len(episodes),
        "invalid": _mean(not step.valid for step in steps),
        "unparseable": _mean(not step.response.format_ok for step in steps),
        "cut_off": _mean(completion.finish_reason == "length" for completion in completions),
        # Restricted decoding cannot write a list, so there is nothing to measure.
        "forecast_leak": None
        if rollout.restrict_actions
        else _mean(looks_like_forecast(each.text) for each in completions),
        "groups": len(groups),
        "groups_mixed": sum(len({each.success for each in group.episodes}) > 1 for group in groups),
        "groups_no_signal": sum(
            not any(step.advantage for episode in group.episodes for step in episode.steps)
            for group in groups
        ),
        "state_group_mean": _mean(sizes),
        "state_group_max": max(sizes, default=0),
        "state_group_singletons": sizes.count(1) / len(steps),
        "predictions_missing": _mean(
            not any(step.response.predictions)
            for step in steps
            if any(score is not None for score in step.prediction_scores)
        ),
        "prediction_score": _mean_score(episodes, "prediction_scores"),
        "copy_score": _mean_score(episodes, "copy_scores"),
        "prediction_score_failed": _mean_score(failures, "prediction_scores"),
        "copy_score_failed": _mean_score(failures, "copy_scores"),
    }


def of_nothing(rollout: RolloutConfig) -> dict[str, Any]:
    """For an iteration in which every episode met an error."""
    counts = dict.fromkeys(("episodes", "groups", "updates", "skipped_updates", "seconds"), 0)
    return {**counts, "episode_errors": rollout.tasks * rollout.group_size, "success": None}


def edit_metrics(episodes: Sequence[Episode]) -> dict[str, Any]:
    whole = EditReport.of(episodes)
    report = whole.as_dict()
    counts = {f"edit_{name}": report[name] for name in ("verdicts", "outcomes", "tokens")}
    return {"edit_rate": whole.edit_rate, "edit_judged": whole.judged_share, **counts}


def warn_of_silent_failure(row: Mapping[str, Any]) -> None:
    if (row["predictions_missing"] or 0) > 0.5:
        warnings.warn(
            "WIA has little to score: most steps have no <predict>...</predict>. Teach them "
            "with warm_start.steps and warm_start.horizon, since wia.loss_weight alone can take "
            "hundreds of iterations. Also check that max_new_tokens leaves room.",
            stacklevel=1,
        )
    if row.get("edit_judged", 1) < 0.5:
        warnings.warn("The judge gave no verdict on most turns (edit_judged).", stacklevel=1)
    if row["episodes_outgrown"]:
        warnings.warn(
            "Some episodes outgrew the model's context, and count as lost (episodes_outgrown). "
            "Lower prompt.history or rollout.max_new_tokens.",
            stacklevel=1,
        )
    if row["cut_off"] > 0.5:
        warnings.warn("Most replies were cut off; raise rollout.max_new_tokens.", stacklevel=1)
    if "forecast_samples" in row and (row["forecast_leak"] or 0) > 0.1:
        warnings.warn(
            "The model answers with a list of actions where one is asked for (forecast_leak). "
            "Lower cope.weight, with cope.update=joint.",
            stacklevel=1,
        )
    if (row["logprob_gap"] or 0) > _LARGE_LOGPROB_GAP:
        warnings.warn(
            "The sampler and the learner disagree about this model's log-probs (logprob_gap), "
            "so the updates are off-policy. Try model.precision=float32.",
            stacklevel=1,
        )


def progress_line(row: Mapping[str, Any], total: int) -> str:
    if not row["episodes"]:
        return f"iteration {row['iteration']}/{total}  every episode met an error"
    parts = [
        f"iteration {row['iteration']:>{len(str(total))}}/{total}",
        f"success {row['success']:4.0%}",
        f"invalid {row['invalid']:3.0%}",
        f"mixed groups {row['groups_mixed']:>2}/{row['groups']}",
    ]
    if not math.isclose(row["reward"], row["success"]):
        parts.insert(2, f"reward {row['reward']:.3f}")
    if row["entropy"] is not None:
        parts.append(f"entropy {row['entropy']:.3f}")
    if row["kl"] is not None:
        parts.append(f"kl {row['kl']:.4f}")
    if row["prediction_score"] is not None:
        parts.append(f"prediction {row['prediction_score']:.2f} (copy {row['copy_score']:.2f})")
    if "edit_rate" in row:
        parts.append(f"edited {row['edit_rate']:3.0%}")
    if "aiw_steered" in row:
        parts.append(f"steered {row['aiw_steered']:3.0%}")
    if "hindsight_episodes" in row:
        parts.append(f"relabelled {row['hindsight_episodes']}")
    if row.get("forecast_accuracy") is not None:
        parts.append(f"forecast {row['forecast_accuracy']:3.0%}")
    return "  ".join([*parts, f"{row['seconds']:.1f} s"])


def success_rate(episodes: Sequence[Episode]) -> float:
    return statistics.fmean(episode.success for episode in episodes)


def mean_reward(episodes: Sequence[Episode]) -> float:
    return statistics.fmean(sum(step.reward for step in episode.steps) for episode in episodes)


def by_env(episodes: Sequence[Episode], suite: Suite) -> dict[str, dict[str, float]]:
    """Empty, unless the suite is a mix."""
    figures = {}
    for name, source in suite.sources.items():
        if name and (own := [each for each in episodes if suite.source_of(each.task) is source]):
            figures[name] = {
                "episodes": len(own),
                "success": success_rate(own),
                "reward": mean_reward(own),
            }
    return figures


def success_range(episodes: Sequence[Episode], tasks: int) -> tuple[float, float]:
    """Over all the tasks, if those that met an error were all lost, or all won."""
    tries = tasks * tries_at_a_task(episodes)
    wins = sum(episode.success for episode in episodes)
    return wins / tries, (wins + tries - len(episodes)) / tries


def count_tasks(episodes: Sequence[Episode]) -> int:
    return len({episode.task.id for episode in episodes})


def tries_at_a_task(episodes: Sequence[Episode]) -> int:
    """Of an evaluation, which has as many at each."""
    return len(episodes) // max(count_tasks(episodes), 1)


def success_by_kind(episodes: Sequence[Episode]) -> dict[str, float]:
    return {
        kind: success_rate([episode for episode in episodes if episode.task.kind == kind])
        for kind in sorted({episode.task.kind for episode in episodes})
    }


def _mean_score(episodes: Iterable[Episode], field: str) -> float | None:
    steps = (step for episode in episodes for step in episode.steps)
    return _mean(score for step in steps for score in getattr(step, field) if score is not None)


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return statistics.fmean(listed) if listed else None
