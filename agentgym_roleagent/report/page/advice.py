"""For each finding, the settings to try and why, given those that the run had."""

from collections.abc import Iterator

from agentgym_roleagent.report.page.folder import Folder

Advice = Iterator[tuple[str, str]]


def for_lost_groups(run: Folder) -> Advice:
    yield _longer_warm_start(run), "to start from a model that sometimes wins"
    yield _doubled(run, "rollout.group_size", 8), "for more tries at each task"


def for_lone_states(run: Folder) -> Advice:
    if run.setting("advantage.state_key", "observation") == "similarity":
        threshold = 0.9 * run.setting("advantage.similarity_threshold", 0.9)
        yield f"advantage.similarity_threshold={threshold:.2g}", "to group states less alike"
    else:
        yield "advantage.state_key=similarity", "to group observations that nearly match"
    yield _doubled(run, "rollout.group_size", 8), "so that more episodes cross paths"


def for_unparseable(run: Folder) -> Advice:
    if run.training:
        yield _longer_warm_start(run), "to teach the format by imitation"
        if not run.setting("rollout.restrict_actions", False):
            style = " prompt.style=action" * (run.setting("prompt.style", "think") == "think")
            yield f"rollout.restrict_actions=true{style}", "if the env lists its actions"
        return
    thinks = run.setting("style", "think") == "think"
    if not run.settings.get("base_url") and not run.setting("restrict_actions", False):
        yield "--restrict-actions" + " --style action" * thinks, "if the env lists its actions"
    if run.setting("restrict_actions", False):
        yield from for_cut_off(run)
    else:
        yield f"--style {'action' if thinks else 'think'}", "to ask for another form of reply"


def for_cut_off(run: Folder) -> Advice:
    if run.training:
        yield _doubled(run, "rollout.max_new_tokens", 512), "to leave room for the action"
    else:
        tokens = 2 * run.setting("max_new_tokens", 512)
        yield f"--max-new-tokens {tokens}", "to leave room for the action"


def for_loops(run: Folder) -> Advice:
    reminder, judge = "so that the model sees what it has tried", "to have a judge revise repeats"
    if run.training:
        if run.settings.get("prompt.history") != "all":
            yield f"prompt.history={run.setting('prompt.history', 2) + 4}", reminder
        if not run.setting("editact.enabled", False):
            yield "editact.enabled=true", judge
        return
    scripted = run.settings.get("agent") in ("expert", "random")
    if not scripted:
        if run.settings.get("history") != "all":
            yield f"--history {run.setting('history', 2) + 4}", reminder
        if not run.setting("temperature", 0.0):
            yield "--temperature 0.4", "since greedy decoding repeats itself"
    if scripted or not run.settings.get("judge"):
        yield "--judge rules", judge


def for_entropy_collapse(run: Folder) -> Advice:
    weight = max(3 * run.setting("update.entropy_weight", 0.001), 0.01)
    yield f"update.entropy_weight={weight:.2g}", "to reward trying other replies"
    rate = run.setting("update.learning_rate", 1e-6) / 3
    yield f"update.learning_rate={rate:.2g}", "so that the model settles more slowly"


def for_copied_predictions(run: Folder) -> Advice:
    # Left unset, the warm start takes WIA's horizon.
    untaught = run.settings.get("warm_start.horizon") == 0
    horizon = f" warm_start.horizon={run.setting('wia.horizon', 1)}" * untaught
    yield _longer_warm_start(run) + horizon, "to teach prediction first"
    if run.setting("wia.mode", "separate") == "inline":
        yield _doubled(run, "rollout.max_new_tokens", 512), "if predictions are missing"
    else:
        yield _doubled(run, "wia.max_new_tokens", 256), "if predictions are missing"


def for_logprob_gap(run: Folder) -> Advice:
    if run.setting("model.precision", "auto") != "float32":
        yield "model.precision=float32", "to rule out rounding"
    yield "rollout.batch_size=1 update.microbatch_size=1", "to rule out padding"


def _longer_warm_start(run: Folder) -> str:
    return f"warm_start.steps={max(2 * run.setting('warm_start.steps', 0), 100)}"


def _doubled(run: Folder, key: str, default: int) -> str:
    return f"{key}={2 * run.setting(key, default)}"
