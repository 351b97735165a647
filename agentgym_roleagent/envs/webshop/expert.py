"""Two shoppers: one knows which product a goal was written for, and one has to look."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from rapidfuzz import fuzz

from agentgym_roleagent.envs.webshop import browser
from agentgym_roleagent.envs.webshop.catalogue import Catalogue
from agentgym_roleagent.envs.webshop.goals import Goal
from agentgym_roleagent.types import Response

_NO_BRACKETS = str.maketrans("[]\n", "   ")


def plan(
    catalogue: Catalogue, goal: Goal, form: str | None, by_position: bool
) -> Iterator[Response]:
    """Searches with the request's words, or with the title if those do not find the product."""
    product, row = goal.product, catalogue.row_of(goal.product.asin)
    for query in (_query(goal, form), product.title.translate(_NO_BRACKETS)):
        if row in (hits := browser.search(catalogue, query).hits):
            break
    else:
        return
    yield Response("I will search for what is asked.", f"search[{query}]")
    for _ in range(hits.index(row) // browser.PAGE_SIZE):
        yield Response("Nothing on this page fits well enough.", "click[next >]")
    name = browser.name_of_result(hits.index(row)) if by_position else product.asin.lower()
    yield Response("This product fits the request.", f"click[{name}]")
    offered = [value for values in product.options.values() for value in values]
    for wanted in goal.options if offered else ():
        value = wanted[1] if isinstance(wanted, tuple) else _closest(wanted, offered)
        yield Response(f"The request asks for {value}.", f"click[{value}]")
    yield Response("Everything is chosen.", "click[buy now]")


class Checker:
    """Opens the results in order, until one has the options that the request asks for.

    Args:
        look: It gives the place that the agent's own clicks led to, and the links there.
    """

    def __init__(
        self, goal: Goal, form: str | None, look: Callable[[], tuple[browser.Place, list[str]]]
    ) -> None:
        self._query, self._look = _query(goal, form), look
        self._wanted = [
            each[1] if isinstance(each, tuple) else each.lower() for each in goal.options
        ]
        self._opened = 0

    def __call__(self, observation: str, info: Mapping[str, Any]) -> Response:
        place, links = self._look()
        if place.view == "home":
            self._opened = 0
            return Response("I will search for what is asked.", f"search[{self._query}]")
        if place.view == "item":
            self._opened = place.hits.index(place.row) % browser.PAGE_SIZE + 1
            return self._choose(place.chosen.values(), links)
        if place.view != "results" or place.page > 1:
            return Response("I will go back.", "click[< prev]")
        if left := [link for link in links if link not in browser.BUTTONS][self._opened :]:
            return Response("I will look at the next result.", f"click[{left[0]}]")
        return Response("None of these fits.", "click[back to search]")

    def _choose(self, chosen: Collection[str], links: list[str]) -> Response:
        for value in self._wanted:
            if value not in links:
                return Response(f"This one does not come in {value}.", "click[< prev]")
            if value not in chosen:
                return Response(f"The request asks for {value}.", f"click[{value}]")
        return Response("Everything is chosen.", "click[buy now]")


def _query(goal: Goal, form: str | None) -> str:
    request = goal.text.partition(", and price lower")[0]
    if form is None:
        return request.removeprefix("Find me ").translate(_NO_BRACKETS)
    options = request.partition(": ")[2] or request
    return options.join(part.replace("{task}", goal.text) for part in form.split("{options}"))


def _closest(wanted: str, offered: list[str]) -> str:
    return max(offered, key=lambda value: fuzz.ratio(value, wanted.lower()))
