"""The shop's pages as text, and where each click leads."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from agentgym_roleagent.envs.webshop.catalogue import Catalogue
from agentgym_roleagent.envs.webshop.products import Product

PAGE_SIZE = 10
HITS = 50

_HOME, _BACK, _NEXT, _BUY = "Back to Search", "< Prev", "Next >", "Buy Now"
_SUB_PAGES: tuple[Literal["description", "features", "reviews"], ...] = (
    "description",
    "features",
    "reviews",
)
BUTTONS = tuple(label.lower() for label in (_HOME, _BACK, _NEXT, _BUY, *_SUB_PAGES))


@dataclass(frozen=True, slots=True)
class Place:
    """All that a visit remembers."""

    view: Literal["home", "results", "item", "description", "features", "reviews", "bought"]
    hits: tuple[int, ...] = ()
    page: int = 1
    row: int = -1
    chosen: dict[str, str] = field(default_factory=dict)


Links: TypeAlias = dict[str, Callable[[], Place]]


def search(catalogue: Catalogue, query: str) -> Place:
    return Place("results", tuple(catalogue.index.search(query, HITS)))


def show(
    catalogue: Catalogue, place: Place, instruction: str, by_position: bool = False
) -> tuple[str, Links]:
    """A page's text, and what can be clicked on it, in lower case."""
    heading = ["Instruction:", instruction]
    if place.view == "home":
        return join(["WebShop", *heading, "Search"]), {}
    links: Links = {_HOME.lower(): lambda: Place("home")}
    if place.view == "results":
        parts = _results(catalogue, place, links, by_position)
    elif place.view == "item":
        parts = _item(catalogue.product(place.row), place, links)
    else:
        product = catalogue.product(place.row)
        links[_BACK.lower()] = lambda: replace(place, view="item")
        # WebShop's files hold no reviews.
        texts = {"description": [product.description] * bool(product.description)}
        parts = [_BACK, *{**texts, "features": product.features}.get(place.view, [])]
    return join([*heading, _HOME, *parts]), links


def name_of_result(place: int) -> str:
    return f"result {place % PAGE_SIZE + 1}"


def join(parts: Sequence[str]) -> str:
    return " [SEP] ".join(part.strip() for part in parts)


def _results(catalogue: Catalogue, place: Place, links: Links, by_position: bool) -> list[str]:
    parts = [f"Page {place.page} (Total results: {len(place.hits)})"]
    # There is always a next page, even past the last hit.
    for label, page in ((_BACK, place.page - 1), (_NEXT, place.page + 1)):
        if page:
            parts.append(label)
            links[label.lower()] = functools.partial(replace, place, page=page)
    for at, row in enumerate(place.hits[(place.page - 1) * PAGE_SIZE :][:PAGE_SIZE]):
        product = catalogue.product(row)
        name = name_of_result(at) if by_position else product.asin
        parts += filter(None, [name, product.title, _price_tag(product)])
        links[name.lower()] = functools.partial(replace, place, view="item", row=row)
    return parts


def _item(product: Product, place: Place, links: Links) -> list[str]:
    def choose(name: str, value: str) -> Place:
        return replace(place, chosen={**place.chosen, name: value})

    links[_BACK.lower()] = lambda: Place("results", place.hits, place.page)
    for view in _SUB_PAGES:
        links[view] = functools.partial(replace, place, view=view)
    links[_BUY.lower()] = lambda: replace(place, view="bought")
    buttons, parts = {*links}, [_BACK]
    for name, values in product.options.items():
        parts += [name, *values]
        # A value that two options share sets the later one.
        for value in values:
            if value and value not in buttons:
                links[value] = functools.partial(choose, name, value)
    parts += [product.title, f"Price: {_price_tag(product)}", "Rating: N.A."]
    return [*filter(None, parts), *(view.title() for view in _SUB_PAGES), _BUY]


def _price_tag(product: Product) -> str:
    return " to ".join(f"${price}" for price in product.prices)
