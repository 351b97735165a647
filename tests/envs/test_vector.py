"""Each env of a Gymnasium vector env can be given its own task."""

import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from helpers import ALFWORLD, generated, make

from agentgym_roleagent.wrappers import AgentInWorld, wrap

MODES = ["sync", "async"]
STACKS = {
    "bare": [],
    "wrap": [wrap],
    "AgentInWorld": [AgentInWorld],
    "wrap with aiw": [lambda env: wrap(env, wia={}, editact={}, aiw={})],
    "AgentInWorld inside": [AgentInWorld, gymnasium.wrappers.RecordEpisodeStatistics],
}
# An async vector env logs a worker's error as a warning before it raises it.
quiet_workers = pytest.mark.filterwarnings("ignore:.*ERROR")


@pytest.fixture
def ids():
    return [task.id for task in generated().unwrapped.tasks]


def vector(mode, stack="bare", **vector_kwargs):
    """Three envs, whose episodes last one step."""
    options = {"split": "generated/test", "size": "tiny", "max_episode_steps": 1}
    venv = gymnasium.make_vec(ALFWORLD, 3, mode, vector_kwargs, STACKS[stack], **options)
    return contextlib.closing(venv)


def tasks_after_reset(venv, **arguments):
    return list(venv.reset(**arguments)[1]["task_id"])


def tasks_after_autoreset(venv):
    actions = ("look",) * venv.num_envs
    *_, truncated, info = venv.step(actions)
    assert truncated.all()
    if venv.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP:
        *_, info = venv.step(actions)
    return list(info["task_id"])


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("mode", MODES)
def test_each_env_keeps_its_task_until_it_is_changed(mode, stack, ids):
    with vector(mode, stack) as venv:
        venv.set_attr("assigned_task", [ids[4], ids[2], None])
        assert venv.get_attr("assigned_task") == (ids[4], ids[2], None)
        played = [tasks_after_reset(venv, seed=0)]
        played += [tasks_after_autoreset(venv) for _ in range(4)]
        played += [tasks_after_reset(venv, seed=1)]
        first, second, free = map(set, zip(*played, strict=True))
        assert (first, second) == ({ids[4]}, {ids[2]})
        assert len(free) > 1

        venv.set_attr("assigned_task", [None, ids[0], ids[1]])
        played = [tasks_after_autoreset(venv) for _ in range(4)]
        free, second, third = map(set, zip(*played, strict=True))
        assert (second, third) == ({ids[0]}, {ids[1]})
        assert len(free) > 1


@pytest.mark.parametrize("mode", MODES)
def test_an_autoreset_within_the_last_step_keeps_the_tasks(mode, ids):
    with vector(mode, autoreset_mode=AutoresetMode.SAME_STEP) as venv:
        venv.set_attr("assigned_task", ids[:3])
        venv.reset(seed=0)
        assert tasks_after_autoreset(venv) == ids[:3]


@pytest.mark.parametrize("stack", ["bare", "wrap with aiw"])
@pytest.mark.parametrize("mode", MODES)
def test_an_option_overrides_the_assignment_for_one_episode(mode, stack, ids):
    with vector(mode, stack) as venv:
        venv.set_attr("assigned_task", ids[:3])
        assert tasks_after_reset(venv, options={"task_id": ids[5]}) == [ids[5]] * 3
        assert tasks_after_autoreset(venv) == ids[:3]


@pytest.mark.parametrize("name", ["WebShop", "SearchQA"])
def test_a_single_env_takes_an_assignment_too(name):
    with make(name) as env:
        task = env.unwrapped.tasks[-1]
        env.set_wrapper_attr("assigned_task", task.id)
        assert {env.reset(seed=seed)[1]["task_id"] for seed in range(3)} == {task.id}


def test_the_curriculum_learns_from_an_assigned_task(ids):
    env = AgentInWorld(generated(max_episode_steps=1))
    env.set_wrapper_attr("assigned_task", ids[3])
    env.reset(seed=0)
    env.step("look")
    assert [failure.task_id for failure in env.curriculum.failures] == [ids[3]]


@quiet_workers
@pytest.mark.parametrize("stack", ["bare", "wrap with aiw"])
@pytest.mark.parametrize("mode", MODES)
def test_a_list_of_ids_as_an_option_is_told_the_way(mode, stack, ids):
    with vector(mode, stack) as venv, pytest.raises(ValueError, match=r'set_attr\("assigned_task"'):
        venv.reset(options={"task_id": ids[:3]})


def test_an_array_of_ids_is_told_to_be_a_list(ids):
    # Gymnasium deals out a list or a tuple, but gives the whole of an array to every env.
    with vector("sync") as venv:
        venv.set_attr("assigned_task", np.array(ids[:3]))
        with pytest.raises(ValueError, match="with a list"):
            venv.reset()


@quiet_workers
@pytest.mark.parametrize("stack", ["bare", "wrap with aiw"])
@pytest.mark.parametrize("mode", MODES)
def test_an_unknown_id_is_named(mode, stack, ids):
    with vector(mode, stack) as venv:
        venv.set_attr("assigned_task", [ids[0], "no-such-task", None])
        with pytest.raises(ValueError, match="There is no task 'no-such-task' in generated/"):
            venv.reset()
