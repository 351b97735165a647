"""Cases in which a page could say more, or less, than its folder does."""

import dataclasses
import json

import pytest
from helpers import roleagent, scripted
from reciting import tool_env

import agentgym_roleagent as ra
from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.types import UNSCORED, Task


def test_a_recording_with_no_outcome_is_not_a_loss(show, tmp_path):
    looping = scripted(Task("t", "Tidy up.", UNSCORED), ["ls"] * 6, observations=["same"] * 6)
    named = dataclasses.replace(looping, name="order-7", errors=("At step 2, it answered 503",))
    append_episodes(tmp_path / "episodes.jsonl", [looping, named])
    assert "No known fault" in roleagent("report", tmp_path)
    page = show(tmp_path, link="#q=order-7")
    text = page.inner_text("main")
    assert page.locator("#list li").count() == 1
    assert all(each in page.inner_text("#episode") for each in ("No outcome", "order-7", "503"))
    assert "Lost" not in text and "0.0%" not in text and "Score" not in text


def test_an_evaluation_shows_pass_at_k_and_its_errors(show, tmp_path):
    def check(task, answer):
        if task["id"] == "test-3":
            raise ra.envs.EpisodeError("The grader is down.")
        return task["id"] == "test-0"

    env = tool_env(check=check)
    ra.evaluate(lambda observation, info: "Done.", tmp_path, env=env, repeats=2, quiet=True)
    page = show(tmp_path)
    assert "k = 2" in page.inner_text("#tries") and "33.3%" in page.inner_text("#tries")
    assert "test-3" in page.inner_text("#errors") and "grader is down" in page.inner_text("#errors")


@pytest.fixture
def judged(tmp_path):
    simple = 'task_types=["pick_and_place_simple"]'
    options = ["split=generated/test", "size=tiny", simple, "max_episode_steps=8", "--tasks", 12]
    roleagent("eval", "random", *options, "--judge", "rules", "--out", tmp_path / "e")
    return tmp_path / "e"


def test_the_link_under_a_win_opens_it_and_back_returns_to_the_place(judged, visit, tmp_path):
    roleagent("report", judged)
    roleagent("compare", judged, "--out", tmp_path / "compare.html")
    page = visit((tmp_path / "compare.html").as_uri())
    page.locator("#differing td a").first.click()
    page.wait_for_selector("#episode h3")
    assert all(each in page.inner_text("#episode") for each in ("Won", "judge on"))

    page = visit((judged / "report.html").as_uri())
    link = page.locator("#episode .step h4 a").last
    link.scroll_into_view_if_needed()
    page.evaluate("scrollBy(0, -40)")
    place = page.evaluate("scrollY")
    link.evaluate("link => link.click()")
    page.wait_for_selector(".target")
    page.evaluate("scrollTo(0, 0)")
    page.go_back()
    page.wait_for_selector(".target", state="detached")
    assert place > 0 and page.evaluate("scrollY") == pytest.approx(place, abs=2)


def test_eval_report_and_compare_agree_on_noise(judged, tmp_path):
    gain = json.loads((judged / "summary.json").read_text())["gain"]
    points = f"{100 * gain['mean']:+.1f} ± {100 * gain['margin']:.1f}"
    noise = "beyond noise" if gain["mean"] > gain["margin"] else "within noise"
    roleagent("report", judged)
    assert points in roleagent("compare", judged, "--out", tmp_path / "compare.html")
    assert points in (judged / "report.html").read_text()
    assert all(
        noise in each.read_text() for each in (judged / "report.html", tmp_path / "compare.html")
    )


def test_the_advice_suits_the_env(training):
    lost = {"episode": lambda *_: {"success": False}, "step": lambda *_: {"reward": 0.0}}
    run = training(**lost, config=['env.function = "mine:make"'])
    said = roleagent("report", run)
    assert "rollout.group_size" in said and "warm_start" not in said
    (run / "config.toml").write_text((run / "config.toml").read_text().replace("env.function", "#"))
    assert "warm_start.steps" in roleagent("report", run)
