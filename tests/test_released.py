"""What the last release promised still holds. Add to it; never remove, rename or change a default.

`released/interface.json` was made from the release 71615ec. At the next release, once this passes,
make it again with every extra installed. PYTHONPATH names the checkout to describe:

    OMP_NUM_THREADS=1 PYTHONPATH=. python tests/test_released.py
"""

import dataclasses
import functools
import importlib
import inspect
import json
import re
import tempfile
import tomllib
import warnings
from pathlib import Path

import gymnasium
import pytest
import typer
from helpers import make, roleagent
from released.runs import TINY_ROOMS, records, run, write_snapshot

import agentgym_roleagent
from agentgym_roleagent.cli import app
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import Info, Task

INTERFACE = Path(__file__).parent / "released/interface.json"
RELEASED = json.loads(INTERFACE.read_text()) if INTERFACE.exists() else {}
EXTRAS = {"integrations.sb3": "sb3_contrib", "integrations.trl": "trl"}
# docs/api.md makes only these of an env's attributes public, beside Gymnasium's.
ENV_MEMBERS = {"state_key", "expert", "action_guide", "reset", "step", "render", "close"}
SPECIAL_METHODS = {"__call__", "__len__", "__iter__", "__getitem__", "__enter__", "__exit__"}
# Each stored file: the runs that write it, and its place in them.
STORED = {
    "run/metrics.jsonl": ("all editact", "metrics.jsonl"),
    "run/summary.json": ("all editact", "summary.json"),
    "run/episodes/train": ("editact", "episodes/train-00001.jsonl"),
    "run/episodes/eval": ("editact", "episodes/eval-00002.jsonl"),
    "run/episodes/judged": ("editact", "episodes/judged-00002.jsonl"),
    "run/failures": ("editact", "failures/train-*.jsonl"),
    "run/progress.json": ("editact", "checkpoints/00002/progress.json"),
    "run/curriculum.json": ("editact", "checkpoints/00002/curriculum.json"),
    "evaluation/settings.json": ("eval-random", "settings.json"),
    "evaluation/results.jsonl": ("eval-random", "results.jsonl"),
    "evaluation/summary.json": ("eval-random", "summary.json"),
    "evaluation/episodes": ("eval-random", "episodes/judge-on.jsonl"),
    "judge/examples": ("examples", ""),
    "judge/judge.json": ("judge", "judge.json"),
}
# Tables whose keys are data, such as task ids, and so depend on what was played.
KEYED_BY_DATA = re.compile(
    r"(by_kind|kind_shares|failure_types|outcomes|verdicts|priority|solved)$"
)


# Arguments are listed as Python writes them: ["a", "/", "b=1", "*", "c=2", "**options"].


def arguments_of(function, owner=None):
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    factories = {each.name: each.default_factory for each in fields}
    listed = []
    for each in inspect.signature(function).parameters.values():
        if each.name == "self" and owner:
            continue
        if each.kind is each.KEYWORD_ONLY and not any(word[0] == "*" for word in listed):
            listed.append("*")
        word = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "") + each.name
        if callable(factories.get(each.name)):
            word += f"={factories[each.name]()!r}"
        elif each.default is not each.empty:
            # A function's repr has its address, and a class's has a module that may move.
            word += "=" + getattr(each.default, "__name__", repr(each.default))
        if each.kind is each.POSITIONAL_ONLY:
            listed = [*(other for other in listed if other != "/"), word, "/"]
        else:
            listed.append(word)
    return listed


def parse(arguments):
    """Each argument's place, whether it can be named, and its default ("" if it is required)."""
    parsed, positional = {}, True
    for number, word in enumerate(arguments):
        name, _, default = word.partition("=")
        if word.startswith("*"):
            positional = False
            if word != "*":
                parsed["**" if word.startswith("**") else "*"] = (None, False, "empty")
        elif word != "/":
            place = len(parsed) if positional else None
            parsed[name] = (place, "/" not in arguments[number:], default)
    return parsed


def broken_calls(then, now):
    """How a call that the old arguments allowed could now fail, or do something else."""
    then, now = parse(then), parse(now)
    for name, (place, named, default) in then.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        new_place, new_named, new_default = now[name]
        if place is not None and new_place != place:
            yield f"{name} has left place {place}"
        if named and not new_named:
            yield f"{name} can no longer be named"
        if default and new_default != default:
            yield f"{name} had the default {default}, and has {new_default or 'none'}"
    for name, (place, _, default) in now.items():
        if name not in then and not default:
            yield f"{name} is new and required"
        elif name not in then and place is not None and "*" in then:
            yield f"{name} takes the place of further positional arguments"


def broken(then, now):
    """Compare two tables. A list is arguments, {"has": [...]} may grow, and the rest is fixed."""
    found = []
    for key, old in then.items():
        if key not in now:
            found.append(f"{key} is gone")
        elif isinstance(old, list) and isinstance(now[key], list):
            found += [f"{key}: {each}" for each in broken_calls(old, now[key])]
        elif isinstance(old, dict) and isinstance(now[key], dict):
            kept = now[key].get("has", ())
            found += [f"{key}: {each} is gone" for each in old["has"] if each not in kept]
        elif old != now[key]:
            found.append(f"{key} was {old}, and is {now[key]}")
    return found


def describe(module, name):
    """A public name, or "Class.member". None if there is no such thing."""
    owner, _, member = name.partition(".")
    value = getattr(importlib.import_module(f"agentgym_roleagent.{module}"), owner, None)
    if member:
        method = getattr(value, member, None)
        if inspect.isroutine(method):
            return arguments_of(method, value)
        # A property and a field are the same to a caller.
        fields = getattr(value, "__dataclass_fields__", ())
        return "attribute" if hasattr(value, member) or member in fields else None
    if value is Info:
        return {"has": list(Info.__annotations__)}
    if inspect.isclass(value) and issubclass(value, Exception):
        # What an `except` of a built-in error catches.
        return {"has": [base.__name__ for base in value.__mro__[1:-3] if not is_ours(base)]}
    if getattr(value, "_is_protocol", False):
        return "protocol"
    if callable(value):
        return arguments_of(value)
    return None if value is None else {"has": list(value)}


def is_ours(cls):
    return cls.__module__.startswith("agentgym_roleagent")


def public_names(module):
    """Each name of a module, and the members that this package gives its classes."""
    imported = importlib.import_module(f"agentgym_roleagent.{module}")
    for name in sorted(imported.__all__):
        yield name
        cls = getattr(imported, name)
        if not inspect.isclass(cls):
            continue
        members = {
            member
            for base in filter(is_ours, cls.__mro__)
            for member, value in vars(base).items()
            if inspect.isroutine(value) or isinstance(value, property | functools.cached_property)
            if not member.startswith("_") or member in SPECIAL_METHODS
        }
        if issubclass(cls, gymnasium.Env) and not issubclass(cls, gymnasium.Wrapper):
            members = {member for member in ENV_MEMBERS if hasattr(cls, member)}
        yield from (f"{name}.{member}" for member in sorted(members))


def step_limits():
    specs = gymnasium.registry.values()
    return {spec.id: spec.max_episode_steps for spec in specs if spec.id.startswith("RoleAgent-")}


def commands(command, name="roleagent"):
    """Each command's arguments. "--out X" takes a value, and "..." marks one that repeats."""
    arguments, flags = [], []
    for each in command.params:
        default = "" if each.required else f"={each.default!r}"
        many = "..." if each.multiple or each.nargs == -1 else ""
        if each.param_type_name == "argument":
            shown = re.sub(r"[\[\].]", "", each.metavar or each.name).upper().replace("=", "_")
            arguments.append(shown + many + default)
        else:
            value = "" if each.is_flag else f" X{many}"
            flags += [flag + value + default for flag in [*each.opts, *each.secondary_opts]]
    found = {name: [*arguments, "*", *flags]}
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {word}")
    return found


class Stopping(gymnasium.Env):
    """Fails at an untrained model's first turn, so that a run needs no setting to make it short."""

    def __init__(self, split="train"):
        self.observation_space = self.action_space = TextSpace()
        self.tasks = [Task(f"{split}-{number}", "Go.", "go") for number in range(16)]
        self.task_set = split

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.info = {"task_id": (options or {}).get("task_id", self.tasks[0].id), "task": "Go."}
        self.info |= {"admissible_actions": ("go",), "valid": True, "success": False, "score": 0.0}
        return "Here.", dict(self.info)

    def step(self, action):
        if action != "go":
            raise ValueError("Stopped on purpose.")
        return "There.", 0.0, True, False, dict(self.info)


gymnasium.register("Stopping-v0", Stopping, max_episode_steps=1)


def train_with_defaults(folder, *settings):
    """Return the output of a run that is given only what it must be."""
    recipe = folder / "least.toml"
    recipe.write_text('model.name = "tiny"\nenv.id = "Stopping-v0"\neval.env.split = "test"\n')
    return roleagent("train", recipe, *settings, "--out", folder / "run", code=1)


def flatten(table, prefix=""):
    """Settings by their dotted keys. An env's arguments are not settings."""
    flat = {}
    for key, value in table.items():
        if not isinstance(value, dict):
            flat[prefix + key] = repr(value)
        elif key != "env":
            flat |= flatten(value, f"{prefix}{key}.")
    return flat


def training_defaults(folder):
    output = train_with_defaults(folder)
    assert (folder / "run/config.toml").exists(), output
    return flatten(tomllib.loads((folder / "run/config.toml").read_text()))


def evaluation_defaults(folder):
    """Most of eval's flags default to None, and get their real defaults later."""
    roleagent("eval", "random", *TINY_ROOMS, "games=2", "--out", folder / "evaluation")
    return flatten(records(folder / "evaluation/settings.json")[0]["settings"])


def keys_of(value, path="."):
    """Pairs of a table's path and one of its keys."""
    if isinstance(value, list):
        for each in value:
            yield from keys_of(each, path)
    elif isinstance(value, dict):
        for key, each in value.items():
            by_data = KEYED_BY_DATA.search(path)
            if not by_data:
                yield path, key
            yield from keys_of(each, f"{path.rstrip('.')}.{'*' if by_data else key}")


def stored_keys(base, name):
    runs, pattern = STORED[name]
    folders = [run(base, each) for each in runs.split()]
    paths = [path for folder in folders for path in folder.glob(pattern)] if pattern else folders
    tables = {}
    for table, key in sorted({*keys_of([records(path) for path in paths])}):
        tables.setdefault(table, {"has": []})["has"].append(key)
    return tables


def check(then, now):
    found = broken(then, now)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("module", RELEASED.get("names", ()))
def test_names_keep_their_members_arguments_and_defaults(module):
    if module in EXTRAS:
        pytest.importorskip(EXTRAS[module])
    then = RELEASED["names"][module]
    check(then, {name: now for name in then if (now := describe(module, name)) is not None})


def test_envs_keep_their_ids_and_step_limits():
    check(RELEASED["envs"]["step limits"], step_limits())


@pytest.mark.parametrize("name", ["ALFWorld", "WebShop", "SearchQA"])
def test_envs_keep_the_attributes_that_only_an_instance_has(name):
    options = {"split": "generated/test", "size": "tiny", "games": 2} if name == "ALFWorld" else {}
    with warnings.catch_warnings(action="ignore"), make(name, **options) as env:
        assert isinstance(env.unwrapped.tasks[0], Task)
        assert env.unwrapped.task_set.startswith("generated/")


def test_commands_keep_their_arguments_flags_and_defaults():
    check(RELEASED["command"]["arguments"], commands(typer.main.get_command(app)))


def test_evaluation_keeps_its_defaults(tmp_path):
    check(RELEASED["command"]["eval defaults"], evaluation_defaults(tmp_path))


def test_training_keeps_its_settings_and_defaults(tmp_path):
    pytest.importorskip("torch")
    then = RELEASED["command"]["train defaults"]
    # config.toml leaves out the settings that have no default.
    unset = {key: default for key, default in then.items() if default == "unset"}
    check(then, unset | training_defaults(tmp_path))


def test_training_still_knows_the_settings_that_have_no_default(tmp_path):
    pytest.importorskip("torch")
    # No setting takes this value, so each run is refused at once: for its key, or for the value.
    assert "Unknown setting" in train_with_defaults(tmp_path, "model.never_released=[[]]")
    for key, default in RELEASED["command"]["train defaults"].items():
        if default == "unset":
            output = train_with_defaults(tmp_path, f"{key}=[[]]")
            assert key in output and "Unknown setting" not in output, output


@pytest.mark.parametrize("name", RELEASED.get("files", ()))
def test_stored_files_keep_their_keys(name, tmp_path_factory):
    check(RELEASED["files"][name], stored_keys(tmp_path_factory.getbasetemp(), name))


@pytest.mark.parametrize(
    ("now", "problem"),
    [
        (lambda a, b=1, *, c=2: 0, None),
        (lambda a, b=1, d=3, *, e=4, c=2: 0, None),
        (lambda a=0, b=1, c=2, **options: 0, None),
        (lambda a, b=1: 0, "c is gone"),
        (lambda x, b=1, *, c=2: 0, "a is gone"),
        (lambda a, d=3, b=1, *, c=2: 0, "b has left place 1"),
        (lambda a, *, b=1, c=2: 0, "b has left place 1"),
        (lambda a, /, b=1, *, c=2: 0, "a can no longer be named"),
        (lambda a, b=1, *, c=2, d: 0, "d is new and required"),
        (lambda a, b, *, c=2: 0, "b had the default 1, and has none"),
        (lambda a, b=1, *, c=3: 0, "c had the default 2, and has 3"),
    ],
)
def test_the_comparison_of_arguments_allows_only_additions(now, problem):
    found = broken({"f": ["a", "b=1", "*", "c=2"]}, {"f": arguments_of(now)})
    assert found[:1] == ([f"f: {problem}"] if problem else [])


def test_the_comparison_of_keys_and_defaults_allows_only_additions():
    then = {"seed": "0", "file": {"has": ["a", "b"]}}
    assert not broken(then, {"seed": "0", "new": "1", "file": {"has": ["c", "b", "a"]}})
    assert broken(then, {"seed": "1", "file": {"has": ["a", "c"]}}) == [
        "seed was 0, and is 1",
        "file: b is gone",
    ]
    assert broken(then, {}) == ["seed is gone", "file is gone"]


def describe_release(checkout, base):
    api = (checkout / "docs/api.md").read_text().partition("## Extras")[0]
    page = (checkout / "docs/training.md").read_text()
    table = page.partition("## Settings")[2].partition("\n## ")[0]
    documented = re.findall(r"`([\w.]+)`", " ".join(re.findall(r"^\| (.*?) \|", table, re.M)))
    return {
        "names": {
            module: {name: describe(module, name) for name in public_names(module)}
            for module in re.findall(r"^\| `([\w.]+)` \|", api, re.M)
        },
        "envs": {"step limits": step_limits()},
        "command": {
            "arguments": commands(typer.main.get_command(app)),
            "eval defaults": evaluation_defaults(base),
            "train defaults": dict.fromkeys(documented, "unset") | training_defaults(base),
        },
        "files": {name: stored_keys(base, name) for name in STORED},
    }


if __name__ == "__main__":
    checkout = Path(agentgym_roleagent.__file__).parents[1]
    with tempfile.TemporaryDirectory() as base:
        write_snapshot(INTERFACE, describe_release(checkout, Path(base)))
    print(f"{INTERFACE} now describes {checkout}.")
