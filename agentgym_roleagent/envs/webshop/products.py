"""A product, and how it is read from WebShop's `items_*.json` files."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from agentgym_roleagent.envs.files.json_stream import json_members
from agentgym_roleagent.envs.files.rows import Row, read_rows

ASIN_LENGTH = 10

_DEFAULT_PRICE = 100.0
_AMOUNT = r"(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+"
_PRICE = re.compile(rf"\s*({_AMOUNT})\D*")


class Request(NamedTuple):
    text: str
    attributes: list[str]
    options: list[str]


class Product(NamedTuple):
    asin: str
    title: str
    description: str
    features: list[str]
    prices: list[float]
    """One price, or the two ends of a range."""
    options: dict[str, list[str]]
    category: str
    query: str
    category_path: str
    attributes: list[str]
    synthetic: list[Request]
    human: list[Request]

    @classmethod
    def of(cls, stored: list[Any]) -> "Product":
        *fields, synthetic, human = stored
        requests = ([Request(*each) for each in listed] for listed in (synthetic, human))
        return cls._make([*fields, *requests])

    @property
    def searchable_text(self) -> str:
        options = (f"{name}: {', '.join(values)}" for name, values in self.options.items())
        return " ".join([self.title, self.description, *self.features[:1], *options])


def read_products(items: Path, attributes: Path, human: Path | None) -> Iterator[Product]:
    """As WebShop does, this leaves out a product whose id is a repeat, "nan" or too long."""
    # As text, a million products' attributes take a fraction of the memory.
    labels = {
        asin.upper(): json.dumps(_labels(Row(attributes, line, entry)))
        for line, asin, entry in json_members(attributes)
    }
    asked: dict[str, list[Request]] = {}
    if human is not None:
        for line, asin, entries in json_members(human):
            rows = (Row(human, line, each) for each in _listed(entries))
            asked[asin.upper()] = [request for row in rows for request in _human_request(row)]
    seen = set()
    for row in read_rows(items):
        asin = row.text("asin").strip().upper()
        if not asin:
            raise row.missing("product id", "asin")
        if asin == "NAN" or len(asin) > ASIN_LENGTH or asin in seen:
            continue
        seen.add(asin)
        own, synthetic = json.loads(labels.pop(asin, "[[], []]"))
        yield Product(
            asin,
            _title(row),
            row.text("full_description"),
            _texts(row, "small_description") or [""],
            _prices(row),
            _options(row),
            row.text("category"),
            row.text("query").lower().strip(),
            row.text("product_category"),
            own,
            [Request(*each) for each in synthetic],
            asked.get(asin, []),
        )


def _title(row: Row) -> str:
    if not row.has("name"):
        raise row.missing("title", "name")
    return row.text("name")


def _labels(row: Row) -> tuple[list[str], list[Request]]:
    return _texts(row, "attributes"), _request(row)


def _human_request(row: Row) -> list[Request]:
    """To leave a goal out unnoticed would change which goals are the test set."""
    if not row.has("instruction_attributes"):
        raise row.missing("attributes", "instruction_attributes")
    if row.get("instruction_attributes") and not row.text("instruction"):
        raise row.missing("request", "instruction")
    return _request(row)


def _request(row: Row) -> list[Request]:
    """With no attributes there is nothing to score, so WebShop makes no goal."""
    text, attributes = row.text("instruction"), _texts(row, "instruction_attributes")
    options = _texts(row, "instruction_options")
    return [Request(text, attributes, options)] if text and attributes else []


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _texts(row: Row, name: str) -> list[str]:
    return [row.as_text(each, name) for each in _listed(row.get(name)) if each is not None]


def _prices(row: Row) -> list[float]:
    text = row.text("pricing")
    if not text:
        return [_DEFAULT_PRICE]
    parts = text.split("$")[1:3] if "$" in text else [text]
    amounts = [found[1] for part in parts if (found := _PRICE.fullmatch(part))]
    if len(amounts) < len(parts):
        # WebShop's own reading, for scraped text such as "$9.99 (2 Count)".
        amounts = [re.sub(r"[^\d.]", "", part) for part in parts]
        if "$" not in text or re.search(r"\d,\d\d?(?!\d)", text):
            amounts = [""]
    try:
        return [float(amount.replace(",", "")) for amount in amounts]
    except ValueError:
        raise row.error(f"its pricing must be like $9.99 or $5 - $8; got {text!r:.60}") from None


def _options(row: Row) -> dict[str, list[str]]:
    groups = row.get("customization_options") or {}
    if not isinstance(groups, Mapping):
        raise row.error(f"its customization_options must map names to lists; got {groups!r:.60}")

    def value(choice: Any) -> str:
        named = Row(row.path, row.place, choice) if isinstance(choice, Mapping) else None
        if named is not None and not named.has("value"):
            raise named.missing("value for an option", "value")
        text = named.text("value") if named else row.as_text(choice, "option")
        return text.strip().replace("/", " | ").lower()

    return {
        name.lower(): [value(choice) for choice in _listed(choices)]
        for name, choices in groups.items()
        if choices is not None
    }
