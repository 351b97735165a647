import itertools
import json
import subprocess
import sys

import pytest
from helpers import roleagent
from training import QUICK, invoke

from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.report.page.survey import survey_episodes
from agentgym_roleagent.rollout.local_player import LocalPlayer
from agentgym_roleagent.runs.clock import read_spans
from agentgym_roleagent.runs.reader import read_stored_run


def test_it_needs_only_the_base_install(sample):
    run = sample("checkpointed-run-v1")
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'tomli_w', 'matplotlib']))\n"
        "from agentgym_roleagent.cli import app; app()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "report", run], capture_output=True, text=True, check=True
    )
    assert "Groups in which every episode failed" in done.stdout
    assert "Try rollout.group_size=4" in done.stdout and "train-00001:4" in done.stdout
    assert done.stdout.endswith(f"The report is in {run / 'report.html'}\n")


def test_a_killed_run_keeps_its_whole_lines(training, evaluation):
    for run, logs, episodes in (
        (training(), ["metrics.jsonl", "episodes/train-00012.jsonl"], 47),
        (evaluation(), ["results.jsonl", "episodes/judge-off.jsonl"], 11),
    ):
        for log in logs:
            (run / log).write_bytes((run / log).read_bytes()[:-20])
        (run / "episodes/train-00013.jsonl.partial").write_text("{")
        assert f"in {episodes} episodes" in roleagent("report", run)
        assert "Not finished" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("metrics.jsonl", '"version": 1', '"version": 2', "metrics.jsonl, line 1, is not"),
        ("metrics.jsonl", '"iteration": 3,', "", "line 3, is not an iteration's metrics"),
        ("config.toml", "size = 2", "size = 'two'", "rollout.group_size in"),
        ("config.toml", "version =", "version", "config.toml is not a run's config"),
        (
            "episodes/train-00002.jsonl",
            '"steps"',
            '"turns"',
            "line 1, is not an episode: it has no",
        ),
        ("episodes/train-00002.jsonl", '"success": false', '"success": "no"', "line 2, is not"),
    ],
)
def test_a_damaged_file_is_named(training, name, old, new, message):
    run = training()
    (run / name).write_text((run / name).read_text().replace(old, new))
    assert message in roleagent("report", run, code=1)


def test_bad_arguments_are_named(training, tmp_path):
    assert "no config.toml or settings.json" in roleagent("report", tmp_path / "typo", code=1)
    run = training()
    assert "an .html file" in roleagent("report", run, "--out", run / "metrics.jsonl", code=1)
    assert "Cannot write" in roleagent("report", run, "--out", run / "config.toml/a.html", code=1)


def test_an_episode_that_is_asked_for_must_exist(training):
    assert "no episode train-00013:1" in roleagent(
        "report", training(), "--episode", "train-00013:1", code=1
    )


def test_nothing_acts_on_the_terminal(training, tmp_path):
    out = tmp_path / "[red]\x1b]0;title\x07.html"
    output = roleagent("report", training(), "--out", out)
    assert out.exists() and "[red]?]0;title?.html" in output


@pytest.mark.parametrize("state_key", ["observation", "similarity"])
def test_training_ends_with_a_report_of_what_really_happened(tmp_path, monkeypatch, state_key):
    pytest.importorskip("torch")
    received, act = [], LocalPlayer.act

    def listening(agent, prompt, info):
        received.append(prompt)
        return act(agent, prompt, info)

    monkeypatch.setattr(LocalPlayer, "act", listening)
    result = invoke(tmp_path, *QUICK, f"advantage.state_key={state_key}")
    assert result.output.endswith(f"The report is in {tmp_path / 'report.html'}\n")
    episodes = survey_episodes(read_stored_run(tmp_path)).of_stage("train")
    alone = sum(len(each.alone) for each in episodes) / sum(each.steps for each in episodes)
    logged = json.loads((tmp_path / "metrics.jsonl").read_text())["state_group_singletons"]
    assert 0 < alone == pytest.approx(logged)

    stored = [each for file in tmp_path.glob("episodes/*") for each in read_episodes(file)]
    prompts = [prompt for each in stored for prompt in each.conversations()]
    assert received and sorted(prompts, key=str) == sorted(received, key=str)

    spans = read_spans(tmp_path)
    phases = "loading warm_start saving eval train eval saving"
    assert [span.phase for span in spans] == phases.split()
    assert all(one.ended <= other.began for one, other in itertools.pairwise(spans))
    assert spans[-1].ended <= json.loads((tmp_path / "summary.json").read_text())["seconds"]


def test_a_finished_run_does_not_fail_with_its_report(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr("agentgym_roleagent.report.writing.render", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="report was not written: division by"):
        assert invoke(tmp_path, *QUICK).exit_code == 0
