"""What an iteration's episodes say about whether the method is working."""

import collections
import statistics
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from agentgym_roleagent.roles.forecaster import looks_like_forecast
from agentgym_roleagent.trainers.config import AdvantageConfig
from agentgym_roleagent.trainers.samples import state_keys
from agentgym_roleagent.types import Episode, Group

# Well above what bfloat16 rounding causes.
_LARGE_LOGPROB_GAP = 0.1


def rollout_metrics(groups: Sequence[Group], config: AdvantageConfig) -> dict[str, float | None]:
    episodes = [episode for group in groups for episode in group.episodes]
    failures = [episode for episode in episodes if not episode.success]
    steps = [step for episode in episodes for step in episode.steps]
    completions = [each for group in groups for row in group.completions for each in row]
    sizes = [
        size for group in groups for size in collections.Counter(state_keys(group, config)).values()
    ]
    return {
        "episodes": len(episodes),
        "success": success_rate(episodes),
        "episode_length": len(steps) / len(episodes),
        "invalid": _mean(not step.valid for step in steps),
        "unparseable": _mean(not step.response.format_ok for step in steps),
        "cut_off": _mean(completion.finish_reason == "length" for completion in completions),
        "forecast_leak": _mean(looks_like_forecast(each.text) for each in completions),
        "groups": len(groups),
        "groups_mixed": sum(len({each.success for each in group.episodes}) > 1 for group in groups),
        "groups_no_signal": sum(
            not any(step.advantage for episode in group.episodes for step in episode.steps)
            for group in groups
        ),
        "state_group_mean": _mean(sizes),
        "state_group_max": max(sizes),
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


def warn_of_silent_failure(row: Mapping[str, Any]) -> None:
    if (row["predictions_missing"] or 0) > 0.5:
        warnings.warn(
            "WIA has little to score: most steps have no <predict>...</predict>. A warm start "
            "teaches the model to write them; also check that max_new_tokens leaves room.",
            stacklevel=1,
        )
    if row["cut_off"] > 0.5:
        warnings.warn("Most replies were cut off; raise rollout.max_new_tokens.", stacklevel=1)
    if "forecast_samples" in row and row["forecast_leak"] > 0.1:
        warnings.warn(
            "The model answers with a list of actions where one is asked for (forecast_leak). "
            "Lower cope.weight, with cope.update=joint.",
            stacklevel=1,
        )
    if row["logprob_gap"] > _LARGE_LOGPROB_GAP:
        warnings.warn(
            "The sampler and the learner disagree about this model's log-probs (logprob_gap), "
            "so the updates are off-policy. Try model.precision=float32.",
            stacklevel=1,
        )


def success_rate(episodes: Sequence[Episode]) -> float:
    return statistics.fmean(episode.success for episode in episodes)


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
