"""The example scripts, and the Python in the README and the docs."""

import re
import runpy

import pytest
from helpers import ROOT, needs_extras

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The blocks of these pages build on each other. Any other block must run alone.
READ_IN_ORDER = ("tutorial.md", "extending.md", "agents.md")


def programs(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    return ["\n".join(blocks)] if page.name in READ_IN_ORDER else blocks


SNIPPETS = [
    pytest.param(code, id=f"{page.name}-{number}", marks=needs_extras(code))
    for page in PAGES
    for number, code in enumerate(programs(page))
]


@pytest.mark.filterwarnings("ignore:No official ALFWorld games")
@pytest.mark.parametrize("code", SNIPPETS)
def test_python_in_the_docs_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "__main__"})


def test_credit_for_any_agent():
    result = runpy.run_path(str(ROOT / "wrappers/credit_for_any_agent.py"))
    assert result["advantages"].max() > 1 and result["best"].prediction_return > 0


def test_the_example_env_is_checked_by_its_example(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "envs")
    runpy.run_path(str(ROOT / "envs/check_recycling.py"), run_name="__main__")
    assert "keeps the contract" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*proposal stands")
def test_editact_around_a_react_function():
    result = runpy.run_path(str(ROOT / "wrappers/editact_react.py"))
    assert result["with_editact"] > result["alone"] + 10
