"""`RoleAgent-WebShop-v0`."""

import dataclasses
import json
import random
import re
from collections.abc import Iterator

from agentgym_roleagent._support import check_choice, reaches
from agentgym_roleagent.envs.base import Expert, Following, Outcome, TaskEnv
from agentgym_roleagent.envs.files.opening import PathLike
from agentgym_roleagent.envs.webshop import browser, expert, nouns
from agentgym_roleagent.envs.webshop.catalogue import GOAL_SETS, generated_catalogue, read_catalogue
from agentgym_roleagent.envs.webshop.goals import Goals
from agentgym_roleagent.envs.webshop.reward import score
from agentgym_roleagent.types import Task

_SEARCH = re.compile(r"search\[([^\[\n]+)\]")
_CLICK = re.compile(r"click\[(.+)\]")


class WebShopEnv(TaskEnv):
    """Find and buy a product by `search[words]` and `click[button]`. Buying ends the episode.

    Args:
        split: `train`, `test` or `all`; with human goals, also `valid`. Unlike those,
            `products/train` and `products/test` share no product. The first is `products/rest` and
            `products/tuning` together.
        data_dir: The folder with WebShop's `items_*.json`. Without it, a small generated shop.
        goals: `synthetic` or `human`.
        catalogue: The products' file in `data_dir`. The default is `items_shuffle_1000.json`, or
            else `items_shuffle.json`.
        scorer: `spacy` is WebShop's own and `approximate` needs no model. `auto` takes the first
            if it is installed, except in the generated shop.
        reward: `score` pays the purchase's score, and `success` pays 1 only for a score of 1.
        price_seed: With the task, this fixes prices and price limits.
        short: A page says only what kind it is, for an agent that picks among admissible actions.
        results: A result is opened by its product's id under `ids`, or under `positions` as
            `click[result 1]`.
        shuffle: The chance that a search's first page is in random order. In training, it shows an
            agent what to do when the product that it wants is far down.
        render_mode: `ansi` makes `render()` return the latest observation.

    >>> import gymnasium
    >>> env = gymnasium.make("RoleAgent-WebShop-v0")
    >>> _ = env.reset(seed=0)
    >>> env.step("search[ceramic mug]")[4]["admissible_actions"][:2]
    ('click[back to search]', 'click[next >]')
    """

    domain = "shopping"
    failure_taxonomy = "webshop"
    may_block = False
    task_sets = ("webshop/", "generated/shop/")
    action_guide = (
        "You are in a web shop, whose pages separate their parts with [SEP]. search[words] looks "
        "for products. click[text] presses a button, opens a product by its id, or chooses an "
        "option. Choose every option that the task names before click[buy now], which is final."
    )

    def __init__(
        self,
        split: str = "train",
        data_dir: PathLike | None = None,
        goals: str = "synthetic",
        *,
        catalogue: str | None = None,
        scorer: str = "auto",
        reward: str = "score",
        price_seed: int = 0,
        short: bool = False,
        results: str = "ids",
        shuffle: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        check_choice("goals", goals, GOAL_SETS)
        check_choice("reward", reward, ("score", "success"))
        check_choice("results", results, ("ids", "positions"))
        if not (isinstance(shuffle, int | float) and 0 <= shuffle <= 1):
            raise ValueError(f"shuffle must be a chance, from 0 to 1; got {shuffle!r}.")
        self._short, self._by_position, self._shuffle = short, results == "positions", shuffle
        if type(price_seed) is not int:
            raise ValueError(f"price_seed must be a whole number; got {price_seed!r}.")
        generated = data_dir is None
        if generated and (catalogue is not None or goals == "human"):
            raise ValueError("A catalogue and human goals need data_dir, with WebShop's files.")
        self.scorer = nouns.choose_scorer(
            "approximate" if generated and scorer == "auto" else scorer
        )
        shop = generated_catalogue() if generated else read_catalogue(data_dir, catalogue, goals)
        self._catalogue, self._graded = shop, reward == "score"
        self._goals = Goals(shop, goals, split, price_seed)
        name = "generated/shop" if generated else f"webshop/{shop.name}"
        prices = f",price_seed={price_seed}" if price_seed else ""
        task_set = f"{name}/{goals}/{split}[scorer={self.scorer}{prices}]"
        if not self._goals:
            raise ValueError(f"The task set {task_set} holds no goal. Try split='all'.")
        self._nouns = nouns.load_nouns(self.scorer, shop)
        super().__init__(task_set, self._goals, render_mode)

    def state_key(self) -> str:
        """Unlike a page's text, this tells which options are chosen."""
        self._running()
        place = self._place
        chosen = sorted(place.chosen.items())
        return f"{self._task.id} {place.view} {place.hits} {place.page} {place.row} {chosen}"

    def expert(self, *, seed: int = 0, omniscient: bool = True, query: str | None = None) -> Expert:
        """A player for the episode just begun.

        Args:
            seed: It has no effect, since nothing is left to chance.
            omniscient: It knows which product the goal was made from. If not, it opens the results
                in order until one has the options that are asked for.
            query: What it searches with, where `{task}` is the request and `{options}` the part
                that lists options. The default is the request without its price.
        """
        self._check_just_reset()
        if omniscient:
            return Following(expert.plan(self._catalogue, self._goal, query, self._link_to))
        return Following(expert.checking(self._goal, query, lambda: [*self._links]))

    def vocabulary(self) -> Iterator[str]:
        """Every click that the shop offers, for a new model's tokenizer."""
        results = map(browser.name_of_result, range(browser.PAGE_SIZE))
        yield from (f"click[{each}]" for each in (*browser.BUTTONS, *results))
        for product in map(self._catalogue.product, range(len(self._catalogue))):
            if not self._by_position:
                yield f"click[{product.asin.lower()}]"
            yield from (f"click[{each}]" for values in product.options.values() for each in values)

    def random_action(self, rng: random.Random) -> str:
        words = re.findall(r"\w+", self._description) or ["product"]
        return super().random_action(rng) or f"search[{' '.join(rng.choices(words, k=3))}]"

    def _begin(self, task: Task) -> Outcome:
        self._goal = self._goals.goal(task)
        return self._visit(browser.Place("home"))

    def _act(self, action: str) -> Outcome:
        command = action.strip().lower()
        if (query := _SEARCH.fullmatch(command)) and query[1].strip():
            return self._visit(self._search(query[1]))
        if (click := _CLICK.fullmatch(command)) and (link := self._links.get(click[1].strip())):
            return self._visit(link())
        return self._refusal(self._page)

    def _link_to(self, row: int) -> str:
        if self._by_position:
            return browser.name_of_result(self._place.hits.index(row))
        return self._catalogue.product(row).asin.lower()

    def _search(self, query: str) -> browser.Place:
        place = browser.search(self._catalogue, query)
        if not self._shuffle or self.np_random.random() >= self._shuffle:
            return place
        first = self.np_random.permutation(place.hits[: browser.PAGE_SIZE]).tolist()
        return dataclasses.replace(place, hits=(*first, *place.hits[browser.PAGE_SIZE :]))

    def _visit(self, place: browser.Place) -> Outcome:
        self._place = place
        if place.view == "bought":
            return self._checkout(place)
        self._page, self._links = browser.show(
            self._catalogue, place, self._goal.text, self._by_position
        )
        if self._short:
            self._page = place.view
        return Outcome(self._page, tuple(f"click[{text}]" for text in self._links))

    def _checkout(self, place: browser.Place) -> Outcome:
        product = self._catalogue.product(place.row)
        price = self._goals.price(product)
        earned = score(product, place.chosen.values(), price, self._goal, self._nouns)
        options = json.dumps(place.chosen, ensure_ascii=False, sort_keys=True)
        parts = ["Thank you for shopping with us!", "Purchased", product.asin, options]
        return Outcome(
            place.view
            if self._short
            else browser.join([*parts, "Your score (min 0.0, max 1.0)", str(earned)]),
            reward=earned if self._graded else float(earned == 1),
            score=earned,
            success=reaches(earned, 1),
            terminated=True,
        )
