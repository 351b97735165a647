"""Makes an env from its settings, and says what is wrong with them.

The settings are the arguments of `gymnasium.make`, and these:

    function   makes the env, in place of an id
    wrappers   each is a function of the env, or a table with `function` and its arguments
    mix        a table of several envs' settings, each with a `weight`
    step_timeout, full_reward   set those attributes of the env, for its `Profile`
"""

import inspect
import math
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import gymnasium
from gymnasium.envs.registration import load_env_creator

from agentgym_roleagent._functions import Function, is_function_name, wrong_result
from agentgym_roleagent._support import check_choice, did_you_mean
from agentgym_roleagent.envs.base import TaskEnv, check_count
from agentgym_roleagent.envs.profile import DEFAULT_ID
from agentgym_roleagent.types import TextEnv

EnvSettings: TypeAlias = dict[str, Any]

_ATTRIBUTES = ("step_timeout", "full_reward")


def with_functions(settings: Mapping[str, Any]) -> EnvSettings:
    """Check the settings that are ours, and mark those that name functions. Nothing is imported."""
    marked = dict(settings)
    function = marked.get("function")
    # Beside an id, other text called `function` is one of that env's own arguments.
    its_own = "id" in marked and isinstance(function, str) and not is_function_name(function)
    if function is not None and not its_own:
        marked["function"] = Function.of(function)
        marked.pop("id", None)
    if "wrappers" in marked:
        listed = marked["wrappers"]
        listed = listed if isinstance(listed, list | tuple) else [listed]
        marked["wrappers"] = [_wrapper(each) for each in listed]
    if _is_mix(marked):
        marked["mix"] = {name: _member(name, each) for name, each in marked["mix"].items()}
    return marked


def members(settings: Mapping[str, Any]) -> dict[str, EnvSettings]:
    """Each env's own settings, by its name in the mix. An env that is alone has the name ""."""
    if not _is_mix(settings):
        return {"": dict(settings)}
    shared = {key: value for key, value in settings.items() if key != "mix"}
    named = {}
    for name, own in settings["mix"].items():
        named[name] = _over(shared, own)
        if "wrappers" in own and "wrappers" in shared:
            named[name]["wrappers"] = [*own["wrappers"], *shared["wrappers"]]
    return named


def from_members(named: Mapping[str, EnvSettings]) -> EnvSettings:
    return named[""] if "" in named else {"mix": dict(named)}


def changed(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> EnvSettings:
    """What `changes` has outside its `mix` applies to every env."""
    if _is_mix(changes) and not _is_mix(settings):
        return {**settings, **changes}
    own = changes["mix"] if _is_mix(changes) else {}
    shared = {key: value for key, value in changes.items() if not (own and key == "mix")}
    named = members(settings)
    for name in own:
        check_choice("The name of an env in the mix", name, named)
    return from_members(
        {name: _over(_over(named[name], shared), own.get(name, {})) for name in named}
    )


def make_env(settings: Mapping[str, Any], section: str = "env") -> TextEnv:
    """One env, and not a mix. `section` is where errors say that its settings are."""
    arguments = with_functions(settings)
    wrappers = arguments.pop("wrappers", [])
    attributes = {key: arguments.pop(key) for key in _ATTRIBUTES if key in arguments}
    for key, value in attributes.items():
        _check_positive(f"{section}.{key}", value)
    if isinstance(arguments.get("function"), Function):
        env = _from_function(arguments)
    else:
        env = _from_id(arguments, section)
    limit, base = settings.get("max_episode_steps"), env.unwrapped
    if limit and isinstance(base, TaskEnv) and base.step_limit:
        # A rubric runs at the step limit, so the env itself must know of it.
        base.step_limit = min(base.step_limit, limit)
    for key, value in attributes.items():
        setattr(env.unwrapped, key, value)
    for wrapper in wrappers:
        keywords = {key: value for key, value in wrapper.items() if key != "function"}
        function = wrapper["function"].check("wrapper", "env", **keywords)
        env = _check_is_env("wrapper", function, function(env, **keywords))
    # Another env may well end its own episodes. These never do, for an agent that is lost.
    endless = isinstance(env.unwrapped, TaskEnv) and env.unwrapped.step_limit is None
    if endless and not env.has_wrapper_attr("_max_episode_steps"):
        raise ValueError(f"{env.unwrapped} has no step limit; set env.max_episode_steps.")
    return env


def _over(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> EnvSettings:
    """An id and a function each take the other's place."""
    kept = dict(settings)
    if "id" in changes and isinstance(kept.get("function"), Function):
        del kept["function"]
    if isinstance(changes.get("function"), Function):
        kept.pop("id", None)
    return {**kept, **changes}


def _from_function(arguments: EnvSettings) -> TextEnv:
    function, limit = arguments.pop("function"), arguments.pop("max_episode_steps", None)
    function.check("env function", **arguments)
    env = _check_is_env("env function", function, function(**arguments))
    if limit is None:
        return env
    check_count("max_episode_steps", limit)
    return gymnasium.wrappers.TimeLimit(env, limit)


def _from_id(arguments: EnvSettings, section: str) -> TextEnv:
    env_id = arguments.pop("id", DEFAULT_ID)
    try:
        return gymnasium.make(env_id, **arguments)
    except (TypeError, AssertionError, gymnasium.error.Error) as error:
        _refuse_unknown_arguments(env_id, section, arguments)
        raise ValueError(f"Cannot make the env {env_id!r}: {error}") from error


def _check_is_env(role: str, function: Function, result: object) -> TextEnv:
    if not isinstance(result, gymnasium.Env):
        raise wrong_result(role, function, "a gymnasium.Env", result)
    return result


def _refuse_unknown_arguments(env_id: str, section: str, arguments: Mapping[str, Any]) -> None:
    spec = gymnasium.registry.get(str(env_id).rpartition(":")[2])
    if spec is None or spec.entry_point is None:
        return
    entry = spec.entry_point
    parameters = inspect.signature(entry if callable(entry) else load_env_creator(entry)).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    known = ["id", "max_episode_steps", "wrappers", *_ATTRIBUTES, *parameters]
    for key in arguments:
        if key not in known:
            raise ValueError(f"Unknown setting {section}.{key}.{did_you_mean(key, known)}")


def _is_mix(settings: Mapping[str, Any]) -> bool:
    mix = settings.get("mix")
    if not mix or not isinstance(mix, Mapping):
        return False
    return all(isinstance(each, Mapping) for each in mix.values())


def _member(name: str, settings: Mapping[str, Any]) -> EnvSettings:
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"A name in a mix has only letters, digits, - and _; got {name!r}")
    _check_positive(f"The weight of {name}", settings.get("weight", 1))
    return with_functions(settings)


def _check_positive(name: str, value: Any) -> None:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a number above 0; got {value!r}.")


def _wrapper(entry: object) -> dict[str, Any]:
    table = entry if isinstance(entry, Mapping) else {"function": entry}
    return {**table, "function": Function.of(table.get("function"))}
