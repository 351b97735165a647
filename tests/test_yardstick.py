"""Seeded runs play the same episodes and report the same numbers, however the code is arranged.

After a change that is meant to alter them, record them again and read the diff:

    OMP_NUM_THREADS=1 PYTHONPATH=. python tests/test_yardstick.py
"""

import json
import math
import tempfile
from pathlib import Path

import pytest
from yardstick.runs import TRAININGS, records, run, write_snapshot

from agentgym_roleagent.episodes import read_episodes

YARDSTICK = Path(__file__).parent / "yardstick/recorded.json"
RUNS = [*TRAININGS, "eval-trained", "eval-random"]
# Beside the seconds: `text` is a sentence with a time in it, and `agent` can be a temporary path.
VARYING = ("forecast_time_share", "text", "agent")


def measure(folder):
    """What a run did, file by file."""
    measured = {}
    for path in sorted(folder.glob("episodes/*.jsonl")):
        if path.stem.endswith("-00000"):
            continue  # The first iteration shows the warm start's work as well.
        episodes = list(read_episodes(path))
        if not path.name.startswith(("train-", "eval-", "judged-")):
            # `eval` writes each episode as it ends, in any order.
            episodes.sort(key=lambda episode: episode.task.id)
        measured[f"episodes/{path.name}"] = [outline(episode) for episode in episodes]
    for path in [*folder.glob("metrics.jsonl"), folder / "summary.json"]:
        measured[path.name] = records(path)
    return repeatable(measured)


def outline(episode):
    steps = episode.steps
    outlined = {
        "task": episode.task.id,
        "commands": "; ".join(step.response.command for step in steps),
        "rewards": [step.reward for step in steps],
    }
    # Left out where there are none, to keep the file small.
    if any(step.advantage is not None for step in steps):
        outlined["advantages"] = [step.advantage for step in steps]
    if any(step.response.predictions for step in steps):
        outlined["predictions"] = ["|".join(step.response.predictions) for step in steps]
    if any(step.edited for step in steps):
        outlined["edited"] = [number for number, step in enumerate(steps) if step.edited]
    return outlined


def repeatable(value):
    """Without timings and what was not measured, and with short numbers."""
    if isinstance(value, dict):
        kept = [key for key in value if "seconds" not in key and key not in VARYING]
        return {key: repeatable(value[key]) for key in kept if value[key] is not None}
    if isinstance(value, list):
        return [repeatable(each) for each in value]
    return json.loads(f"{value:.6g}") if isinstance(value, float) else value


def differences(then, now, where=""):
    """Text and counts must be equal, and floats close. New keys are welcome."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            if key in now:
                yield from differences(then[key], now[key], f"{where}/{key}")
            else:
                yield f"{where}/{key} is gone"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for number, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{where}[{number}]")
    elif {type(then), type(now)} in ({float}, {float, int}):
        if not math.isclose(then, now, rel_tol=1e-3, abs_tol=1e-5):
            yield f"{where} was {then}, and is {now}"
    elif then != now:
        yield f"{where} was {then!r}, and is {now!r}"


@pytest.fixture(scope="module")
def yardstick():
    return json.loads(YARDSTICK.read_text())


@pytest.mark.parametrize("name", RUNS)
def test_a_seeded_run_stays_the_same(name, yardstick, tmp_path_factory):
    now = measure(run(tmp_path_factory.getbasetemp(), name))
    found = list(differences(yardstick[name], now))
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", RUNS)
def test_the_recorded_runs_have_something_to_measure(name, yardstick):
    files = yardstick[name]
    played = "episodes/train-" if name in TRAININGS else "episodes/"
    episodes = [each for path in files if path.startswith(played) for each in files[path]]
    assert {any(each["rewards"]) for each in episodes} == {True, False}
    if name in TRAININGS:
        assert any(any(each.get("advantages", ())) for each in episodes)
    if name in ("role-agent", "all", "variants"):
        assert any("predictions" in each for each in episodes)
        assert any(row["prediction_score"] for row in files["metrics.jsonl"])
        assert any(row["aiw_steered"] for row in files["metrics.jsonl"])
    if name in ("cope", "all", "variants", "editact"):
        assert any(row["forecast_samples"] for row in files["metrics.jsonl"])
    if name == "variants":
        assert any(row["invalid"] for row in files["metrics.jsonl"])
    if name in ("editact", "eval-random"):
        assert any("edited" in each for each in episodes)


def test_the_comparison_allows_only_rounding_and_new_keys():
    then = {"commands": "look", "tokens": 10_000, "advantages": [0.5, None]}
    assert not [*differences(then, {**then, "advantages": [0.50001, None], "new": 1})]
    assert [*differences(then, {})]
    for change in (
        {"commands": "help"},
        {"tokens": 10_001},
        {"advantages": [0.51, None]},
        {"advantages": [0.5, 0.0]},
        {"advantages": [0.5]},
    ):
        assert [*differences(then, {**then, **change})], change


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as base:
        measured = {name: measure(run(Path(base), name)) for name in RUNS}
    write_snapshot(YARDSTICK, measured, separators=(",", ":"))
