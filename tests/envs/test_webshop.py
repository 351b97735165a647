import gzip
import json
import random

import gymnasium
import pytest
from helpers import make, play_expert

from agentgym_roleagent import wrappers
from agentgym_roleagent.envs.webshop.catalogue import read_catalogue
from agentgym_roleagent.types import Response
from benchmarks.parity import webshop_parity

MUG = {
    "asin": "B000000001",
    "name": "Blue Mug",
    "full_description": "A sturdy mug.",
    "small_description": ["Dishwasher safe", "Holds 12 oz"],
    "pricing": "$1,005.50",
    "customization_options": {"Color": [{"value": "Blue/White"}, {"value": "Red"}], "Size": None},
    "category": "kitchen",
    "query": "Mugs",
    "product_category": "Home \u203a Mugs",
}
LABELS = {
    "attributes": ["sturdy"],
    "instruction": "Find me mugs",
    "instruction_attributes": "sturdy",
}


def write_shop(folder, products=(MUG,), dump=json.dumps):
    folder.mkdir(exist_ok=True)
    (folder / "items_shuffle.json").write_text(dump(list(products)), newline="")
    (folder / "items_ins_v2.json").write_text(dump({MUG["asin"]: LABELS}), newline="")
    return folder


def pages(env, *commands):
    first = env.reset(options={"task_id": env.unwrapped.tasks[0].id})[0]
    return [first, *(env.step(command)[0].partition("Search [SEP] ")[2] for command in commands)]


def test_every_page_of_a_small_shop(tmp_path):
    env = make("WebShop", data_dir=write_shop(tmp_path), split="all", scorer="approximate")
    results = "Page 1 (Total results: 1) [SEP] Next > [SEP] B000000001 [SEP] Blue Mug [SEP] $1005.5"
    item = (
        "< Prev [SEP] color [SEP] blue | white [SEP] red [SEP] Blue Mug [SEP] Price: $1005.5 [SEP] "
        "Rating: N.A. [SEP] Description [SEP] Features [SEP] Reviews [SEP] Buy Now"
    )
    visit = {
        "search[MUGS]": results,
        "click[next >]": "Page 2 (Total results: 1) [SEP] < Prev [SEP] Next >",
        "click[< Prev]": results,
        "click[B000000001]": item,
        "click[description]": "< Prev [SEP] A sturdy mug.",
        "click[< prev]": item,
        "click[features]": "< Prev [SEP] Dishwasher safe [SEP] Holds 12 oz",
        "click[buy now]": "< Prev [SEP] Dishwasher safe [SEP] Holds 12 oz",
        "search[teapot]": "Page 1 (Total results: 0) [SEP] Next >",
    }
    home = "WebShop [SEP] Instruction: [SEP] Find me mugs with color: blue | white [SEP] Search"
    assert pages(env, *visit) == [home, *visit.values()]


@pytest.mark.parametrize(
    ("clicks", "score"),
    [
        (["blue | white"], 2 / 3),
        (["red"], 1.0),
        (["red", "reviews", "< prev"], 1.0),
        (["red", "< prev", "b000000001"], 2 / 3),
        (["red", "blue | white"], 2 / 3),
    ],
)
@pytest.mark.parametrize("reward", ["score", "success"])
def test_options_last_until_the_product_is_left(tmp_path, clicks, score, reward):
    env = make("WebShop", data_dir=write_shop(tmp_path), split="all", reward=reward)
    env.reset(options={"task_id": env.unwrapped.tasks[1].id})
    env.step("search[mug]")
    for click in ["b000000001", *clicks, "buy now"]:
        _, paid, terminated, _, info = env.step(f"click[{click}]")
    assert terminated and (info["score"], info["success"]) == (pytest.approx(score), score == 1)
    assert paid == (info["score"] if reward == "score" else info["success"])
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step("click[buy now]")


def test_a_shop_saved_another_way_is_the_same_shop(tmp_path):
    shouting = {key.upper(): value for key, value in MUG.items()} | {"PRICING": 1005.5}
    other = write_shop(
        tmp_path / "other",
        [shouting, MUG, {**MUG, "asin": "nan"}],
        lambda value: "\ufeff" + json.dumps(value, indent=1).replace("\n", "\r\n\r\n"),
    )
    items = other / "items_shuffle.json"
    items.with_suffix(".json.gz").write_bytes(gzip.compress(items.read_bytes()))
    items.unlink()
    clean, saved = (make("WebShop", data_dir=d, split="all") for d in (write_shop(tmp_path), other))
    assert clean.unwrapped.tasks == saved.unwrapped.tasks
    commands = ["search[mug]", "click[b000000001]", "click[features]"]
    assert pages(clean, *commands) == pages(saved, *commands)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"pricing": "$12,50"}, "its pricing must be"),
        ({"asin": ""}, "its asin is empty"),
        ({"customization_options": ["red"]}, "its customization_options must map"),
        ({"name": {"en": "Mug"}}, "its name must be text"),
    ],
)
def test_a_broken_product_is_placed(tmp_path, change, cause):
    products = [MUG, {**MUG, "asin": "B2", **change}]
    write_shop(
        tmp_path, products, lambda value: json.dumps(value).replace('}, {"asin', '},\n{"asin')
    )
    with pytest.raises(ValueError, match=rf"items_shuffle\.json, line 2: {cause}"):
        make("WebShop", data_dir=tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("items_ins_v2.json", "<html><title>Virus scan warning", " is a web page"),
        ("items_ins_v2.json", "// mugs\n{}", ", line 1: expected '{', and found '// mugs'"),
        ("items_human_ins.json", '{"B1": [{"text": "A mug"}]}', ", line 1: it has no attributes"),
        ("items_human_ins.json", '{"B1": {"instruction_attributes": "red"}}', ".* has no request"),
    ],
)
def test_a_broken_file_beside_the_products_is_named(tmp_path, name, text, cause):
    (write_shop(tmp_path) / name).write_text(text)
    with pytest.raises(ValueError, match=name + cause):
        make("WebShop", data_dir=tmp_path)


def test_the_index_is_shared_and_follows_its_files(tmp_path):
    first, second = (make("WebShop", data_dir=write_shop(tmp_path), split="all") for _ in range(2))
    third = make("WebShop", data_dir=tmp_path, split="all")
    assert second.unwrapped._catalogue is third.unwrapped._catalogue
    write_shop(tmp_path, [{**MUG, "name": "Pink Mug"}])
    assert "Pink" in pages(make("WebShop", data_dir=tmp_path, split="all"), "search[mug]")[1]
    assert "Blue" in pages(first, "search[mug]")[1]


def test_prices_go_by_task_and_price_seed_alone():
    env, other = make("WebShop"), make("WebShop", price_seed=1)
    task = {"task_id": env.unwrapped.tasks[0].id}
    assert env.reset(seed=0, options=task) == env.reset(seed=1, options=task)
    assert [*env.unwrapped.tasks] != [*other.unwrapped.tasks]
    assert other.unwrapped.task_set == (
        "generated/shop/synthetic/train[scorer=approximate,price_seed=1]"
    )


def test_the_expert_wins_the_generated_shop_and_splits_are_apart():
    train, test = make("WebShop"), make("WebShop", split="test")
    assert all(play_expert(test, task.id)[1]["success"] for task in test.unwrapped.tasks)
    with pytest.raises(ValueError, match="There is no task"):
        train.reset(options={"task_id": test.unwrapped.tasks[0].id})


def test_an_endless_action_is_refused_and_the_episode_goes_on():
    env = make("WebShop")
    env.reset(seed=0)
    observation, _, _, _, info = env.step(f"search[{'mug ' * 30_000}]")
    assert "100,000 characters" in observation and not info["valid"]
    assert env.step("search[mug]")[4]["valid"]


def test_editact_takes_a_search_and_a_click_in_capitals():
    revisions = [Response("", "search[ceramic mug]"), Response("", "click[Next >]")]
    env = wrappers.EditAct(make("WebShop"), reviser=lambda decision: revisions.pop(0))
    env.reset(seed=0)
    assert env.step("search[mug]")[4]["intervention"].verdict == "exploratory"
    executed = [env.step("click[nothing]")[4]["intervention"].executed for _ in range(2)]
    assert executed == ["search[ceramic mug]", "click[next >]"]
    assert env.step("click[next >]")[4]["intervention"].outcome == "kept"
    assert env.step("click[Back to Search]")[4]["intervention"].outcome == "kept"


def test_the_real_goals(test_data):
    options = {"data_dir": test_data / "webshop", "scorer": "approximate"}
    every, test = (make("WebShop", split=each, **options).unwrapped for each in ("all", "test"))
    shuffled = list(every.tasks)
    random.Random(233).shuffle(shuffled)
    assert len(shuffled) == 6910 and list(test.tasks) == shuffled[:500]
    assert test.task_set == "webshop/items_shuffle_1000/synthetic/test[scorer=approximate]"
    human = make("WebShop", goals="human", split="all", **options)
    wins = [play_expert(human, task.id)[1]["success"] for task in human.unwrapped.tasks]
    assert len(wins) == 13 and sum(wins) >= 11


@pytest.fixture
def shop(test_data):
    return read_catalogue(test_data / "webshop", None, "synthetic")


def test_pages_and_searches_match_the_recordings(shop, test_data):
    found = webshop_parity.compare_pages(shop, test_data)
    assert not found["differing"] and sum(found["same"].values()) > 2000
    searches = webshop_parity.compare_searches(shop, test_data)
    assert searches["searches"] > 200
    assert searches["top_ten"] >= 0.97 and searches["first_hits"] >= 0.95


@pytest.mark.parametrize(("scorer", "least"), [("spacy", 500), ("approximate", 475)])
def test_rewards_match_webshops_own(shop, test_data, scorer, least):
    if scorer == "spacy":
        pytest.importorskip("en_core_web_sm")
    rewards = webshop_parity.compare_rewards(shop, test_data, scorer)
    assert rewards["equal"] >= least and rewards["same_success"] == 500


def products_and_goals(split, **shop):
    goals = gymnasium.make("RoleAgent-WebShop-v0", split=split, **shop).unwrapped.tasks
    return [goals.goal(task).product.asin for task in goals], goals


def test_the_product_splits_share_no_product_and_lose_no_goal():
    (trained, train), (tested, test) = map(products_and_goals, ("products/train", "products/test"))
    assert tested and not {*trained} & {*tested}
    assert {*train, *test} == {*products_and_goals("all")[1]}
    assert train.find(test[0].id) is None and test.find(test[0].id) == test[0]


def test_the_usual_test_split_is_mostly_of_known_products(test_data):
    shop = {"data_dir": test_data / "webshop", "scorer": "approximate"}
    trained, tested = (products_and_goals(split, **shop)[0] for split in ("train", "test"))
    assert sum(map({*trained}.__contains__, tested)) == 481


def test_tuning_is_carved_from_the_training_products():
    rest, tuning, train = (
        {*products_and_goals(f"products/{name}")[0]} for name in ("rest", "tuning", "train")
    )
    assert rest and tuning and not rest & tuning and rest | tuning == train


def test_short_pages_and_results_by_position(tmp_path):
    env = make(
        "WebShop", data_dir=write_shop(tmp_path), split="all", short=True, results="positions"
    )
    assert env.reset(seed=0)[0] == "home"
    page, *_, info = env.step("search[mug]")
    assert page == "results" and "click[result 1]" in info["admissible_actions"]
    assert not env.step("click[b000000001]")[4]["valid"]
    page, *_, info = env.step("click[result 1]")
    assert page == "item" and {*info["admissible_actions"]} <= {*env.unwrapped.vocabulary()}


def test_the_shopper_who_has_to_look_goes_back_from_a_product_without_the_option(tmp_path):
    options = {"Color": [{"value": "Green"}]}
    lure = {**MUG, "asin": "B000000002", "name": "Mugs Mugs Mugs", "customization_options": options}
    shop = write_shop(tmp_path, [MUG, lure])
    env = make("WebShop", data_dir=shop, split="all", results="positions")
    [task] = [each for each in env.unwrapped.tasks if "red" in each.description]
    commands, info = play_expert(env, task.id, omniscient=False, query="mugs")
    clicks = ["result 1", "< prev", "result 2", "red", "buy now"]
    assert commands == ["search[mugs]", *(f"click[{each}]" for each in clicks)] and info["success"]
    assert play_expert(env, task.id, query="mugs")[0][1] == "click[result 2]"
    assert play_expert(env, task.id, query="{options} mugs")[0][0] == "search[red mugs]"


def test_shuffled_results_follow_the_seed_and_the_expert_follows_them():
    plain, shuffled = (make("WebShop", results="positions", shuffle=each) for each in (0, 1))
    task = plain.unwrapped.tasks[0]

    def page(env, seed):
        env.reset(seed=seed, options={"task_id": task.id})
        return env.step(f"search[{task.description}]")[0].split(" [SEP] ")

    assert page(plain, 0) == page(plain, 1) != page(shuffled, 1) != page(shuffled, 0)
    assert page(shuffled, 1) == page(shuffled, 1)
    assert sorted(page(shuffled, 1)) == sorted(page(plain, 1))
    assert all(play_expert(shuffled, task.id)[1]["success"] for _ in range(5))
    with pytest.raises(ValueError, match="shuffle must be a chance"):
        make("WebShop", shuffle=2)
