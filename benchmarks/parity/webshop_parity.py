"""Compare the WebShop env with episodes and rewards recorded from WebShop itself.

python -m benchmarks.parity.webshop_parity TEST_DATA
"""

import collections
import itertools
import json
import re
import sys
from pathlib import Path

from agentgym_roleagent.envs.webshop import browser, nouns, reward
from agentgym_roleagent.envs.webshop.catalogue import Catalogue, read_catalogue
from agentgym_roleagent.envs.webshop.goals import Goal

_RESULTS = re.compile(r"'Page (\d+) \(Total results: (\d+)\)'")
_ACTION = re.compile(r"<action>\s*(search|click)\[([^\[\n]+?)\]\s*</action>")


def recorded_episodes(data: Path) -> list[list[tuple[str, str, str]]]:
    """Each step is a page, and the verb and argument of the reply to it."""
    episodes = []
    for path in sorted(data.glob("transcripts/webshop/*.json")):
        for episode in json.loads(path.read_text())["trajectories"]:
            found = [
                (s["observation"], _ACTION.search(s["action"].lower())) for s in episode["steps"]
            ]
            episodes.append([(page, *(act.groups() if act else ("", ""))) for page, act in found])
    return episodes


def as_recorded(shop: Catalogue, place: browser.Place) -> str:
    """The recordings quote each part, and leave out the instruction."""
    parts = browser.show(shop, place, "TASK")[0].partition("TASK [SEP] ")[2].split(" [SEP] ")
    return " [SEP] ".join(f"'{part}'" for part in parts)


def results_place(shop: Catalogue, page: str) -> browser.Place | None:
    """The place that a recorded page of results shows, with the hits that it lists."""
    if not (found := _RESULTS.search(page)):
        return None
    number, total = map(int, found.groups())
    rows = [shop.row_of(asin) for asin in re.findall(r"'(\w{10})'", page)]
    hits = [0] * (10 * (number - 1)) + [row for row in rows if row is not None]
    return browser.Place("results", tuple((hits + [0] * total)[:total]), number)


def compare_pages(shop: Catalogue, data: Path) -> dict:
    """Results are drawn from their recorded hits. Any other page must be one of some product's."""
    ours = {
        as_recorded(shop, browser.Place(view, row=row)): view
        for view in ("home", "item", "description", "features", "reviews")
        for row in range(len(shop))
    }
    same, differing = collections.Counter(), []
    for page in (step[0] for steps in recorded_episodes(data) for step in steps):
        place = results_place(shop, page)
        if page in ours or (place and as_recorded(shop, place) == page):
            same[ours.get(page, "results")] += 1
        else:
            differing.append(page)
    return {"same": dict(same), "differing": differing}


def compare_searches(shop: Catalogue, data: Path) -> dict:
    """Some recordings have their steps shuffled, so a few queries meet another query's page."""
    recorded = {
        query: place.hits
        for steps in recorded_episodes(data)
        for (page, verb, query), (following, _, _) in itertools.pairwise(steps)
        if verb == "search" and page != following
        if (place := results_place(shop, following)) and place.page == 1
    }
    pairs = [(browser.search(shop, query).hits[:10], hits[:10]) for query, hits in recorded.items()]
    return {
        "searches": len(pairs),
        "top_ten": sum(len({*ours} & {*theirs}) for ours, theirs in pairs)
        / sum(len(theirs) for _, theirs in pairs),
        "first_hits": sum(ours[:1] == theirs[:1] for ours, theirs in pairs) / len(pairs),
        "same_order": sum(ours == theirs for ours, theirs in pairs) / len(pairs),
    }


def compare_rewards(shop: Catalogue, data: Path, scorer: str) -> dict:
    nouns_of, pairs = nouns.load_nouns(nouns.choose_scorer(scorer), shop), []
    for line in (data / "webshop-rewards.jsonl").read_text().splitlines():
        row = json.loads(line)
        wanted, bought = (shop.product(shop.row_of(row[f"{k}_asin"])) for k in ("goal", "bought"))
        options = row["goal_options"]
        options = [*options.items()] if isinstance(options, dict) else options
        goal = Goal(wanted, "", row["goal_attributes"], options, row["price_upper"])
        ours = reward.score(bought, row["bought_options"].values(), row["price"], goal, nouns_of)
        pairs.append((ours, row["reward"]))
    return {
        "purchases": len(pairs),
        "equal": sum(abs(ours - theirs) < 1e-6 for ours, theirs in pairs),
        "same_success": sum((ours == 1) == (theirs == 1) for ours, theirs in pairs),
        "mean_error": sum(abs(ours - theirs) for ours, theirs in pairs) / len(pairs),
    }


if __name__ == "__main__":
    data = Path(sys.argv[1])
    shop = read_catalogue(data / "webshop", None, "synthetic")
    rewards = {scorer: compare_rewards(shop, data, scorer) for scorer in ("spacy", "approximate")}
    print(
        json.dumps({"pages": compare_pages(shop, data), **compare_searches(shop, data), **rewards})
    )
