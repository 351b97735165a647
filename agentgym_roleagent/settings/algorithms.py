"""What naming an algorithm or a loss implies for the other settings, and what it rules out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agentgym_roleagent._support import check_choice

if TYPE_CHECKING:
    from agentgym_roleagent.settings.training import Config


@dataclass(frozen=True, slots=True)
class Algorithm:
    advantage: str
    """The module of `trainers.algorithms` whose `advantage` function it uses."""
    parts: tuple[str, ...] = ()
    """The sections that it turns on."""
    implies: Mapping[str, Any] = field(default_factory=dict)
    """The defaults of the advantage that it changes."""
    compares_states: bool = True
    why_not_wia: str = ""


ALGORITHMS = {
    "grpo": Algorithm("grpo", compares_states=False),
    "gigpo": Algorithm("gigpo"),
    "role-agent": Algorithm("gigpo", ("wia", "aiw")),
    "cope": Algorithm("grpo", ("cope",), compares_states=False),
    "all": Algorithm("gigpo", ("wia", "aiw", "cope")),
    "rloo": Algorithm("rloo", implies={"divide_by_std": False}, compares_states=False),
    "hgpo": Algorithm("hgpo", implies={"episode_weight": 0.0}),
    "graphgpo": Algorithm(
        "graphgpo",
        implies={"baseline": "steps", "state_key": "finest"},
        why_not_wia="GraphGPO scores a step by its distance from a win, and has no return to scale",
    ),
    "g2po": Algorithm(
        "g2po",
        implies={"baseline": "steps", "state_key": "choices"},
        why_not_wia="G2PO averages returns over a state, so one step's accuracy would go to others",
    ),
}
_OF_A_LOSS: dict[str, dict[str, Any]] = {
    "gspo": {"update.clip_low": 3e-4, "update.clip_high": 4e-4, "update.average": "replies"},
    "cispo": {"update.clip_low": 1.0},
}


def known(name: str) -> str:
    check_choice("It", name, ALGORITHMS)
    return name


def implied(name: object, loss: object) -> dict[str, Any]:
    """The defaults that an algorithm and a loss change, with dotted keys."""
    algorithm = ALGORITHMS.get(str(name), Algorithm(""))
    return {
        **{f"{part}.enabled": True for part in algorithm.parts},
        **{f"advantage.{key}": value for key, value in algorithm.implies.items()},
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
    algorithm = ALGORITHMS[name]
    for part in algorithm.parts:
        if not getattr(config, part).enabled:
            raise ValueError(
                f"{name} includes {part}, but {part}.enabled is false. To leave it "
                f"out, set algorithm={algorithm.advantage} and enable the parts that you want."
            )
    if not algorithm.compares_states and config.state_weight:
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
        if algorithm.why_not_wia:
            raise ValueError(f"wia.enabled needs algorithm=gigpo or hgpo. {algorithm.why_not_wia}.")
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
