"""Why the episodes of a stage may lack a prompt, an advantage or predictions, and what to do."""

from agentgym_roleagent.runs.reader import StoredRun


def why_missing(run: StoredRun, stage: str) -> dict[str, str]:
    return {
        "prompt": _prompt(run),
        "advantage": _advantage(stage),
        "prediction": _prediction(run, stage),
    }


def _prompt(run: StoredRun) -> str:
    if run.recordings:
        return "This file does not hold them. roleagent train and roleagent eval record them."
    if (agent := run.settings.get("agent")) in ("expert", "random"):
        return f"The {agent} player reads none. Evaluate a model to see what it is sent."
    return "The release that wrote this folder did not record them. Play it again to get them."


def _advantage(stage: str) -> str:
    if stage == "train":
        return "The trainer stored none that is a number."
    return "Only the episodes that a run trains on get one."


def _prediction(run: StoredRun, stage: str) -> str:
    if run.recordings:
        return "The WorldInAgent wrapper adds them."
    if not run.training:
        return "An evaluation asks for them only from a run trained with wia.mode=inline."
    if not run.setting("wia.enabled"):
        return "The run did not ask for them. wia.enabled=true does."
    if run.setting("wia.mode") == "inline":
        return "The replies have none. A warm start teaches the model to write them."
    if stage != "train":
        return "They are asked for only in training."
    return (
        "They are asked for only where they would change the return. wia.audit_rate=1 asks in "
        "every episode."
    )
