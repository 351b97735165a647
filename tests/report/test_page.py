"""The page, in headless Chromium."""

import json
import shutil

import pytest
from helpers import roleagent

from agentgym_roleagent.types import Exchange, Intervention, Response, Task

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "</script><!--<img src=x onerror=\"document.title='run'\"><b>&amp; {{ 7 * 7 }} \x1b[2J 🙂"


def listed(page):
    return page.locator("#list a").evaluate_all("links => links.map(link => link.dataset.id)")


def chart(page, title):
    return page.locator("figure", has=page.get_by_role("img", name=title, exact=True))


def expect_open(page, episode):
    expect(page.locator("#episode")).to_have_attribute("data-id", episode)


def looping_early(step, episode, at):
    loops = at <= 8 and not episode.success
    return {"observation": "hall", "response": Response(command="look")} if loops else {}


@pytest.mark.parametrize(
    ("name", "episodes", "sections"),
    [
        ("run-v1", 2, "learning kinds time"),
        ("checkpointed-run-v1", 8, "learning kinds time curriculum"),
        ("evaluation-v1", 2, "kinds time"),
    ],
)
def test_every_stored_sample_opens(show, sample, name, episodes, sections):
    page = show(sample(name))
    shown = page.locator("main > section").evaluate_all("all => all.map(each => each.id)")
    assert shown == ["verdict", "diagnosis", *sections.split(), "episodes", "settings"]
    assert len(listed(page)) == episodes
    for episode in listed(page):
        page.click(f"#list a[data-id='{episode}']")
        expect_open(page, episode)
    expect(page.locator(".absent")).to_contain_text("No prompts.")
    page.get_by_role("link", name="Side by side").click()
    expect(page.locator("#step-1.sides")).to_be_visible()


def test_a_run_that_has_only_begun_opens(show, tmp_path):
    (tmp_path / "config.toml").write_text("version = 1\niterations = 5")
    text = show(tmp_path).inner_text("body")
    assert "no episodes to check yet" in text and "0 of 5" in text and "Not finished" in text


def test_a_step_shows_all_that_is_known_of_it(show, training):
    def judged(step, episode, _):
        edit = Intervention("noisy", "sing", "go east", "edited")
        return {"intervention": edit} if step.observation == "room 2" and episode.success else {}

    page = show(training(step=judged), link="#episode=train-00003:1&step=2")
    expect(page.locator(".target")).to_have_text(
        "Step 2Reward 0Advantage +0.7Observationroom 1"
        "Replied<think>plan 1</think><action>go north</action>Playedgo north"
        "1 aheadPredicted: scores 0.8, and copying 0.5perhaps room 2What happenedroom 2"
        "StateNo. 2, shared by 2 steps of the group"
    )
    expect(page.locator("#step-3")).to_contain_text("Advantage +0.7 for the overridden reply")
    expect(page.locator("#step-3")).to_contain_text("RepliedsingJudgenoisyeditedPlayedgo east")
    expect(page.locator("#step-4")).to_contain_text("What happenedthe end")
    expect(page.locator(".tag.stage")).to_have_text("Training, judge on, iteration 3")
    page.get_by_role("link", name="2 lost").click()
    expect(page.locator("#step-3")).to_contain_text("Advantage -0.7")
    expect(page.locator("#step-3")).to_contain_text("this step alone")


def test_filters_narrow_the_list(show, training):
    page = show(training(step=looping_early))
    page.get_by_label("Outcome").select_option("Lost")
    expect(page.locator("#count")).to_contain_text("of 24")
    page.get_by_label("Showing").select_option("Loop")
    expect(page.locator("#count")).to_contain_text("of 16")
    page.get_by_label("Kind", exact=True).select_option("clean")
    page.get_by_label("Iteration").select_option("7")
    assert listed(page) == ["train-00007:4"]
    expect_open(page, "train-00007:4")
    page.get_by_label("Iteration").select_option("Any")
    page.get_by_role("searchbox").fill("CLEAN-5 thing")
    assert listed(page) == ["train-00005:4"]
    page.get_by_role("searchbox").fill("nothing like it")
    expect(page.locator("#count")).to_have_text("No episode matches")
    expect(page.locator("#episode h3")).to_have_text("No episode matches these filters.")
    page.get_by_role("link", name="Clear the filters").click()
    expect(page.locator("#count")).to_contain_text("of 48")


def test_the_curriculum_and_its_failure_modes(show, sample):
    page = show(sample("checkpointed-run-v1"))
    expect(chart(page, "The next draw, by task kind")).to_contain_text("sort 100%")
    expect(chart(page, "Failure modes")).to_contain_text("out_of_steps 4")
    page.get_by_label("Failure mode", exact=True).select_option("out_of_steps")
    assert listed(page) == [f"train-00001:{number}" for number in (1, 2, 3, 4)]
    expect(page.locator("#step-4")).to_contain_text("Lost here")


def test_a_page_with_no_room_says_so_and_still_has_the_examples(show, training):
    run = training(step=looping_early)
    page = show(run, "--megabytes", 0)
    expect(page.locator("#held")).to_contain_text("holds 6 of the 48 episodes")
    expect(page.locator(".finding")).to_contain_text("33% of the episodes")
    links = page.locator(".finding a").all()
    assert len(links) == 3
    for link in links:
        link.click()
        expect_open(page, link.inner_text())
        expect(page.locator("#step-2.target")).to_be_in_viewport()
    page.goto(page.url.partition("#")[0] + "#episode=train-00012:1")
    expect(page.locator("#episode")).to_contain_text("left out for size")
    expect(page.locator("#episode")).to_contain_text("--episode train-00012:1")
    expect(page.locator("#count")).to_contain_text("42 left out")
    show(run, "--megabytes", 0, "--episode", "train-00012:1", link="#episode=train-00012:2")
    expect(page.locator("#step-1")).to_contain_text("room 0")
    page.goto(page.url.partition("#")[0] + "#episode=train-00013:1")
    expect(page.locator("#episode")).to_contain_text("none of that name")


def test_a_sample_fills_the_room_that_it_is_given(show, training):
    page = show(training(), "--megabytes", 0.005)
    sizes = page.locator("[id^=block-]").evaluate_all("all => all.map(each => each.text.length)")
    assert 5000 - 2 * max(sizes) < sum(sizes) <= 5000
    expect(page.locator("#held")).to_contain_text(f"holds {2 * len(sizes)} of the 48")


def test_the_keyboard_moves_through_pages_and_charts(show, training):
    run = training(row=lambda at: {"success": at / 100})
    shutil.copy(run / "episodes/train-00012.jsonl", run / "episodes/eval-00000.jsonl")
    page = show(run)
    chart(page, "Success").get_by_role("img").press("ArrowLeft")
    expect(chart(page, "Success")).to_contain_text("Training, judge off 11%")
    page.keyboard.press("Home")
    expect(chart(page, "Success")).to_contain_text("Held out, judge off 50%")
    page.get_by_role("button", name="Next").press("Enter")
    assert listed(page) == ["eval-00000:3", "eval-00000:4"]
    page.get_by_role("button", name="Previous").focus()
    for key in ("Tab", "ArrowUp", "ArrowUp"):
        page.keyboard.press(key)
    expect_open(page, "eval-00000:1")
    expect(page.locator("#count")).to_contain_text("50 of 52")
    for key in "jjjk":
        page.keyboard.press(key)
    expect(page.locator("#step-2.target")).to_be_focused()
    assert page.url.endswith("#episode=eval-00000:1&step=2")


def test_new_and_odd_metrics(show, training):
    def row(at):
        odd = {"entropy": float("nan"), "kl": "high", "list": [1], "new": {"depth": -at}}
        types = {f"type {number:02}": number for number in range(1, 13)}
        known = {"seconds_sync": 3, "seconds_env": 1, "episode_errors": 2}
        return {**odd, **known, "aiw_failure_types": types}

    page = show(training(row=row))
    expect(page.locator("#time tbody tr").first).to_have_text("sync 75.0% 36.0 s")
    expect(page.locator(".headlines")).to_contain_text("Errors24")
    expect(chart(page, "Failure modes")).to_contain_text("3 others 6")
    page.click("text=more metrics")
    expect(chart(page, "new.depth")).to_contain_text("Value -12")
    expect(chart(page, "Entropy")).to_have_count(0)


def test_zero_is_not_missing_and_missing_is_not_zero(show, training):
    def step(step, *_):
        odd = {"room 0": (0.0, 0.0), "room 1": (float("nan"), None), "room 2": (0.0, 1e-7)}
        return dict(zip(("reward", "advantage"), odd.get(step.observation, ()), strict=False))

    run = training(step=step, row=lambda at: {"entropy": {6: None, 12: 0.0}.get(at, 0.3)})
    page = show(run)
    expect(page.locator("#step-1 h4")).to_have_text("Step 1Reward 0Advantage 0")
    expect(page.locator("#step-2 h4")).to_have_text("Step 2Reward missingNo advantage")
    expect(page.locator("#step-3 h4")).to_contain_text("Advantage +1.0e-7")
    entropy = chart(page, "Entropy")
    expect(entropy.locator("b")).to_have_text("0")
    assert entropy.locator(".line").get_attribute("d").count("M") == 2
    for _ in range(6):
        entropy.get_by_role("img").press("ArrowLeft")
    expect(entropy.locator("b")).to_have_text("missing")


def test_an_evaluations_errors_are_not_losses(show, evaluation):
    def result(at):
        return {"error": "timed out"} if at == 1 else {"score": 0.5, "measures": {"f1": 0.25}}

    page = show(evaluation(result=result))
    expect(page.locator("#kinds thead")).to_contain_text("StepsScoref1")
    expect(page.locator("#kinds tr").last).to_contain_text("54.5%6 of 11")
    expect(page.locator("#kinds tr").last).to_contain_text("4.00 0.50 0.25")
    expect(page.locator(".headlines")).to_contain_text("The first: timed out")


def test_text_stays_text(show, training):
    text = f"{MARKUP}\ud800"
    step = {
        "observation": text + " long" * 500,
        "action": text,
        "response": Response(text, text, (text,)),
        "intervention": Intervention(text, text, text + "!", text),
        "advantage": float("nan"),
    }
    sent = Exchange(0, (text,), ((text,),))
    run = training(
        episode=lambda *_: {"task": Task(text, text, text), "task_set": text, "exchanges": (sent,)},
        step=lambda *_: step,
        row=lambda _: {text: 1, f"seconds_{text}": 1, "aiw_kind_shares": {text: 1}},
        config=[f"env.id = {json.dumps(MARKUP, ensure_ascii=False)}"],
    )
    page = show(run)
    assert page.locator("img, .quote *, th *").count() == 0
    for place in ("header", "#kinds th[scope=row]", "#time table", "#curriculum", ".settings"):
        assert MARKUP in page.text_content(place)
    page.click("#step-1 summary")
    expect(page.locator(".messages li")).to_contain_text(MARKUP)
    assert page.text_content("#step-1").count(MARKUP) == 9
    page.get_by_role("button", name="Show all").first.click()
    expect(page.locator("#step-1 .quote").first).not_to_contain_class("folded")
    for view, place in (("Side by side", ".heads"), ("Graph of the group", ".graph")):
        page.get_by_role("link", name=view).click()
        expect(page.locator(place)).to_be_visible()
        assert page.locator("img, .quote *").count() == 0
    assert MARKUP in page.text_content("#state")


def test_the_policy_stops_any_other_script(browser, training):
    run = training()
    roleagent("report", run)
    file = run / "report.html"
    file.write_bytes(file.read_bytes() + b"<script>document.title = 'changed'</script>")
    with browser.new_page(offline=True) as page:
        page.goto(file.as_uri())
        assert page.title() == "run · roleagent report"
