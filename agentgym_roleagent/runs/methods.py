"""What naming an algorithm or a loss implies for the other settings, and what it rules out."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentgym_roleagent.runs.config import Config

ALGORITHMS = {
    "grpo": ("grpo",),
    "gigpo": ("gigpo",),
    "role-agent": ("gigpo", "wia", "aiw"),
    "cope": ("grpo", "cope"),
    "all": ("gigpo", "wia", "aiw", "cope"),
    "rloo": ("rloo",),
    "hgpo": ("hgpo",),
    "graphgpo": ("graphgpo",),
    "g2po": ("g2po",),
}
"""Each algorithm's advantage, and then the sections that it turns on."""

WITHOUT_STATES = ("grpo", "rloo")
"""The advantages that judge only whole episodes."""

_OF_AN_ALGORITHM: dict[str, dict[str, Any]] = {
    "rloo": {"advantage.divide_by_std": False},
    "hgpo": {"advantage.episode_weight": 0.0},
    "graphgpo": {"advantage.baseline": "steps", "advantage.state_key": "finest"},
    "g2po": {"advantage.baseline": "steps", "advantage.state_key": "choices"},
}
_OF_A_LOSS: dict[str, dict[str, Any]] = {
    "gspo": {"update.clip_low": 3e-4, "update.clip_high": 4e-4, "update.average": "replies"},
    "cispo": {"update.clip_low": 1.0},
}
_WHY_NOT_WIA = {
    "graphgpo": "GraphGPO scores a step by its distance from a win, and has no return to scale",
    "g2po": "G2PO averages returns over a state, which would give one step's accuracy to others",
}


def implied(algorithm: object, loss: object) -> dict[str, Any]:
    """The defaults that these change, with dotted keys."""
    _, *parts = ALGORITHMS.get(str(algorithm), ("",))
    return {
        **{f"{part}.enabled": True for part in parts},
        **_OF_AN_ALGORITHM.get(str(algorithm), {}),
        **_OF_A_LOSS.get(str(loss), {}),
    }


def with_implied(settings: dict[str, Any]) -> dict[str, Any]:
    """Any setting that is given wins."""
    update = settings.get("update")
    loss = update.get("loss") if isinstance(update, Mapping) else None
    for key, value in implied(settings.get("algorithm"), loss).items():
        name, _, setting = key.partition(".")
        if isinstance(section := settings.get(name, {}), dict):
            settings = {**settings, name: {setting: value, **section}}
    return settings


def refuse_contradictions(config: "Config") -> None:
    name, own, update = config.algorithm, config.advantage, config.update
    advantage, *parts = ALGORITHMS[name]
    for part in parts:
        if not getattr(config, part).enabled:
            raise ValueError(
                f"{name} includes {part}, but {part}.enabled is false. To leave it "
                f"out, set algorithm={advantage} and enable the parts that you want."
            )
    if advantage in WITHOUT_STATES and config.state_weight:
        raise ValueError(f"{name} has no state advantage: leave out advantage.state_weight.")
    if name == "rloo" and (own.divide_by_std or own.baseline != "episodes"):
        raise ValueError(
            "rloo only takes off the mean of the other episodes: leave out "
            "advantage.divide_by_std and advantage.baseline."
        )
    for key, owner in (("levels", "hgpo"), ("distance_decay", "graphgpo")):
        if getattr(own, key) is not None and name != owner:
            raise ValueError(f"advantage.{key} does nothing without algorithm={owner}.")
    if config.wia.enabled and not own.function:
        if name in _WHY_NOT_WIA:
            raise ValueError(f"wia.enabled needs algorithm=gigpo or hgpo. {_WHY_NOT_WIA[name]}.")
        if not config.state_weight:
            raise ValueError(
                "wia.enabled would do nothing: WIA acts on the state advantage, so it needs "
                "algorithm = 'gigpo' or 'hgpo', and an advantage.state_weight above 0."
            )
    if own.progress_weight and config.rollout.rounds > 1:
        raise ValueError(
            "advantage.progress_weight gives a signal to the groups that all fail, and "
            "rollout.rounds drops them. Choose one."
        )
    if config.rollout.schedule and config.aiw.enabled:
        raise ValueError("Only one of rollout.schedule and aiw can choose the tasks.")
    if update.policy_loss and update.loss != "clipped":
        raise ValueError(f"update.policy_loss would replace update.loss={update.loss}; give one.")
    if update.objective_weight and not update.objectives:
        raise ValueError("update.objective_weight does nothing without update.objectives.")
    if update.objectives and config.cope.enabled and config.cope.update == "joint":
        raise ValueError("update.objectives join the policy's step, so cope.update cannot.")
