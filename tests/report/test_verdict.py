"""What a report says first, and where it says that the time went."""

import json

import pytest
from helpers import roleagent

from agentgym_roleagent.report.intervals import paired_over_tasks
from agentgym_roleagent.report.page.listing import choose_blocks
from agentgym_roleagent.report.page.survey import survey_episodes
from agentgym_roleagent.report.page.timing import time_tables, timeline
from agentgym_roleagent.report.page.verdict import verdict_on
from agentgym_roleagent.runs.clock import Clock, read_spans
from agentgym_roleagent.runs.reader import read_stored_run


def verdict(run):
    folder = read_stored_run(run)
    return verdict_on(folder, survey_episodes(folder))


@pytest.mark.parametrize("tasks", [6, 10, 40, 300])
def test_it_takes_six_changed_tasks_to_be_beyond_noise(tasks):
    def beyond_noise(changed):
        return paired_over_tasks([1.0] * changed + [0.0] * (tasks - changed)).beyond_noise

    assert beyond_noise(6) and not beyond_noise(5)


def test_a_paired_margin_worked_on_paper():
    # With the made-up win and loss, the squares about 0.5 add up to 1 + 0.25 + 2.25.
    assert paired_over_tasks([1, 1, 0, 0]).margin == pytest.approx(3.182 * (3.5 / 3 / 4) ** 0.5)


def test_an_agent_that_leans_on_its_judge_is_said_to_have_got_worse(training, held_out):
    run = training(config=["editact.enabled = true"], row=lambda _: {"success": 0.9})
    held_out(run, "eval-00000", "1" * 16 + "0" * 24)
    held_out(run, "eval-00012", "1" * 10 + "0" * 30)
    held_out(run, "judged-00000", "1" * 20 + "0" * 20)
    held_out(run, "judged-00012", "1" * 36 + "0" * 4)
    assert roleagent("report", run).startswith(
        "The agent got worse, beyond noise: held-out success with the judge off fell from 40.0% "
        "to 25.0% on 40 tasks."
    )
    found = verdict(run)
    assert found.tone == "bad" and "better on 0 tasks and worse on 6" in found.details[0]
    assert "With the judge on, it rose from 50.0% to 90.0%" in " ".join(found.details)


@pytest.mark.parametrize(
    ("before", "after", "opening", "ending"),
    [
        ("00000000", "11111100", "got better, beyond noise", "0.0% to 75.0% on 8 tasks."),
        ("00000000", "11111000", "got better, but within noise", "0.0% to 62.5% on 8 tasks."),
        ("1100", "1000", "got worse, but within noise", "50.0% to 25.0% on 4 tasks."),
        ("1100", "0011", "got no better", "stayed at 50.0% on 4 tasks."),
        ("1100", "-10-", "got no better", "stayed at 50.0% on 2 tasks."),
    ],
)
def test_a_change_is_paired_by_task(training, held_out, before, after, opening, ending):
    run = training()
    held_out(run, "eval-00000", before)
    held_out(run, "eval-00006", "1" * len(before))
    held_out(run, "eval-00012", after)
    sentence = verdict(run).sentence
    assert sentence.startswith(f"The agent {opening}:") and sentence.endswith(ending)


def test_there_is_no_verdict_without_a_before_and_an_after(training, held_out):
    run = training()
    assert "no held-out task has been played" in verdict(run).sentence
    held_out(run, "eval-00000", "10")
    assert "no verdict yet: held-out success with the judge off was 50.0%" in verdict(run).sentence


def test_the_logs_stand_in_for_deleted_episodes(training):
    run = training(row=lambda at: {"eval_success": 0.25} if at == 12 else {})
    (run / "summary.json").write_text('{"version": 1, "success_before": 0.4}')
    assert verdict(run).sentence.startswith("The agent got worse, which may be noise")


def test_each_env_of_a_mix_has_its_own_change(training, held_out):
    run = training()
    for name, rooms, shop in (("eval-00000", "0", "1"), ("eval-00012", "1", "0")):
        held_out(run, name, rooms * 8, "rooms")
        held_out(run, name, shop * 2, "shop")
    details = " ".join(verdict(run).details)
    assert "In rooms, with the judge off, it rose from 0.0% to 100.0% on 8 tasks, beyond" in details
    assert "In shop, with the judge off, it fell from 100.0% to 0.0% on 2 tasks, within" in details


def test_an_evaluation_opens_with_the_agent_alone(evaluation):
    found = verdict(evaluation(judge="rules"))
    assert found.sentence.startswith("With the judge off, the agent won 50.0% of 12 tasks (95%")
    assert "stayed at 50.0% on 12 tasks, within noise" in found.details[1]


def test_a_task_is_held_before_and_after_or_not_at_all(training, held_out):
    run = training()
    held_out(run, "eval-00000", "--" + "01" * 39)
    held_out(run, "eval-00012", "10" * 40)
    survey = survey_episodes(read_stored_run(run))
    held = choose_blocks(survey, [], sum(map(len, survey.blocks)) / 2)
    before, after = (
        {
            each.task.id
            for each in survey.of_stage("eval")
            if (each.iteration, each.block in held) == (at, True)
        }
        for at in (0, 12)
    )
    assert 0 < len(before) < 78 and before == after - {"tests-0", "tests-1"}


def times(run):
    return {phase: cells[1].text for phase, cells in time_tables(read_stored_run(run))[0].rows}


def test_time_is_as_the_clock_ran(training):
    run = training(row=lambda _: {"seconds": 5})
    (run / "summary.json").write_text('{"version": 1, "seconds": 100}')
    assert [*times(run).values()] == ["60.0 s", "40.0 s", "100.0 s"]
    spans = [("warm_start", 0, 20), ("eval", 20, 5), ("judged", 25, 8), ("train", 33, 62)]
    lines = [
        json.dumps({"version": 1, "phase": phase, "iteration": 0, "began": began, "seconds": took})
        for phase, began, took in spans
    ]
    (run / "clock.jsonl").write_text("\n".join(lines))
    assert times(run) == {
        "Warm start": "20.0 s",
        "Evaluation, judge off": "5.0 s",
        "Evaluation, judge on": "8.0 s",
        "Training, judge off": "62.0 s",
        "Other": "5.0 s",
        "In all": "100.0 s",
    }
    assert [each.start for each in timeline(read_stored_run(run))] == [0, 0.2, 0.25, 0.33]


def test_resuming_drops_the_time_of_what_is_done_again(tmp_path):
    clock = Clock(tmp_path)
    clock.begin_log()
    with clock.timing("train", 1):
        pass
    saved = clock.seconds()
    with clock.timing("train", 2):
        pass
    Clock(tmp_path).begin_log(saved)
    spans = read_spans(tmp_path)
    assert [(each.phase, each.iteration) for each in spans[1:]] == [("train", 1), ("loading", 0)]
    assert spans[-1].began == saved
