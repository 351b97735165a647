"""For each finding, the settings to try and why.

Nothing is advised that the run's env or agent cannot do, or that docs/results.md speaks against.
"""

from collections.abc import Iterator

from agentgym_roleagent.envs.base import TaskEnv
from agentgym_roleagent.envs.profile import built_in_class
from agentgym_roleagent.runs.reader import StoredRun

Advice = Iterator[tuple[str, str]]


def for_lost_groups(run: StoredRun) -> Advice:
    if hasattr(_built_in(run), "achieved") and not run.setting("aiw.hindsight"):
        yield "aiw.hindsight=0.1", "to learn from the tasks that lost episodes did complete"
    if _can_imitate(run):
        yield _longer_warm_start(run), "to start from a model that sometimes wins"
    yield _doubled(run, "rollout.group_size"), "for more tries at each task"
    if run.setting("rollout.rounds") == 1 and not run.setting("advantage.progress_weight"):
        yield "rollout.rounds=10", "to play on until enough groups have a signal"


def for_lone_states(run: StoredRun) -> Advice:
    kind = _built_in(run)
    if run.setting("advantage.state_key") == "similarity":
        threshold = 0.9 * run.setting("advantage.similarity_threshold")
        yield f"advantage.similarity_threshold={threshold:.2g}", "to group states less alike"
    # In a house, similarity would merge "cabinet 1" with "cabinet 2".
    elif not (kind and kind.domain == "household"):
        yield "advantage.state_key=similarity", "to group observations that nearly match"
    yield _doubled(run, "rollout.group_size"), "so that more episodes cross paths"


def for_unparseable(run: StoredRun) -> Advice:
    prefix = "prompt." if run.training else ""
    style = run.setting(f"{prefix}style")
    if run.training:
        if _can_imitate(run):
            yield _longer_warm_start(run), "to teach the format by imitation"
        if _lists_actions(run) and not run.setting("rollout.restrict_actions"):
            restyled = " prompt.style=action" * (style == "think")
            yield f"rollout.restrict_actions=true{restyled}", "to allow only admissible actions"
    elif run.setting("restrict_actions"):
        yield from for_cut_off(run)
    else:
        if _lists_actions(run) and _is_a_named_model(run) and not run.settings.get("base_url"):
            restyled = " --style action" * (style == "think")
            yield f"--restrict-actions{restyled}", "to allow only admissible actions"
        if style not in ("tools", "raw"):
            other = "action" if style == "think" else "think"
            yield f"--style {other}", "to ask for another form of reply"


def for_cut_off(run: StoredRun) -> Advice:
    if run.training:
        yield _doubled(run, "rollout.max_new_tokens"), "to leave room for the action"
    elif _is_a_named_model(run):
        tokens = 2 * run.setting("max_new_tokens")
        yield f"--max-new-tokens {tokens}", "to leave room for the action"


def for_loops(run: StoredRun) -> Advice:
    prefix, reminder = "prompt." if run.training else "", "so that the model sees what it has tried"
    style, history = run.setting(f"{prefix}style"), run.settings.get(f"{prefix}history")
    shows_some_history = history != "all" and style not in ("raw", "tools")
    if run.training:
        if shows_some_history:
            yield f"prompt.history={run.setting('prompt.history') + 4}", reminder
        # An outside agent has that style, and cannot be judged.
        if not run.setting("editact.enabled") and (style != "tools" or _built_in(run)):
            yield "editact.enabled=true", "to have a judge's verdicts discourage repeats"
        return
    if shows_some_history and not _is_scripted(run):
        yield f"--history {run.setting('history') + 4}", reminder
    if _is_a_named_model(run) and not run.setting("temperature"):
        yield "--temperature 0.4", "since greedy decoding repeats itself"
    # The rules revise by picking among the admissible actions.
    if _lists_actions(run) and not run.settings.get("judge"):
        yield "--judge rules", "to have a judge revise repeats"


def for_entropy_collapse(run: StoredRun) -> Advice:
    weight = max(3 * run.setting("update.entropy_weight"), 0.01)
    yield f"update.entropy_weight={weight:.2g}", "to reward trying other replies"
    rate = run.setting("update.learning_rate") / 3
    yield f"update.learning_rate={rate:.2g}", "so that the model settles more slowly"


def for_copied_predictions(run: StoredRun) -> Advice:
    includes_it = run.setting("algorithm") in ("role-agent", "all")
    yield "algorithm=gigpo " * includes_it + "wia.enabled=false", "since such scores add only noise"
    if run.setting("wia.mode") == "inline":
        yield _doubled(run, "rollout.max_new_tokens"), "if predictions are missing"
    else:
        yield _doubled(run, "wia.max_new_tokens"), "if predictions are missing"


def for_logprob_gap(run: StoredRun) -> Advice:
    if run.setting("model.precision") != "float32":
        yield "model.precision=float32", "to rule out rounding"
    yield "rollout.batch_size=1 update.microbatch_size=1", "to rule out padding"


def _built_in(run: StoredRun) -> type[TaskEnv] | None:
    """The env's class, if it is ours. What any other can do is not known without running it."""
    if any(key.startswith("env.mix.") for key in run.settings):
        return None
    named = {key: run.settings.get(f"env.{key}") for key in ("id", "function")}
    return built_in_class({key: value for key, value in named.items() if value})


def _can_imitate(run: StoredRun) -> bool:
    # Real questions have no expert.
    has_an_expert = hasattr(_built_in(run), "expert") and "env.questions" not in run.settings
    return has_an_expert or bool(run.setting("warm_start.steps"))


def _lists_actions(run: StoredRun) -> bool:
    kind = _built_in(run)
    return bool(kind and kind.lists_actions) or run.settings.get("env.list_actions") is True


def _is_scripted(run: StoredRun) -> bool:
    return run.settings.get("agent") in ("expert", "random")


def _is_a_named_model(run: StoredRun) -> bool:
    return not (_is_scripted(run) or run.settings.get("function"))


def _longer_warm_start(run: StoredRun) -> str:
    return f"warm_start.steps={max(2 * run.setting('warm_start.steps'), 100)}"


def _doubled(run: StoredRun, key: str) -> str:
    return f"{key}={2 * run.setting(key)}"
