"""Two shoppers: one knows which product a goal was written for, and one has to look."""

from collections.abc import Callable, Iterator

from rapidfuzz import fuzz

from agentgym_roleagent.envs.webshop import browser
from agentgym_roleagent.envs.webshop.catalogue import Catalogue
from agentgym_roleagent.envs.webshop.goals import Goal
from agentgym_roleagent.types import Response

_NO_BRACKETS = str.maketrans("[]\n", "   ")


def plan(
    catalogue: Catalogue, goal: Goal, form: str | None, link_to: Callable[[int], str]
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
    yield Response("This product fits the request.", f"click[{link_to(row)}]")
    offered = [value for values in product.options.values() for value in values]
    for wanted in goal.options if offered else ():
        value = wanted[1] if isinstance(wanted, tuple) else _closest(wanted, offered)
        yield Response(f"The request asks for {value}.", f"click[{value}]")
    yield Response("Everything is chosen.", "click[buy now]")


def checking(goal: Goal, form: str | None, links: Callable[[], list[str]]) -> Iterator[Response]:
    """It uses only the request's words, and the `links` of the page that it is on."""
    yield Response("I will search for what is asked.", f"search[{_query(goal, form)}]")
    wanted = [each[1] if isinstance(each, tuple) else each.lower() for each in goal.options]
    for result in [each for each in links() if each not in browser.BUTTONS]:
        yield Response("I will look at the next result.", f"click[{result}]")
        for value in wanted:
            if value not in links():
                yield Response(f"This one does not come in {value}.", "click[< prev]")
                break
            yield Response(f"The request asks for {value}.", f"click[{value}]")
        else:
            yield Response("Everything is chosen.", "click[buy now]")


def _query(goal: Goal, form: str | None) -> str:
    request = goal.text.partition(", and price lower")[0]
    if form is None:
        return request.removeprefix("Find me ").translate(_NO_BRACKETS)
    options = request.partition(": ")[2] or request
    return options.join(part.replace("{task}", goal.text) for part in form.split("{options}"))


def _closest(wanted: str, offered: list[str]) -> str:
    return max(offered, key=lambda value: fuzz.ratio(value, wanted.lower()))
