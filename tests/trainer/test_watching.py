"""What a run shows while it goes on."""

import io
import re
import threading

import pytest
from rich.console import Console
from training import QUICK, invoke

import agentgym_roleagent as ra
from agentgym_roleagent import display
from agentgym_roleagent.settings.base import read_assignments
from agentgym_roleagent.trainers import watching


def test_a_run_shows_its_losses_the_time_left_and_an_episode(tmp_path):
    printed = invoke(tmp_path, *QUICK, "iterations=2").output
    assert re.search(r"batch 1/2  loss \d\.\d+  0:00:\d\d left", printed)
    assert re.search(r"iteration 1/2 .* 0:0\d:\d\d left\n  An episode, (won|lost): ", printed)


def test_the_time_left_follows_the_pace_since_a_resume(monkeypatch):
    monkeypatch.setattr(display.time, "monotonic", iter([0, 60]).__next__)
    assert display.Pace(100, done=80).time_left(82) == "  0:09:00 left"


def test_a_log_hears_what_is_going_on(monkeypatch):
    monkeypatch.setattr(display, "_SECONDS_OF_SILENCE", 0.01)
    heard = threading.Event()

    class Log(io.StringIO):
        def write(self, text):
            if "Rollout: 3/8" in text:
                heard.set()

    shown = display.Display(Console(file=Log()))
    with shown.never_silent(), shown.bar("Rollout", 8) as advance:
        advance(3)
        assert heard.wait(60)


def test_a_run_is_heard_while_it_waits(tmp_path, monkeypatch):
    monkeypatch.setattr(display, "_SECONDS_OF_SILENCE", 0.001)
    assert re.search(r"(Rollout|Evaluation): \d+/\d+", invoke(tmp_path, *QUICK).output)


@pytest.mark.parametrize(("share", "versions"), [(1e9, 2), (1e-9, 1)])
def test_the_report_is_there_from_the_start_and_keeps_to_its_share(
    tmp_path, monkeypatch, share, versions
):
    monkeypatch.setattr(watching, "_SHARE_FOR_THE_REPORT", share)
    pages, page = [], tmp_path / "report.html"
    settings = read_assignments([*QUICK, "iterations=3"])
    ra.train(
        None, tmp_path, settings=settings, on_iteration=lambda _: pages.append(page.read_text())
    )
    assert len({*pages}) == versions and all("under way" in each for each in pages)
    assert "under way" not in page.read_text()
