"""Goals, made on demand from their products: the full shop has millions."""

import functools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from agentgym_roleagent._support import check_choice, derive_seed
from agentgym_roleagent.envs.webshop.catalogue import Catalogue
from agentgym_roleagent.envs.webshop.products import Product
from agentgym_roleagent.types import Task

_LIMITS = [10.0 * step for step in range(1, 100)]
_NO_LIMIT = 1_000_000.0
_TEST_GOALS, _VALID_GOALS = 500, 1000
# Which of every five products. WebShop's catalogues are already shuffled.
_BY_PRODUCT = {
    "products/train": (1, 2, 3, 4),
    "products/test": (0,),
    "products/rest": (2, 3, 4),
    "products/tuning": (1,),
}


@dataclass(frozen=True, slots=True)
class Goal:
    product: Product
    text: str
    attributes: Sequence[str]
    options: Sequence[str | tuple[str, str]]
    """Values in a human goal, and names with values in a synthetic one."""
    price_limit: float


class Goals(Sequence[Task]):
    """One split of one goal set."""

    def __init__(self, catalogue: Catalogue, goal_set: str, split: str, price_seed: int) -> None:
        self._catalogue, self._goal_set, self._price_seed = catalogue, goal_set, price_seed
        self._starts = catalogue.goal_starts[goal_set]
        total = int(self._starts[-1])
        test = min(_TEST_GOALS, total // 5)
        valid = test + (min(_VALID_GOALS, total // 10) if goal_set == "human" else 0)
        spans = {"train": range(valid, total), "test": range(test), "all": range(total)}
        if goal_set == "human":
            spans["valid"] = range(test, valid)
        check_choice(f"With {goal_set} goals, split", split, [*spans, *_BY_PRODUCT])
        self._split, self._order = split, catalogue.goal_order[goal_set]
        if split in _BY_PRODUCT:
            self._order = _by_product(catalogue, goal_set, split)
        self._span = spans.get(split, range(len(self._order)))
        self._key = (catalogue.folder, goal_set, split, price_seed)

    @property
    def tasks(self) -> Sequence[Task]:
        return self

    def __len__(self) -> int:
        return len(self._span)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self[each] for each in range(len(self))[index])
        number = self._span[index]
        if self._split != "all":
            number = int(self._order[number])
        row = int(self._starts.searchsorted(number, side="right")) - 1
        return self._task(row, number - int(self._starts[row]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Goals) and (self._key == other._key or [*self] == [*other])

    def find(self, task_id: str) -> Task | None:
        found = self._locate(task_id)
        task = self._task(*found) if found else None
        return task if task and task.id == task_id else None

    def goal(self, task: Task) -> Goal:
        found = self._locate(task.id)
        assert found
        return self._goal(*found)

    def price(self, product: Product) -> float:
        """A product whose page shows a range costs one amount within it."""
        rng = random.Random(derive_seed(self._price_seed, product.asin))
        return rng.uniform(product.prices[0], product.prices[-1])

    def _task(self, row: int, variant: int) -> Task:
        """The id is a number, since the product's own id would give the answer away."""
        goal = self._goal(row, variant)
        task_id = f"{self._catalogue.name}/{self._goal_set}/{int(self._starts[row]) + variant}"
        return Task(task_id, goal.text, goal.product.category or "product")

    def _locate(self, task_id: str) -> tuple[int, int] | None:
        digits = task_id.rpartition("/")[2]
        if not (digits.isdecimal() and len(digits) < 19 and int(digits) < self._starts[-1]):
            return None
        number = int(digits)
        row = int(self._starts.searchsorted(number, side="right")) - 1
        if self._split in _BY_PRODUCT:
            is_listed = _is_in(self._split, row)
        else:
            is_listed = int(self._catalogue.goal_places[self._goal_set][number]) in self._span
        return (row, number - int(self._starts[row])) if is_listed else None

    def _goal(self, row: int, variant: int) -> Goal:
        product = self._catalogue.product(row)
        options: list[str | tuple[str, str]]
        if self._goal_set == "human":
            request = product.human[variant]
            text, options = request.text.strip("."), [*request.options]
            limit = self._price_limit(product, variant)
        else:
            [request], chosen = product.synthetic, _combination(product, variant)
            wanted = ", and ".join(f"{name}: {value}" for name, value in chosen)
            text, options = request.text + (f" with {wanted}" if wanted else ""), [*chosen]
            limit = self._price_limit(product, 0)
        if limit != _NO_LIMIT:
            text += f", and price lower than {limit:.2f} dollars"
        return Goal(product, text, request.attributes, options, limit)

    def _price_limit(self, product: Product, draw: int) -> float:
        """The higher of two of the next four round amounts."""
        price = self.price(product)
        above = [limit for limit in _LIMITS if limit > price][:4]
        rng = random.Random(derive_seed(self._price_seed, product.asin, draw))
        return max(rng.sample(above, 2)) if len(above) > 1 else _NO_LIMIT


def _is_in(split: str, rows: Any) -> Any:
    return np.isin(rows % 5, _BY_PRODUCT[split])


@functools.lru_cache(maxsize=4)
def _by_product(catalogue: Catalogue, goal_set: str, split: str) -> Any:
    """The numbers of the split's goals, in WebShop's shuffle."""
    order = catalogue.goal_order[goal_set]
    return order[_is_in(split, catalogue.goal_starts[goal_set].searchsorted(order, "right") - 1)]


def _combination(product: Product, number: int) -> list[tuple[str, str]]:
    """One value of each option, the last name changing fastest."""
    chosen = []
    for name in sorted(product.options, reverse=True):
        number, place = divmod(number, len(product.options[name]))
        chosen.append((name, product.options[name][place]))
    return chosen[::-1]
