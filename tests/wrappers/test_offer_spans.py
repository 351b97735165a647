import pytest
from helpers import make
from hypothesis import given
from hypothesis import strategies as st

from agentgym_roleagent import wrappers
from agentgym_roleagent.wrappers.offer_spans import _actions


def test_spans_are_runs_of_whole_clauses():
    spans = ["a b", "a b: 1.5", "a b: 1.5, c", "1.5", "1.5, c", "c"]
    assert [*_actions("a b: 1.5, c?", "{span}")] == spans
    assert _actions("{span} {x}", "{task}|{span}|{span}") == ("{span} {x}|{span} {x}|{span} {x}",)


@given(st.text("ab ,.{}", max_size=200))
def test_spans_are_few_distinct_quotations(task):
    spans = _actions(task, "{span}")
    assert len({*spans}) == len(spans) <= 300 and all(span in task for span in spans)


def test_they_are_offered_only_where_the_env_offers_nothing():
    env = wrappers.wrap(make("WebShop"), style="compact", spans="search[{span}]")
    _, info = env.reset(seed=0)
    assert f"search[{info['task']}]" in info["admissible_actions"]
    *_, info = env.step(info["admissible_actions"][0])
    assert info["valid"] and all(each.startswith("click[") for each in info["admissible_actions"])
    assert f"search[{info['task']}]" in env.step("click[back to search]")[4]["admissible_actions"]


def test_a_form_needs_a_place_for_the_span():
    with pytest.raises(ValueError, match=r"needs \{span\}"):
        wrappers.OfferSpans(make("WebShop"), "search[{}]")
