"""A small made-up shop, so that the env runs without WebShop's files. It is not the benchmark."""

import itertools
import random
from collections.abc import Iterator

from agentgym_roleagent.envs.webshop.products import Product, Request

VERSION = 1

_BRANDS = ("Alder", "Brisk", "Corvo", "Dunmore", "Elkin", "Farrow")
_COLOURS = ("black", "blue", "green", "red", "white", "yellow")
# Each department's types of product, their possible attributes, and their sizes.
_DEPARTMENTS = {
    "clothing": (
        ("jacket", "scarf", "shirt", "sweater"),
        ("breathable", "cotton", "lightweight", "waterproof", "woollen"),
        ("small", "medium", "large"),
    ),
    "kitchen": (
        ("bowl", "kettle", "mug", "pan"),
        ("ceramic", "enamelled", "handmade", "insulated", "stackable"),
        ("compact", "family"),
    ),
    "electronics": (
        ("charger", "headset", "keyboard", "speaker"),
        ("foldable", "portable", "rechargeable", "rugged", "wireless"),
        (),
    ),
    "furniture": (
        ("bench", "desk", "shelf", "stool"),
        ("adjustable", "bamboo", "oak", "padded", "vintage"),
        ("narrow", "wide"),
    ),
}


def products() -> Iterator[Product]:
    """Products of one type differ in their two attributes, so a request has one best answer."""
    rng, numbers = random.Random(0), itertools.count(1)
    for department, (types, attributes, sizes) in _DEPARTMENTS.items():
        for kind in types:
            pairs = rng.sample(list(itertools.combinations(attributes, 2)), len(_BRANDS))
            for brand, (first, second) in zip(_BRANDS, pairs, strict=True):
                options = {"color": sorted(rng.sample(_COLOURS, 3))}
                yield Product(
                    asin=f"GEN{next(numbers):07}",
                    title=f"{brand} {first} {kind}".title(),
                    description=f"A {first} and {second} {kind}, made by {brand}.",
                    features=[first.capitalize(), second.capitalize()],
                    prices=[rng.randrange(5, 90) + 0.5],
                    options=options | ({"size": [*sizes]} if sizes else {}),
                    category=department,
                    query=kind,
                    category_path=f"{department} \u203a {kind}",
                    attributes=[first, second],
                    synthetic=[Request(f"Find me {first}, {second} {kind}", [first, second], [])],
                    human=[],
                )
