"""A shopper who knows which product a goal was written for."""

from collections.abc import Iterator

from rapidfuzz import fuzz

from agentgym_roleagent.envs.webshop import browser
from agentgym_roleagent.envs.webshop.catalogue import Catalogue
from agentgym_roleagent.envs.webshop.goals import Goal
from agentgym_roleagent.types import Response

_NO_BRACKETS = str.maketrans("[]\n", "   ")


def plan(catalogue: Catalogue, goal: Goal) -> Iterator[Response]:
    """Searches with the request's words, or with the title if those do not find the product."""
    product, row = goal.product, catalogue.row_of(goal.product.asin)
    request = goal.text.partition(", and price lower")[0].removeprefix("Find me ")
    for query in (text.translate(_NO_BRACKETS) for text in (request, product.title)):
        if row in (hits := browser.search(catalogue, query).hits):
            break
    else:
        return
    yield Response("I will search for what is asked.", f"search[{query}]")
    for _ in range(hits.index(row) // browser.PAGE_SIZE):
        yield Response("Nothing on this page fits well enough.", "click[next >]")
    yield Response("This product fits the request.", f"click[{product.asin.lower()}]")
    offered = [value for values in product.options.values() for value in values]
    for wanted in goal.options if offered else ():
        value = wanted[1] if isinstance(wanted, tuple) else _closest(wanted, offered)
        yield Response(f"The request asks for {value}.", f"click[{value}]")
    yield Response("Everything is chosen.", "click[buy now]")


def _closest(wanted: str, offered: list[str]) -> str:
    return max(offered, key=lambda value: fuzz.ratio(value, wanted.lower()))
