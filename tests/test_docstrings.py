"""`help()` says what each public name does, and what its arguments or fields mean."""

import importlib
import inspect
import re
import typing

import gymnasium
import pytest
from helpers import ROOT, needs_extras

PACKAGE = "agentgym_roleagent"
MODULES = re.findall(r"^\| `([\w.]+)` \| `.*\|.*\|$", (ROOT / "docs/api.md").read_text(), re.M)
# docs/api.md makes only these of an env's own methods public.
ENV_METHODS = ("state_key", "expert")
NEED_NO_MENTION = ("self", "cls", "env")


def own_docstring(value):
    """A dataclass or a named tuple makes one up from its signature, and that does not count."""
    text = value.__doc__ or ""
    if inspect.isclass(value) and text.startswith(f"{value.__name__}("):
        return ""
    return text.strip()


def has_foreign_init(cls):
    owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
    return owner is not object and not is_ours(owner)


def arguments(value):
    if typing.is_typeddict(value):
        return list(value.__annotations__)
    if isinstance(value, property) or (inspect.isclass(value) and has_foreign_init(value)):
        return []
    parameters = inspect.signature(value).parameters.values()
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return [each.name for each in named if each.name not in NEED_NO_MENTION]


def mentions(docstring, name):
    """In backticks, or at the head of an entry: "name: ..." or "other, name: ..."."""
    quoted = re.search(rf"`{name}[`=\[]", docstring)
    entry = re.search(rf"^\s*(\w+, )*{name}(, \w+)*:", docstring, re.M)
    return bool(quoted or entry)


def is_ours(cls):
    return cls.__module__.startswith(PACKAGE)


def public_methods(cls):
    """Methods and properties, but for overrides of what another library defines and describes."""
    foreign = {name for base in cls.__mro__ if not is_ours(base) for name in vars(base)}
    is_env = issubclass(cls, gymnasium.Env) and not issubclass(cls, gymnasium.Wrapper)
    for name, member in inspect.getmembers(cls):
        if name in foreign or (is_env and name not in ENV_METHODS):
            continue
        if name.startswith("_") and name != "__call__":
            continue
        if inspect.isfunction(member) or inspect.ismethod(member) or isinstance(member, property):
            yield name, member


def gaps(label, value):
    docstring = own_docstring(value)
    if not docstring:
        yield f"{label} has no docstring"
    elif missing := [name for name in arguments(value) if not mentions(docstring, name)]:
        yield f"{label} does not mention {', '.join(missing)}"
    if inspect.isclass(value):
        for name, method in public_methods(value):
            yield from gaps(f"{label}.{name}", method)


def test_the_public_modules_are_found():
    assert {"types", "wrappers", "integrations.trl"} <= set(MODULES)


@pytest.mark.parametrize("name", ["train", "sweep", "evaluate"])
def test_the_functions_of_the_package_itself_describe_their_arguments(name):
    function = getattr(importlib.import_module(PACKAGE), name)
    assert list(gaps(name, function)) == []


@pytest.mark.parametrize("module_name", [pytest.param(m, marks=needs_extras(m)) for m in MODULES])
def test_public_names_describe_themselves_and_their_arguments(module_name):
    module = importlib.import_module(f"{PACKAGE}.{module_name}")
    found = []
    for name in module.__all__:
        value = getattr(module, name)
        if callable(value):
            found += gaps(name, value)
        elif not mentions(module.__doc__ or "", name):
            # A constant cannot have a docstring.
            found.append(f"{name} is not mentioned in its module's docstring")
    assert not found, "\n".join(found)
