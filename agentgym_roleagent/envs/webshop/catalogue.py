"""A shop's products and search index: built once on disk, and shared by every env."""

import array
import functools
import math
import random
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from agentgym_roleagent._support import digest
from agentgym_roleagent.envs.bm25 import BM25, write_bm25
from agentgym_roleagent.envs.files.opening import as_path
from agentgym_roleagent.envs.files.store import (
    Records,
    cached_folder,
    load_array,
    stamp,
    writing_records,
)
from agentgym_roleagent.envs.webshop import generator
from agentgym_roleagent.envs.webshop.products import ASIN_LENGTH, Product, read_products

GOAL_SETS = ("synthetic", "human")

_INDEX_VERSION = 1
_ITEMS, _ATTRIBUTES, _HUMAN = "items_shuffle", "items_ins_v2", "items_human_ins.json"
_SHUFFLE_SEED = 233
_MOST_GOALS_OF_A_PRODUCT = 10_000_000


class Catalogue:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.index = BM25(folder)
        self.goal_starts, self.goal_places, self.goal_order = (
            {goals: load_array(folder / f"{goals}-{part}.npy") for goals in GOAL_SETS}
            for part in ("starts", "places", "order")
        )
        self._records = Records(folder / "products")
        self._asins, self._rows = (load_array(folder / f"{each}.npy") for each in ("asins", "rows"))
        self.product = functools.lru_cache(maxsize=4096)(self._product)

    def __len__(self) -> int:
        return len(self._records)

    def row_of(self, asin: str) -> int | None:
        place = self._asins.searchsorted(asin[:ASIN_LENGTH])
        found = place < len(self._asins) and self._asins[place] == asin
        return int(self._rows[place]) if found else None

    def _product(self, row: int) -> Product:
        return Product.of(self._records[row])


def generated_catalogue() -> Catalogue:
    edition = digest(_INDEX_VERSION, generator.VERSION)
    return _open("generated", "webshop-generated", edition, generator.products)


def read_catalogue(data_dir: object, file_name: str | None, goals: str) -> Catalogue:
    folder = as_path(data_dir, "data_dir").resolve()
    if file_name is not None and not str(file_name).startswith(_ITEMS):
        raise ValueError(f"catalogue must name a file such as {_ITEMS}.json; got {file_name!r}.")
    names = [file_name] if file_name else [f"{_ITEMS}_1000.json", f"{_ITEMS}.json"]
    items = _find(folder, names)
    name = items.name.removesuffix(".gz")
    attributes = _find(folder, [name.replace(_ITEMS, _ATTRIBUTES), f"{_ATTRIBUTES}.json"])
    try:
        human = _find(folder, [_HUMAN])
    except FileNotFoundError:
        if goals == "human":
            raise
        human = None
    edition = digest(_INDEX_VERSION, stamp(*filter(None, (items, attributes, human))))
    products = functools.partial(_some, read_products(items, attributes, human), items)
    return _open(Path(name).stem, f"webshop-{digest(items)}", edition, products)


def _some(products: Iterator[Product], source: Path) -> Iterator[Product]:
    if (first := next(products, None)) is None:
        raise ValueError(f"{source} holds no product with an id of up to {ASIN_LENGTH} characters.")
    yield first
    yield from products


def _find(folder: Path, names: list[str]) -> Path:
    for name in names:
        for path in (folder / name, folder / f"{name}.gz"):
            if path.exists() or path.is_symlink():
                return as_path(path, "in data_dir")
    raise FileNotFoundError(
        f"{folder} has no {' or '.join(dict.fromkeys(names))}. data_dir is the folder with "
        "WebShop's items_*.json files."
    )


def _open(
    name: str, key: str, edition: str, products: Callable[[], Iterable[Product]]
) -> Catalogue:
    return _loaded(name, cached_folder(key, edition, lambda folder: _write(folder, products())))


_loaded = functools.lru_cache(maxsize=8)(Catalogue)


def _write(folder: Path, products: Iterable[Product]) -> None:
    asins = []
    starts = {goals: array.array("q", [0]) for goals in GOAL_SETS}
    with writing_records(folder / "products") as add:

        def text_after_storing(product: Product) -> str:
            add(product)
            asins.append(product.asin)
            for goals, listed in starts.items():
                listed.append(listed[-1] + _goal_count(product, goals))
            return product.searchable_text

        write_bm25(folder, map(text_after_storing, products))
    ids = np.array(asins, f"U{ASIN_LENGTH}")
    np.save(folder / "rows.npy", rows := np.argsort(ids))
    np.save(folder / "asins.npy", ids[rows])
    for goals, listed in starts.items():
        # WebShop's own shuffle, whose first goals are its test set.
        order = array.array("q", range(listed[-1]))
        random.Random(_SHUFFLE_SEED).shuffle(order)
        np.save(folder / f"{goals}-starts.npy", np.asarray(listed))
        np.save(folder / f"{goals}-order.npy", np.asarray(order))
        np.save(folder / f"{goals}-places.npy", np.argsort(order))


def _goal_count(product: Product, goals: str) -> int:
    if goals == "human":
        return len(product.human)
    count = len(product.synthetic) * math.prod(map(len, product.options.values()))
    if count > _MOST_GOALS_OF_A_PRODUCT:
        raise ValueError(
            f"The options of product {product.asin} make {count:,} goals, and the limit is "
            f"{_MOST_GOALS_OF_A_PRODUCT:,}."
        )
    return count
