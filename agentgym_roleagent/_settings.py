"""What the trainer and the readers of its runs both know about settings."""

from collections.abc import Mapping
from typing import Any

ALGORITHMS = {
    "grpo": ("grpo",),
    "gigpo": ("gigpo",),
    "role-agent": ("gigpo", "wia", "aiw"),
    "cope": ("grpo", "cope"),
    "all": ("gigpo", "wia", "aiw", "cope"),
}
"""Each algorithm's advantage, and then the sections that it turns on."""

INCIDENTAL = frozenset(
    {
        "iterations",
        "save_every",
        "eval.every",
        "model.device",
        "model.precision",
        "rollout.batch_size",
        "update.microbatch_size",
        "env.data_dir",
        "eval.env.data_dir",
    }
)
"""Settings that change how long or where a run goes on, and not what it computes."""


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Give nested sections dotted keys, as on the command line."""
    flat = {}
    for key, value in settings.items():
        nested = isinstance(value, Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat
