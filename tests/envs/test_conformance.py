"""Every built-in env passes the suite, and each check of the suite can fail."""

import subprocess
import sys
import threading

import gymnasium
import pytest
from helpers import ROOT, make

from agentgym_roleagent.conformance import ConformanceError, check_conformance
from agentgym_roleagent.envs.search import generator

sys.path.insert(0, str(ROOT / "envs"))
from recycling import Recycling


@pytest.fixture(autouse=True)
def time_to_exit(monkeypatch):
    """On a busy machine, what an env has closed can take long to end, and is no leak."""
    monkeypatch.setattr("agentgym_roleagent.conformance._SECONDS_TO_EXIT", 60)


def webshop_secrets(task):
    env = make("WebShop")
    env.reset(options={"task_id": task.id})
    return [env.unwrapped._goal.product.asin, env.unwrapped._goal.product.title.split()[0]]


def tau2_secrets(task):
    return ["PERSONA", "toggle_", "roaming_disabled", "airplane_mode_on", "action_id"]


@pytest.mark.parametrize(
    ("name", "options", "secrets"),
    [
        ("ALFWorld", {"split": "generated/test", "size": "tiny"}, None),
        ("WebShop", {}, webshop_secrets),
        ("SearchQA", {}, lambda task: generator.world().trails[task.id][1:]),
        ("TextWorld", {"count": 1, "workers": 1}, None),
        ("ScienceWorld", {"task_types": "lifespan-longest-lived", "workers": 1}, None),
        ("Tau2", {"workers": 1}, tau2_secrets),
    ],
)
@pytest.mark.extras
def test_a_built_in_env_conforms(name, options, secrets):
    tasks = 1 if "workers" in options else 6
    check_conformance(lambda: make(name, **options), secrets=secrets, tasks=tasks)


def test_the_real_shop_and_real_questions_conform(test_data):
    check_conformance(lambda: make("WebShop", data_dir=test_data / "webshop"))
    files = {n: test_data / f"search-qa/answerable/{n}.jsonl" for n in ("questions", "corpus")}
    answers = make("SearchQA", **files).unwrapped._questions.answers
    check_conformance(
        lambda: make("SearchQA", **files),
        solution=lambda task: ["<search>who</search>", f"<answer>{answers[task.id][0]}</answer>"],
        secrets=lambda task: answers[task.id][:1],
    )


class IgnoresTheTask(Recycling):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


class Remembers(Recycling):
    steps = 0

    def step(self, action):
        self.steps += 1
        observation, *rest = super().step(action)
        return f"{observation} {self.steps}" if rest[1] else observation, *rest


class WholeScore(Recycling):
    def _observe(self, valid):
        observation, info = super()._observe(valid)
        return observation, {**info, "score": info["score"] or 0}


class EndsOnAnEmptyAction(Recycling):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or not action, truncated, info


class Tells(Recycling):
    def _observe(self, valid):
        observation, info = super()._observe(valid)
        return observation, {**info, "plan": ("use glass", "use metal", "use paper")}


class BadSpace(Recycling):
    def __init__(self):
        super().__init__()
        self.observation_space = gymnasium.spaces.Discrete(2)


def limited(kind):
    return lambda: gymnasium.wrappers.TimeLimit(kind(), 5)


def failures(make_env, **options):
    with pytest.raises(ConformanceError) as caught:
        check_conformance(make_env, **options)
    return caught.value.failures


@pytest.mark.parametrize(
    ("kind", "check"),
    [
        (BadSpace, "gymnasium"),
        (IgnoresTheTask, "tasks_by_id"),
        (Remembers, "replay"),
        (WholeScore, "info_types"),
        (EndsOnAnEmptyAction, "success"),
        (Tells, "no_answer"),
    ],
)
def test_a_faulty_env_fails_its_check(kind, check):
    assert check in failures(limited(kind))


def test_a_secret_a_missing_limit_and_a_losing_solution_are_found():
    assert [*failures(limited(Recycling), secrets=lambda task: ["YOU HOLD"])] == ["no_answer"]
    assert "step limit" in failures(Recycling)["gymnasium"]
    assert {*failures(limited(Recycling), solution=lambda task: ["wait"])} == {
        "success",
        "wrappers",
    }


def test_what_is_left_running_is_named(monkeypatch):
    monkeypatch.setattr("agentgym_roleagent.conformance._SECONDS_TO_EXIT", 0.1)
    children, stop = [], threading.Event()

    def leaky():
        children.append(subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE))
        threading.Thread(target=stop.wait, name="forgotten").start()
        return limited(Recycling)()

    try:
        left = failures(leaky)["close"]
    finally:
        stop.set()
        for child in children:
            child.communicate(b"\n")
    assert "forgotten" in left and f"pid={children[0].pid}" in left
