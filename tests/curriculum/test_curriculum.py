import copy
import json
import pickle

import numpy as np
import pytest
from helpers import scripted
from hypothesis import given
from hypothesis import strategies as st

from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.types import Task

TASKS = [
    Task(f"{verb}-{thing}-{room}", f"{verb} the {thing}", verb)
    for verb in ("heat", "cool", "wash", "hide")
    for thing in ("egg", "mug", "pan", "cup", "pot", "jar", "tin", "bowl")
    for room in range(5)
]
EVEN = 1 / len(TASKS)


def share(curriculum, kind):
    return curriculum.probabilities()[[task.kind == kind for task in curriculum.tasks]].sum()


def test_one_failure_worked_on_paper():
    """Nothing is like "a", so it keeps all of a priority of 1: 0.5 * 1 / (1 + 8 / 8) = 0.25."""
    curriculum = Curriculum(["a", "b", "c", "d", "e"], floor=0.5, half_life=8)
    curriculum.update([scripted("a")])
    assert curriculum.probabilities() == pytest.approx([0.4, 0.15, 0.15, 0.15, 0.15])
    for _ in range(8):
        curriculum.update([scripted("b", success=True)])
    # It has halved: 0.5 * 0.5 / (0.5 + 1) = 1/6.
    assert curriculum.probabilities() == pytest.approx([1 / 3, *[1 / 6] * 4])
    curriculum.update([scripted("a", success=True)])
    assert curriculum.probabilities() == pytest.approx([0.2] * 5)


@pytest.mark.parametrize(("wins", "priority", "success"), [(0, 1, 0), (2, 0.5, 0.25)])
def test_fading_in_worked_on_paper(tmp_path, wins, priority, success):
    """One attempt is a half-life, so recent success is half of the share that it won."""
    settings = {"fade_in": True, "floor": 0.5, "half_life": 1}
    curriculum, loaded = (Curriculum(["a", "b", "c", "d", "e"], **settings) for _ in range(2))
    curriculum.update([scripted("a", success=number < wins) for number in range(4)])
    steered = success**2 * 0.5 * priority / (priority + 1 / 8)
    assert curriculum.probabilities()[0] == pytest.approx(0.2 + 0.8 * steered)
    curriculum.save(tmp_path / "curriculum.json")
    loaded.load(tmp_path / "curriculum.json")
    assert loaded.probabilities().tolist() == curriculum.probabilities().tolist()


def test_a_failure_raises_untried_tasks_of_its_kind_and_no_others():
    curriculum = Curriculum(TASKS)
    [failure] = curriculum.update([scripted(TASKS[0]), scripted(TASKS[1], success=True)])
    assert (failure.task_id, failure.analyst) == (TASKS[0].id, "rules")
    probabilities = curriculum.probabilities()
    raised = [task for task, p in zip(TASKS, probabilities, strict=True) if p > EVEN]
    assert len(raised) > 10 and {task.kind for task in raised} == {"heat"}
    assert TASKS[1] not in raised and probabilities.argmax() == 0


def test_the_library_recalls_another_kind_that_failed_in_the_same_way():
    def gain(earlier_commands):
        curriculum = Curriculum(TASKS, half_life=0.01, max_share=1)
        curriculum.update([scripted(TASKS[40], earlier_commands)])
        curriculum.update([scripted(TASKS[0], ["", ""])])
        return curriculum.probabilities()[40] / curriculum.probabilities().min()

    assert gain(["", ""]) > 2 and gain(["look", "wait"]) == pytest.approx(1)


def test_tasks_without_kinds_are_steered_by_their_words():
    tasks = [Task(task.id, task.description, "") for task in TASKS]
    curriculum = Curriculum(tasks)
    curriculum.update([scripted(task) for task in tasks[:40:2]])
    assert curriculum.probabilities()[:40].sum() > 0.4


def test_a_group_that_mostly_wins_counts_for_less():
    def heat_share(wins):
        curriculum = Curriculum(TASKS)
        curriculum.update([scripted(TASKS[0], success=number < wins) for number in range(4)])
        return share(curriculum, "heat")

    assert heat_share(0) > heat_share(3) > heat_share(4) == pytest.approx(0.25)


@given(
    st.lists(st.lists(st.tuples(st.integers(0, 49), st.booleans()), max_size=8), max_size=8),
    st.floats(0.05, 1),
    st.floats(0.007, 1),
    st.floats(0.1, 100),
)
def test_the_floor_the_cap_and_the_capacity_always_hold(batches, floor, cap, half_life):
    curriculum = Curriculum(TASKS, floor=floor, max_share=cap, half_life=half_life, capacity=5)
    for batch in batches:
        curriculum.update([scripted(TASKS[row], success=won) for row, won in batch])
        p = curriculum.probabilities()
        assert p.sum() == pytest.approx(1)
        assert floor * EVEN - 1e-12 <= p.min() <= p.max() <= cap + 1e-12
        assert len(curriculum.failures) <= 5


def test_a_task_that_always_fails_is_capped_and_fills_one_place_in_the_library():
    curriculum = Curriculum(TASKS, capacity=3)
    for task in [*TASKS[1:5], *[TASKS[0]] * 200]:
        curriculum.update([scripted(task)])
    assert EVEN * 3 < curriculum.probabilities()[0] <= EVEN * 4
    assert [each.task_id for each in curriculum.failures] == [TASKS[row].id for row in (3, 4, 0)]


def test_draws_are_distinct_seeded_and_follow_the_probabilities():
    curriculum = Curriculum(TASKS)
    curriculum.update([scripted(task) for task in TASKS[:20]])
    assert len({*curriculum.draw(160)}) == 160
    assert curriculum.draw(8, seed=1) == curriculum.draw(8, seed=1) != curriculum.draw(8, seed=2)
    rng = np.random.default_rng(0)
    drawn = [curriculum.draw(seed=rng)[0].kind == "heat" for _ in range(2000)]
    assert share(curriculum, "heat") > 0.5
    assert np.mean(drawn) == pytest.approx(share(curriculum, "heat"), abs=0.04)


def test_a_saved_curriculum_goes_on_exactly(tmp_path):
    first, second = Curriculum(TASKS), Curriculum(TASKS)
    first.update([scripted(task, success=row % 3 == 0) for row, task in enumerate(TASKS[:60])])
    first.save(tmp_path / "saved.json")
    second.load(tmp_path / "saved.json")
    third = pickle.loads(pickle.dumps(first))
    for curriculum in (first, second, third):
        curriculum.update([scripted(TASKS[70]), scripted(TASKS[2])])
    for other in (second, third):
        assert other.probabilities().tolist() == first.probabilities().tolist()
        assert (other.failures, other.counts) == (first.failures, first.counts)
    assert copy.deepcopy(first) is first


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "its version is 2"),
        ({"task_digest": "0", "tasks": 9}, "another set, with 9 tasks"),
        ({"priority": {TASKS[0].id: -1}}, "out of range"),
        ({"priority": {"x": 1}}, "'x' is not one of"),
        ({"solved": []}, r"solved cannot be \[\]"),
    ],
)
def test_a_wrong_file_is_refused_and_changes_nothing(tmp_path, change, message):
    curriculum, path = Curriculum(TASKS), tmp_path / "saved.json"
    curriculum.save(path)
    path.write_text(json.dumps({**json.loads(path.read_text()), **change}))
    curriculum.update([scripted(TASKS[0])])
    with pytest.raises(ValueError, match=rf"saved\.json.*{message}"):
        curriculum.load(path)
    assert curriculum.failures and share(curriculum, "heat") > 0.25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tasks": []}, "tasks must hold"),
        ({"tasks": "abc"}, "tasks must hold"),
        ({"tasks": [1, 2]}, "tasks must hold"),
        ({"tasks": ["a", "a"]}, "'a' is there 2 times"),
        ({"floor": 0}, "floor must be above 0"),
        ({"half_life": float("nan")}, "half_life"),
        ({"max_share": 0.001}, "above an even share, 1/160"),
        ({"capacity": 0}, "capacity"),
        ({"taxonomy": "alfwold"}, "Did you mean 'alfworld'"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Curriculum(**{"tasks": TASKS, **arguments})


def test_a_batch_with_a_held_out_episode_is_refused_whole():
    curriculum = Curriculum(TASKS)
    with pytest.raises(ValueError, match="'other' is not one of the curriculum's"):
        curriculum.update([scripted(TASKS[0]), scripted("other")])
    assert not curriculum.failures and share(curriculum, "heat") == pytest.approx(0.25)


@pytest.mark.parametrize("tasks", [["only"], ["", "?"], ["洗う", "温める", "冷やす"]])
def test_odd_task_sets(tasks):
    curriculum = Curriculum(tasks)
    for _ in range(2):
        curriculum.update([scripted(tasks[0]), scripted(tasks[-1], [])])
    assert curriculum.probabilities().sum() == pytest.approx(1) and curriculum.update([]) == []
