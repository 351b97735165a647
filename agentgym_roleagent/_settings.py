"""What the commands all know about settings."""

import tomllib
from collections.abc import Iterable, Mapping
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
        "model.compile",
        "rollout.batch_size",
        "rollout.engine",
        "rollout.vllm_memory",
        "update.microbatch_size",
        "update.microbatch_tokens",
        "model.gradient_checkpointing",
        "parallel",
        "log_to",
        "base_url",
        "judge_url",
        "judge_key",
        "editact.base_url",
        *(
            f"{section}.{key}"
            for section in ("env", "eval.env")
            for key in ("data_dir", "workers", "timeout", "device", "user_url", "user_key")
        ),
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


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Between two flat sets of settings, in words. "" if there are none that matter."""
    return "; ".join(
        f"{key} was {then.get(key, 'not set')!r}, and is now {now.get(key, 'not set')!r}"
        for key in {**then, **now}
        if then.get(key) != now.get(key) and key not in INCIDENTAL
    )


def read_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for assignment in assignments:
        assign(assignment, settings)
    return settings


def assign(override: str, settings: dict[str, Any]) -> None:
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise ValueError(f"A setting has the form key=value; got {override!r}.")
    *sections, name = key.strip().split(".")
    for section in sections:
        settings = settings.setdefault(section, {})
        if not isinstance(settings, dict):
            raise ValueError(f"Cannot set {key}: {section} is a value, not a section.")
    settings[name] = _value(text)


def _value(text: str) -> Any:
    """Read TOML, allowing for the quotes that a shell removes and for Python's True and False."""
    literal = text.lower() if text in ("True", "False") else text
    try:
        return tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [_value(item.strip()) for item in text[1:-1].split(",")]
        return text
