"""docs/api.md lists exactly the public names."""

import importlib
import re

import pytest
from helpers import ROOT, needs_extras

PAGE = (ROOT / "docs/api.md").read_text()
PUBLIC = {
    module: re.findall(r"\w+", names)
    for module, names in re.findall(r"^\| `([\w.]+)` \| (`.*?`) \|.*\|$", PAGE, re.M)
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=needs_extras(n)) for n in PUBLIC])
def test_a_module_has_the_names_that_the_page_lists(name):
    module = importlib.import_module(f"agentgym_roleagent.{name}")
    assert {*module.__all__} == {*PUBLIC[name]}
    assert all(hasattr(module, member) for member in PUBLIC[name])


def test_the_package_has_the_functions_that_the_page_lists():
    package = importlib.import_module("agentgym_roleagent")
    functions = {name for name in package.__all__ if callable(getattr(package, name))}
    [names] = re.findall(r"^\| The package itself \| (.*?) \|", PAGE, re.M)
    assert {*re.findall(r"\w+", names)} == functions
