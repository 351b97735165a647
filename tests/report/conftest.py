import dataclasses
import json
import shutil

import pytest
from helpers import ROOT, roleagent

from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.types import Episode, Response, Step, Task

FORMATS = ROOT / "tests/formats"
# Only a failing test waits this out.
PATIENCE_MS = 120_000
HEALTHY_ROW = {"success": 0.5, "entropy": 0.3, "cut_off": 0.0, "logprob_gap": 0.012}


def write_lines(path, records):
    path.write_text("".join(json.dumps({"version": 1, **each}) + "\n" for each in records))


def healthy_episode(iteration, number):
    """Two groups of two an iteration. In each, the first episode wins and the second loses."""
    won, kind = number % 2 == 0, ("fetch", "clean")[number // 2]
    commands = ["look", "go north", "go east", "take key" if won else "wait"]
    steps = tuple(
        Step(
            f"room {index}",
            f"<think>plan {index}</think><action>{command}</action>",
            Response(f"plan {index}", command, (f"perhaps room {index + 1}",)),
            reward=float(command == "take key"),
            valid=True,
            state_hash=f"state {index}",
            prediction_scores=(0.8,),
            copy_scores=(0.5,),
            advantage=0.7 if won else -0.7,
        )
        for index, command in enumerate(commands)
    )
    task = Task(f"{kind}-{iteration}", f"{kind} thing {iteration}", kind)
    return Episode(task, "tests", steps, "the end", won, float(won), not won)


def changed(episode, iteration, episode_changes, step_changes):
    steps = tuple(
        dataclasses.replace(step, **step_changes(step, episode, iteration))
        for step in episode.steps
    )
    return dataclasses.replace(episode, **{"steps": steps, **episode_changes(episode, iteration)})


def nothing(*_):
    return {}


@pytest.fixture
def training(tmp_path):
    """Write a healthy run of 12 iterations, but for the fields that the functions return."""

    def write(*, episode=nothing, step=nothing, row=nothing, config=()):
        run, iterations = tmp_path / "run", range(1, 13)
        for at in iterations:
            episodes = [changed(healthy_episode(at, n), at, episode, step) for n in range(4)]
            append_episodes(run / f"episodes/train-{at:05}.jsonl", episodes)
        rows = [{"iteration": at, **HEALTHY_ROW, **row(at)} for at in iterations]
        write_lines(run / "metrics.jsonl", rows)
        base = ["version = 1", "iterations = 12", "model.name = 'tiny'", "rollout.group_size = 2"]
        (run / "config.toml").write_text("\n".join([*base, *config]))
        return run

    return write


@pytest.fixture
def evaluation(tmp_path):
    """The same for an evaluation of 12 tasks. Only those with the judge off are changed."""

    def write(*, step=nothing, result=nothing, **settings):
        run, results = tmp_path / "evaluation", []
        for condition in ("judge-off", "judge-on")[: 1 + ("judge" in settings)]:
            for at in range(12):
                change = step if condition == "judge-off" else nothing
                episode = changed(healthy_episode(at, at % 4), at, nothing, change)
                append_episodes(run / f"episodes/{condition}.jsonl", [episode])
                task = {"task_id": episode.task.id, "kind": episode.task.kind, "steps": 4}
                outcome = {"condition": condition, "success": episode.success, "error": None}
                results.append({**task, **outcome, **result(at)})
        write_lines(run / "results.jsonl", results)
        stored = {"settings": {"agent": "a-model", "env": {}, **settings}}
        write_lines(run / "settings.json", [stored])
        return run

    return write


@pytest.fixture
def held_out():
    """Add an evaluation to a run. `wins` is like "0110", with "-" for a task that met an error."""

    def write(run, name, wins, task_set="tests"):
        episodes = [
            dataclasses.replace(
                healthy_episode(0, int(won == "0")),
                task=Task(f"{task_set}-{number}", f"errand {number}", "fetch"),
                task_set=task_set,
            )
            for number, won in enumerate(wins)
            if won != "-"
        ]
        append_episodes(run / f"episodes/{name}.jsonl", episodes)

    return write


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    from benchmarks.speed.report import chromium

    playwright.expect.set_options(timeout=PATIENCE_MS)
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser):
    """One for all the tests of a file, since a new one takes longer than most of them."""
    page, faults = browser.new_page(offline=True), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda sent: sent.is_navigation_request() or faults.append(sent.url))
    return page, faults


@pytest.fixture
def visit(tab):
    """Open a page afresh. Any error, or request for something else, fails the test."""
    page, faults = tab
    faults.clear()
    page.set_viewport_size({"width": 1280, "height": 720})

    def visit(url):
        if page.url.partition("#")[0] == url.partition("#")[0]:
            page.goto("about:blank")
        page.goto(url)
        page.wait_for_selector("body[data-ready]")
        return page

    yield visit
    assert faults == []


@pytest.fixture
def show(visit):
    """Write a run's report, and open it."""

    def show(run, *options, link=""):
        roleagent("report", run, *options)
        return visit((run / "report.html").as_uri() + link)

    return show


@pytest.fixture
def sample(tmp_path):
    """Copy a stored sample, without its weights."""
    skip = shutil.ignore_patterns("checkpoints")
    return lambda name: shutil.copytree(FORMATS / name, tmp_path / name, ignore=skip)
