import json
import math
from pathlib import Path

import numpy as np
import pytest
from helpers import scripted
from typer.testing import CliRunner

from agentgym_roleagent.cli import app
from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.report.comparison import compare, compare_arms
from agentgym_roleagent.report.intervals import over_seeds, over_seeds_and_tasks, student_t
from agentgym_roleagent.report.runs import read_run


@pytest.fixture
def run(tmp_path):
    """Write a run of 100 episodes an iteration. `curve` has each evaluation's wins, as "0110"."""

    def write(algorithm, seed, curve, tasks="abcd", played=100, **changes):
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        settings = {
            "version": 1,
            "seed": seed,
            "algorithm": algorithm,
            "iterations": len(curve) - 1,
            "model.name": f"warm-{seed}/model",
            "rollout.tasks": 25,
            "rollout.group_size": 4,
            "cope.enabled": algorithm == "cope",
            **{key.replace("__", "."): value for key, value in changes.items()},
        }
        for iteration, wins in enumerate(curve):
            for each in wins.split():
                tries = [
                    scripted(t, success=won == "1") for t, won in zip(tasks, each, strict=True)
                ]
                append_episodes(out / f"episodes/eval-{iteration:05}.jsonl", tries)
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items()]
        (out / "config.toml").write_text("".join(lines))
        row = {
            "version": 1,
            "task_set": "train",
            "episodes": played,
            "seconds": 5,
            "seconds_forecast": int(algorithm == "cope"),
        }
        rows = [json.dumps(row | {"iteration": n}) + "\n" for n in range(1, len(curve))]
        (out / "metrics.jsonl").write_text("".join(rows))
        return out

    return write


@pytest.fixture
def experiment(run):
    return [
        run("cope", 1, ["0000", "1110", "1111"]),
        run("cope", 0, ["0000", "1110", "1110"]),
        run("grpo", 0, ["0000", "1000", "1000"]),
        run("grpo", 1, ["0000", "1000", "1110"]),
    ]


def compared(paths, baseline=None, target=None):
    return compare([read_run(path) for path in paths], baseline, target)


@pytest.mark.parametrize("phase", ["wia", "prediction", "hindsight", "objective", "revision"])
def test_overhead_counts_every_phase_of_a_method(run, phase):
    folder = run("role-agent", 0, ["0000", "1000"])
    row = json.loads((folder / "metrics.jsonl").read_text())
    row |= {"seconds_sampling": 1, "seconds_log_probs": 1, "seconds_update": 2}
    (folder / "metrics.jsonl").write_text(json.dumps(row | {f"seconds_{phase}": 1}) + "\n")
    assert compared([folder]).arms[0].overhead == 0.25


@pytest.mark.parametrize(
    ("missing", "warns"),
    [([0, 1, 1, 0.9], True), ([1, 1, 1, None], True), ([1, 1, 1, 0.1], False), ([None] * 4, False)],
)
def test_a_run_that_never_learnt_to_predict_is_named(run, missing, warns):
    folder = run("role-agent", 0, ["0000"] * 5)
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    rows = [row | {"predictions_missing": each} for row, each in zip(rows, missing, strict=True)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    warnings = compared([folder]).warnings
    assert any("WIA had little" in each and str(folder) in each for each in warnings) == warns


def test_a_comparison_worked_on_paper(experiment):
    result = compared(experiment)
    cope, grpo = result.arms
    assert (result.baseline, result.target, result.warnings) == ("grpo", 0.5, ())
    assert [each.mean for each in cope.curve.values()] == [0, 0.75, 0.875]
    assert grpo.curve[200].margin == pytest.approx(12.706 * 0.25)
    # Seed 0 gains 1/2 and seed 1 gains 1/4; pairing in the order given would make it 3/4 and 0.
    assert (cope.difference.mean, cope.difference.margin) == pytest.approx((0.375, 12.706 / 8))
    assert cope.curve_difference.mean == (0.5 + 0.375) / 2 and grpo.difference is None
    assert (cope.episodes_to_target, grpo.episodes_to_target) == pytest.approx((100 / 1.5, 200))
    assert (cope.overhead, grpo.overhead) == (0.25, 0)
    assert [arm.episodes_to_target for arm in compared(experiment, target=0.8).arms] == [
        pytest.approx(140),
        None,
    ]


def test_every_try_at_a_task_counts(run):
    paths = [run("grpo", 0, ["0000", "1000"]), run("cope", 0, ["0000", "1111 1110 1100 0000"])]
    cope = compared(paths).arms[1]
    assert (cope.end.mean, cope.difference.mean) == (9 / 16, 5 / 16)


def test_an_arm_that_plays_more_in_an_iteration_is_compared_at_equal_episodes(run):
    """Both gain a task in 100 episodes, so neither is ahead."""
    plain = run("grpo", 0, ["0000", "1000", "1100", "1110", "1111"])
    twice = run("gigpo", 0, ["0000", "1100", "1111"], played=200)
    result = compared([plain, twice])
    assert (result.arms[1].difference.mean, result.arms[1].curve_difference.mean) == (0, 0)
    assert not any("budget" in warning for warning in result.warnings)
    # After 250 episodes, the plain run is half way between two evaluations.
    longer = compared([plain, run("gigpo", 0, ["0000", "1110", "1111"], played=250)])
    assert longer.arms[1].curve_difference.mean == 0.75 - 0.625
    assert any("budget of training episodes: 400 in" in each for each in longer.warnings)


@pytest.mark.parametrize(
    ("more", "warns"), [({"rollout__tasks": 26}, True), ({"played": 104}, False)]
)
def test_only_dynamic_sampling_may_be_a_little_off_its_budget(run, more, warns):
    paths = [run("grpo", 0, ["0000", "1000"]), run("gigpo", 0, ["0000", "1000"], **more)]
    assert any("budget" in warning for warning in compared(paths).warnings) == warns


def test_a_run_with_dynamic_sampling_does_not_excuse_a_gap_between_others(run):
    outcomes = ["0000", "1000"]
    paths = [run("grpo", 0, outcomes), run("gigpo", 0, outcomes, rollout__tasks=26)]
    paths.append(run("g2po", 0, outcomes, played=104))
    assert any("budget" in warning for warning in compared(paths).warnings)


def test_runs_are_paired_by_task_id_and_not_by_order(run):
    paths = [run("grpo", seed, ["1100"]) for seed in (0, 1)]
    paths += [run("cope", seed, ["0011"], tasks="dcba") for seed in (0, 1)]
    assert compared(paths).arms[1].difference.margin == 0


def test_a_gain_on_the_same_task_in_every_seed_is_still_uncertain():
    table = np.tile([1.0] + [0.0] * 9, (3, 1))
    assert over_seeds(table.mean(axis=1)).margin == pytest.approx(0)
    assert over_seeds_and_tasks(table).margin == pytest.approx(2.262 * 0.1, rel=1e-3)


def test_seeds_that_agree_by_luck_do_not_give_a_narrow_interval():
    """Each seed wins another task of three. The residual variance is 1/2, over 9 episodes."""
    assert over_seeds_and_tasks(np.eye(3)).margin == pytest.approx(4.303 * (0.5 / 9) ** 0.5)


@pytest.mark.parametrize(
    ("of_seeds", "of_tasks"), [(0.0, 0.0), (0.3, 0.0), (0.05, 1.0), (0.1, 0.5)]
)
def test_intervals_cover_the_truth(of_seeds, of_tasks):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        table = rng.normal(0, of_seeds, (3, 1)) + rng.normal(0, of_tasks, 60)
        estimate = over_seeds_and_tasks(table + rng.normal(0, 0.5, (3, 60)))
        covered.append(abs(estimate.mean) <= estimate.margin)
    assert 0.93 < np.mean(covered) < 0.999


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 5, 6, 9, 30, 299])
def test_student_t_leaves_five_percent_outside(degrees):
    x = np.linspace(0, student_t(degrees), 20_000)
    scale = math.exp(math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2))
    density = scale / math.sqrt(degrees * math.pi) * (1 + x**2 / degrees) ** (-(degrees + 1) / 2)
    assert 2 * density.mean() * x[-1] == pytest.approx(0.95, abs=3e-4)


def test_a_setting_that_an_earlier_release_lacked_splits_no_arm(run):
    later = {"rollout__staleness": 0, "advantage__prediction_weight": 0.1}
    paths = [run("gigpo", 0, ["0000"]), run("gigpo", 1, ["0000"], **later)]
    assert [(arm.name, arm.seeds) for arm in compared(paths).arms] == [("gigpo", (0, 1))]


def test_arms_are_named_by_what_sets_them_apart(run):
    wia = {"wia__enabled": True, "wia__horizon": 3}
    paths = [
        run("gigpo", 0, ["0000"], wia__horizon=9, save_every=1),
        run("gigpo", 1, ["0000"]),
        run("gigpo", 0, ["0000"], **wia),
        run("gigpo", 0, ["0000"], **wia, aiw__enabled=True),
        run("gigpo", 0, ["0000"], **{**wia, "wia__horizon": 1}),
    ]
    assert [(arm.name, arm.seeds) for arm in compared(paths).arms] == [
        ("gigpo", (0, 1)),
        ("gigpo+wia", (0,)),
        ("role-agent", (0,)),
        ("gigpo+wia wia.horizon=1", (0,)),
    ]
    warm = run("gigpo", 0, ["0000"], model__name="tiny")
    assert compared([warm, *paths]).arms[1].seeds == (0, 1)
    assert compared([*paths, run("grpo", 0, ["0000"], prompt__history=1)]).baseline.startswith(
        "grpo"
    )
    models = [run("grpo", seed, ["0000"], model__name=f"org/{seed}") for seed in (0, 1)]
    assert [arm.name for arm in compared(models).arms] == ["grpo", "grpo model.name=org/1"]


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"curve": ["000"] * 3, "tasks": "abc"}, "differ in held-out task set: 4 of tests"),
        ({"tasks": "abcx"}, "Only the 3 held-out tasks"),
        ({"tasks": "wxyz"}, "cannot be paired"),
        ({"rollout__tasks": 50}, "differ in budget of training episodes: 200 in"),
        ({"env__games": 7}, "differ in training task set"),
        ({"env__max_episode_steps": 7}, "step limit"),
        ({"iterations": 9}, "Not finished"),
        ({}, "differ in their seeds"),
        ({}, "One seed gives no interval: gigpo"),
    ],
)
def test_unequal_runs_are_warned_of(experiment, run, change, warning):
    odd = run("gigpo", 0, **{"curve": ["0000"] * 3, **change})
    assert warning in " ".join(compared([*experiment, odd]).warnings)


def invoke(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


def test_the_command_prints_a_table_and_draws_a_plot(experiment, run, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    Path("compare.png").write_text("mine")
    output = invoke(*experiment, "compare.png").output
    cells = [cell.strip() for cell in output.splitlines()[2].split("|")[1:-1]]
    assert cells[:5] == ["cope", "2", "0.0", "87.5 ± 158.8", "+37.5 ± 158.8"]
    assert cells[6:] == ["67 (0.33)", "25.0%"]
    assert Path("compare.png").read_text() == "mine"
    assert "The page is in compare.html" in output and "cope" in Path("compare.html").read_text()
    assert Path("compare-2.png").read_bytes().startswith(b"\x89PNG")

    odd = run("grpo", 0, ["0000"] * 3, prompt__style="$\\x$ | \x1b[2J <b>")
    result = invoke(*experiment, odd, "--plot", "curves.svg")
    assert result.exit_code == 0 and "\x1b" not in result.output and "Warning: " in result.output
    assert "cope" in Path("curves.svg").read_text() and "<b>" not in Path("curves.svg").read_text()


def test_bad_input_is_named(experiment, tmp_path):
    first = experiment[0]
    assert "is not a run's folder" in invoke(tmp_path).output
    assert "same settings and seed" in invoke(first, first).output
    assert "Did you mean 'grpo'" in invoke(*experiment, "--baseline", "grp").output
    assert "an .html file" in invoke(first, "--out", first / "config.toml").output
    assert "a fraction" in invoke(first, "--target", "70").output
    with (first / "metrics.jsonl").open("a") as log:
        log.write('{"version": 1, "seco')
    assert read_run(first).seconds == 10
    (first / "metrics.jsonl").write_text("{}\n")
    assert "metrics.jsonl, line 1, is not" in invoke(first).output


def test_an_unfinished_seed_does_not_hold_its_arm_back(experiment, run):
    behind = run("cope", 2, ["0000"], iterations=2)
    result = compared([*experiment, behind])
    assert result.arms[0].end.mean == 0.875 and result.arms[0].seeds == (0, 1)
    assert result.warnings == (f"Not finished, and so left out: {behind}.",)


def test_an_arm_that_has_only_started_has_no_end(run):
    _, started = compared(
        [run("grpo", 0, ["0000", "1110"]), run("cope", 0, ["0000"], iterations=1)]
    ).arms
    assert started.end is None and started.difference is None


def test_with_unequal_seeds_the_difference_is_that_of_the_ends(run):
    ours = [run("cope", seed, ["0000", wins]) for seed, wins in enumerate(["1000", "1111", "1111"])]
    theirs = [run("grpo", seed, ["0000", "1100"]) for seed in (0, 1)]
    cope, grpo = compared(ours + theirs).arms
    assert cope.difference.mean == pytest.approx(cope.end.mean - grpo.end.mean)
    assert not cope.difference.beyond_noise


def test_an_arm_that_was_given_fewer_seeds_is_paired_on_those(experiment, run):
    cope, grpo = [*map(read_run, experiment[:2])], [*map(read_run, experiment[2:])]
    more = {"cope": cope, "grpo": [*grpo, read_run(run("grpo", 2, ["0000"] * 3))]}
    result = compare_arms(more, "grpo", None, {"cope": [0, 1], "grpo": [0, 1, 2]})
    ours, alone = result.arms[0], compared(experiment).arms[0]
    assert (ours.difference, ours.curve_difference) == (alone.difference, alone.curve_difference)
    assert result.arms[1].end.mean == pytest.approx(1 / 3) and not result.warnings
    # A seed that was planned and failed is another matter.
    result = compare_arms(more, "grpo", None, {"cope": [0, 1, 2], "grpo": [0, 1, 2]})
    assert "differ in their seeds" in result.warnings[0]


def test_hindsight_sets_runs_apart_without_the_curriculum(run):
    paths = [run("g2po", 0, ["1100"], aiw__hindsight=weight) for weight in (0, 0.08, 0.2)]
    names = [arm.name for arm in compared(paths).arms]
    assert names == ["g2po", "g2po+hindsight", "g2po+hindsight aiw.hindsight=0.2"]
