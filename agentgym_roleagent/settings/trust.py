"""A stored folder is data, whoever wrote it.

Its settings import no module, contact no address and read no environment variable, until the user
gives that setting again or passes `--trust`.
"""

import collections
import importlib.util
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from agentgym_roleagent._functions import Function, is_function_name
from agentgym_roleagent._keys import HIDDEN, without_keys
from agentgym_roleagent.settings.base import FREE_FORM, Section

_ADDRESS = re.compile(r"\b[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_NAMES_AN_ADDRESS = re.compile(r"(?:^|_)(?:urls?|uri|host|hostname|address|endpoint|api_base)$")
_NAMES_A_VARIABLE = ("judge_key", "user_key")
# Each setting that names a model, with the one that makes it a served model's name.
_MODELS = {
    "agent": "base_url",
    "judge": "judge_url",
    "editact.judge": "editact.base_url",
    "model.name": "",
    "aiw.analyst": "",
    "aiw.encoder": "",
}
_NEEDS_NO_DOWNLOAD = ("tiny", "policy", "rules", "lexical", "expert", "random")


@dataclass(frozen=True, slots=True)
class _Request:
    """Something outside the folder that one setting would reach for."""

    kind: Literal["import", "contact", "read the variable", "download"]
    key: str
    value: str


def refuse_untrusted(
    settings: Section,
    source: Path,
    given: object,
    *,
    allow_import: bool,
    trust: bool,
    has_weights: bool = False,
) -> None:
    """`settings` came from `source`, but for the values in `given`, which the user gave now."""
    if trust:
        return
    own = {_text(value) for _, value in _leaves(given)}
    refused = [
        each
        for each in _requests(settings, has_weights)
        if each.value not in own and not (allow_import and each.kind == "import")
    ]
    if not refused:
        return
    listed = "".join(f"\n  {each.kind} {without_keys(each.value)} ({each.key})" for each in refused)
    flag = _flag_for(refused)
    raise ValueError(
        f"{source} is a stored file, and its settings would:{listed}\nIf you trust it, pass {flag} "
        f"(from Python, {flag[2:].replace('-', '_')}=True), or give those settings again."
    )


def refuse_hidden_keys(settings: Section) -> None:
    """A key is never stored, so settings that were read back need it again."""
    if keys := _hidden_keys(_free_form(settings)):
        raise ValueError(f"A key is never stored, so give {', '.join(keys)} again.")


def how_to_resume(command: str, out: Path, settings: Section, *, has_weights: bool = False) -> str:
    """What a user must do, in words that follow "To go on,"."""
    requests = [*_requests(settings, has_weights)]
    imports = [each.value for each in requests if each.kind == "import"]
    if any(name.startswith("__main__:") or not _can_be_imported(name) for name in imports):
        return "make the same call from Python again, with resume=True."
    words = ["roleagent", command, "--out", shlex.quote(str(out)), "--resume"]
    if requests:
        words.append(_flag_for(requests))
    keys = ", ".join(_hidden_keys(without_keys(_free_form(settings))))
    return f"{keys and f'give {keys} again, and '}run: {' '.join(words)}"


def _requests(settings: Section, has_weights: bool) -> Iterator[_Request]:
    arguments = _arguments(settings)
    leaves = [*_leaves(settings.model_dump()), *_leaves(arguments)]
    values, passed_on = dict(leaves), ("env.", "eval.env.", *(f"{key}." for key in arguments))
    for key, value in leaves:
        name, is_an_argument = key.rpartition(".")[2], key.startswith(passed_on)
        if isinstance(value, Function):
            yield _Request("import", key, value.name)
        elif not isinstance(value, str) or not value:
            continue
        elif is_an_argument and name == "id":
            if ":" in value and not value.startswith("agentgym_roleagent:"):
                yield _Request("import", key, value)
        elif _NAMES_AN_ADDRESS.search(name) or (is_an_argument and _ADDRESS.search(value)):
            yield _Request("contact", key, value)
        elif name in _NAMES_A_VARIABLE or (is_an_argument and _is_a_variable(value)):
            yield _Request("read the variable", key, value)
        elif (key, value) == ("log_to", "wandb"):
            if os.environ.get("WANDB_MODE") not in ("offline", "disabled"):
                yield _Request("contact", key, value)
        elif _loads_a_model(key, values, has_weights) and needs_a_download(value):
            yield _Request("download", key, value)


def _is_a_variable(value: str) -> bool:
    return value.isupper() and value in os.environ


def _loads_a_model(key: str, values: Mapping[str, Any], has_weights: bool) -> bool:
    if key not in _MODELS:
        return key.endswith(".encoder")
    switched_off = values.get(f"{key.partition('.')[0]}.enabled") is False
    replaced = {"agent": values.get("function"), "model.name": has_weights}.get(key)
    return not (switched_off or replaced or values.get(_MODELS[key]))


def needs_a_download(name: str) -> bool:
    if name in _NEEDS_NO_DOWNLOAD or not re.fullmatch(r"[\w.-]+(/[\w.-]+)?", name):
        return False
    # Without that package, no model can be loaded at all.
    if Path(name).exists() or not importlib.util.find_spec("huggingface_hub"):
        return False
    from huggingface_hub import try_to_load_from_cache

    return not isinstance(try_to_load_from_cache(name, "config.json"), str)


def _flag_for(requests: list[_Request]) -> str:
    return "--allow-import" if all(each.kind == "import" for each in requests) else "--trust"


def _can_be_imported(name: str) -> bool:
    """An env's id, unlike a function's name, may have a hyphen."""
    return is_function_name(name.replace("-", "_").replace("/", "_"))


def _arguments(settings: Section) -> dict[str, Any]:
    """Those of each function of the user's, by its setting."""
    found = collections.defaultdict[str, list[Any]](list)
    for key, value in _leaves(settings.model_dump()):
        if isinstance(value, Function):
            found[key].append(value.arguments)
    return found


def _free_form(settings: Section) -> dict[str, Any]:
    return {**settings.model_dump(include={*FREE_FORM}), **_arguments(settings)}


def _hidden_keys(settings: Mapping[str, Any]) -> list[str]:
    return [key for key, value in _leaves(settings) if isinstance(value, str) and HIDDEN in value]


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from _leaves(each, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _leaves(each, key)
    else:
        yield key, value


def _text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return str(value)
    return Function.of(value).name if callable(value) else str(value)
