"""The jobs that a reader comes with, done in headless Chromium."""

import dataclasses
import json

import pytest
from helpers import ROOT, roleagent, scripted
from outside import Parity

import agentgym_roleagent as ra
from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.types import Intervention

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def learned(training, held_out):
    run = training(row=lambda at: {"eval_success_judged": 1.0, "eval_reward_judged": 1.0})
    held_out(run, "eval-00000", "110")
    held_out(run, "eval-00012", "100")
    return run


def test_from_the_verdict_to_a_task_before_and_after(show, learned):
    page = show(learned)
    expect(page.locator(".sentence")).to_contain_text("The agent got worse")
    expect(page.locator(".sentence")).to_be_in_viewport()
    labels = page.locator(".chart").all_text_contents()
    assert len(labels) > 3 and all("judge o" in each for each in labels)
    assert any("eval_reward_judgedHeld out, judge on" in each for each in labels)
    page.get_by_role("link", name="worse than at the start", exact=True).click()
    expect(page.locator("#count")).to_have_text("1–1 of 1")  # noqa: RUF001
    expect(page.locator("#ending")).to_contain_text("Cut short after 4 steps")
    expect(page.locator(".absent")).to_contain_text("No advantages. Only the episodes that a run")
    page.get_by_role("link", name="before training").click()
    expect(page.locator(".heads a")).to_have_text(
        [
            "eval-00012:2 · Held out, judge off, iteration 12",
            "eval-00000:2 · Held out, judge off, iteration 0",
        ]
    )


def test_a_win_beside_a_loss(show, training):
    page = show(training(), link="#episode=train-00002:2")
    page.get_by_role("link", name="a win (train-00002:1)").click()
    page.get_by_role("link", name="They part at step 4.").click()
    expect(page.locator("#step-4.parting")).to_be_in_viewport()
    expect(page.locator(".parting .command")).to_have_text(["wait", "take key"])


def test_a_link_a_reload_and_back_give_the_same_view(show, visit, training):
    def expect_the_view(scrolled=True):
        expect(page.locator("#episode")).to_have_attribute("data-id", "train-00005:4")
        if scrolled:
            expect(page.locator("#step-3.target")).to_be_in_viewport()
        expect(page.get_by_label("Outcome")).to_have_value("Lost")
        expect(page.get_by_role("searchbox")).to_have_value("clean")
        expect(page.locator("#count")).to_contain_text("of 12")

    page = show(training())
    page.get_by_label("Outcome").select_option("Lost")
    page.get_by_role("searchbox").press_sequentially("clean")
    page.click("#list a[data-id='train-00005:4']")
    expect(page.locator("#episode")).to_have_attribute("data-id", "train-00005:4")
    page.get_by_role("link", name="Step 3").click()
    expect_the_view()
    link = page.url
    page.reload()
    expect_the_view()
    page.get_by_role("link", name="Settings").click()
    expect(page.locator("#settings")).to_be_in_viewport()
    page.get_by_label("Outcome").select_option("Won")
    page.go_back()
    page.go_back()
    # The reader had scrolled up to the link, and comes back to that place.
    expect_the_view(scrolled=False)
    for _ in range(3):
        page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.locator("#count")).to_contain_text("of 24")
    visit(link)
    expect_the_view()
    visit(link.partition("#")[0] + "#kind=gone")
    expect(page.get_by_label("Kind", exact=True)).to_have_value("gone")
    expect(page.locator("#count")).to_have_text("No episode matches")


def test_a_group_is_a_graph_coloured_by_advantage(show, training):
    def step(step, episode, _):
        edit = Intervention("noisy", "sing", "go north", "edited")
        return {"intervention": edit} if step.observation == "room 1" and episode.success else {}

    page = show(training(step=step), link="#view=graph")
    moves = page.locator(".move").evaluate_all(
        "all => all.map(each => [each.dataset.from, each.dataset.to, ...each.classList].join(' '))"
    )
    assert sorted(moves) == [
        "1 2 move chosen",
        "2 3 move by-judge",
        "2 3 move down",
        "3 4 move",
        "4 Lost move down",
        "4 Won move up",
    ]
    page.locator(".state").first.focus()
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    page.reload()
    expect(page.locator("#state tbody tr")).to_have_text(
        ["take key+0.7Won1 step", "wait-0.7Lost1 step"]
    )
    page.locator("#state summary").last.click()
    page.get_by_role("link", name="train-00012:2, step 4").click()
    expect(page.locator("#step-4.target")).to_contain_text("Playedwait")


@pytest.mark.parametrize("history", ["all", 2])
def test_each_step_shows_what_the_model_was_sent(show, tmp_path, history):
    received = []

    class Model:
        def chat(self, conversations):
            received.extend(conversations)
            return ["odd"]

    def prompt(situation):
        rules = "🙂 Say whether the digit is odd or even. " * 8
        return f"🙂 {len(situation.turns)} {rules}{situation.observation}"

    options = {"prompt": prompt, "history": history, "system": "Be brief.", "quiet": True}
    ra.evaluate(Model(), tmp_path, env=Parity, tasks=1, **options)
    page = show(tmp_path)
    assert len(received) == 2
    for number, messages in enumerate(received, start=1):
        page.click(f"#step-{number} summary")
        shown = page.locator(f"#step-{number} .messages li")
        expect(shown.locator("small")).to_contain_text([each["role"] for each in messages])
        assert shown.locator(".quote").all_text_contents() == [each["content"] for each in messages]
    expect(page.locator("#ending")).to_have_text("The env ended it after 2 steps, without a win.")
    expect(page.locator(".timeline .legend")).to_have_text("LoadingEvaluation, judge off")


def test_recordings_of_tool_calls_open_without_a_run(visit, tmp_path):
    call = json.dumps({"name": "search", "arguments": {"query": "a long question " * 60}})
    outgrown = dataclasses.replace(scripted("a", [call]), outgrown=True)
    file = tmp_path / "calls & #1.jsonl"
    append_episodes(file, [outgrown, scripted("a", [call, "42"], success=True)])
    assert "won 1 of 2 episodes with the judge off" in roleagent("report", file)
    page = visit(file.with_suffix(".html").as_uri())
    expect(page.locator("#ending")).to_contain_text("did not fit the model's context")
    page.get_by_role("button", name="Unfold long texts").click()
    expect(page.locator("#step-1 .command")).to_have_class("quote command")
    assert page.text_content("#step-1 .command") == call
    page.get_by_role("link", name="a win").click()
    expect(page.locator("#step-2.parting")).to_be_visible()


def test_every_view_fits_a_narrow_window(show, learned):
    page = show(learned)
    page.set_viewport_size({"width": 360, "height": 700})
    page.click("#list a[data-id='train-00012:2']")
    expect(page.locator("#episode h3")).to_be_in_viewport()
    for view, place in (("Side by side", ".heads"), ("Graph", ".graph"), ("Steps", "#step-1")):
        page.locator(".tabs").get_by_text(view).click()
        expect(page.locator(place)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_runs_are_compared_in_a_page(visit, held_out, tmp_path):
    pytest.importorskip("matplotlib")
    arms = {"grpo": ("1100", "1000"), "gigpo": ("0111", "0110"), "rloo": ("0001",)}
    for algorithm, ends in arms.items():
        for seed, wins in enumerate(ends):
            run = tmp_path / f"{algorithm} #{seed}"
            held_out(run, "eval-00000", "0000")
            held_out(run, "eval-00001", wins)
            (run / "config.toml").write_text(
                f"version = 1\nseed = {seed}\niterations = 1\nalgorithm = '{algorithm}'\n"
                "rollout.tasks = 5\nrollout.group_size = 2\nmodel.name = '<img src=x>'"
            )
    roleagent("report", tmp_path / "gigpo #0")
    roleagent("compare", *sorted(tmp_path.iterdir()), "--plot", tmp_path / "out/curves.svg")
    page = visit((tmp_path / "out/compare.html").as_uri())
    expect(page.locator(".sentence").first).to_contain_text("25.0 points above grpo, within noise")
    expect(page.locator(".band")).to_have_count(3)
    expect(page.locator(".legend")).to_contain_text("rloo 25% (4.56% to 69.9%)")
    expect(page.locator("#settings tbody th")).to_have_text(["algorithm", "seed"])
    won, lost = page.locator(".tasks").all()
    expect(won.locator("tbody small:not(.links)")).to_have_text(["tests-2", "tests-1", "tests-3"])
    expect(lost.locator("tbody tr")).to_have_text("errand 0tests-02 of 20 of 2gigpo #0")
    page.get_by_label("Against").select_option("rloo")
    page.reload()
    expect(lost.locator("h3")).to_have_text("rloo does better on 1 task of 4")
    lost.get_by_role("link").click()
    expect(page.locator("#list .task")).to_have_text(["errand 3"])


def test_evaluations_are_compared_in_a_page(visit, tmp_path):
    markup = "</script><img src=x>"
    for answer in ("odd", "even"):
        options = {"tasks": 3, "system": markup + answer, "quiet": True}
        ra.evaluate(lambda text, info, own=answer: own, tmp_path / answer, env=Parity, **options)
    roleagent("compare", tmp_path / "odd", tmp_path / "even", "--out", tmp_path / "a.html")
    page = visit((tmp_path / "a.html").as_uri())
    expect(page.locator("#settings tbody")).to_contain_text(f"{markup}odd {markup}even")
    expect(page.locator(".tasks h3")).to_contain_text(["on 2 tasks of 3", "on 1 task of 3"])
    assert page.locator("img").count() == 0


def test_each_result_is_shown_under_its_call(visit, tmp_path):
    roleagent("report", ROOT / "tests/formats/episodes-v2.jsonl", "--out", tmp_path / "page.html")
    results = visit((tmp_path / "page.html").as_uri()).locator("#step-2 .messages li")
    expect(results).to_contain_text(['"tea"})A drink.', '"jam"})A spread.'])


def test_a_relabelled_episode_is_shown_beside_its_original(visit, tmp_path):
    env = ra.wrappers.wrap(Parity(), hindsight={"achieved": lambda episode: ("Say <b>no</b>.", 1)})
    env.reset(seed=0)
    append_episodes(
        tmp_path / "a.jsonl", [[env.step("no") for _ in "ab"][-1][4]["recorded_episode"]]
    )
    roleagent("report", tmp_path / "a.jsonl")
    page = visit((tmp_path / "a.html").as_uri())
    page.locator("#relabelled").get_by_role("link", name="Say <b>no</b>.").click()
    expect(page.locator(".heads > div")).to_contain_text(
        ["As played: lost", "won" + "Say <b>no</b>."]
    )
    expect(page.locator("#step-1 > div").last).to_contain_text("Completes the task")
    expect(page.locator("#step-2 .over")).to_have_count(1)
