import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import ALFWORLD, generated, play_expert, write_game

from agentgym_roleagent.envs.alfworld import TASK_TYPES

INFO_TYPES = {
    "task_id": str,
    "task": str,
    "admissible_actions": tuple,
    "valid": bool,
    "success": bool,
    "score": float,
}


def test_passes_gymnasiums_checker():
    check_env(generated().unwrapped)


def test_only_the_winning_step_is_rewarded_and_info_types_never_vary():
    env = generated()
    task = env.unwrapped.tasks[0]
    commands, _ = play_expert(env, task.id)
    observation, first = env.reset(options={"task_id": task.id})
    results = [env.step(command) for command in ["dance", *commands]]
    assert observation.endswith(f"Your task is to: {task.description}")
    assert [result[1:4] for result in results] == [
        *[(0.0, False, False)] * len(commands),
        (1.0, True, False),
    ]
    assert [result[4]["valid"] for result in results] == [False] + [True] * len(commands)
    for info in [first, *(result[4] for result in results)]:
        assert {key: type(value) for key, value in info.items()} == INFO_TYPES
    assert env.step("look")[1] == 0.0


def test_an_episode_is_truncated_after_50_steps():
    env = generated()
    env.reset(seed=0)
    assert [env.step("look")[3] for _ in range(50)] == [False] * 49 + [True]


def test_a_transcript_does_not_depend_on_earlier_episodes_or_on_threads():
    env = generated(size="small")
    task_id = env.unwrapped.tasks[5].id
    commands, _ = play_expert(env, task_id)

    def replay(env):
        return [env.reset(options={"task_id": task_id}), *map(env.step, commands)]

    expected = replay(env)
    with ThreadPoolExecutor(8) as pool:
        assert (
            list(pool.map(replay, [generated(size="small") for _ in range(16)])) == [expected] * 16
        )


def test_the_seed_chooses_the_task():
    env = generated()
    ids = [env.reset(seed=seed)[1]["task_id"] for seed in (0, 1, 0)]
    assert ids[0] == ids[2] != ids[1]


def test_without_official_games_it_plays_generated_ones_and_warns_once():
    with pytest.warns(UserWarning, match="roleagent data download alfworld") as caught:
        env = gymnasium.make(ALFWORLD)
        gymnasium.make(ALFWORLD)
    assert len(caught) == 1
    assert env.unwrapped.task_set == "generated/full/train"
    assert all(task.id.startswith("generated/") for task in env.unwrapped.tasks)
    assert {task.kind for task in env.unwrapped.tasks} == set(TASK_TYPES)


def test_official_games_are_the_default_where_installed(tmp_path, monkeypatch):
    write_game(tmp_path / ".cache/alfworld")
    write_game(tmp_path / "elsewhere", "trial_2")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "elsewhere"))
    assert gymnasium.make(ALFWORLD).reset()[1]["task_id"].endswith("trial_2")
    monkeypatch.delenv("ALFWORLD_DATA")
    assert gymnasium.make(ALFWORLD).reset()[1]["task_id"].endswith("trial_1")


@pytest.mark.parametrize("options", [{"split": "train"}, {"data_dir": "no/such/folder"}])
def test_missing_official_games_are_an_error(options):
    with pytest.raises(FileNotFoundError, match="roleagent data download alfworld"):
        gymnasium.make(ALFWORLD, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "valid_unsen"}, "Did you mean 'valid_unseen'"),
        ({"split": "train"}, "size and games are for generated splits"),
        ({"data_dir": "."}, "data_dir is for official splits"),
        ({"size": "huge"}, "size must be one of"),
        ({"games": 0}, "games must be a positive"),
        ({"engine": "fast"}, "engine must be one of native, textworld"),
        ({"task_types": ["pick_and_place"]}, "Did you mean 'pick_and_place_simple'"),
        ({"task_types": []}, "task_types is empty"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        generated(**options)


def test_bad_reset_options_and_actions_are_named():
    env = generated()
    env.reset(seed=0)
    with pytest.raises(TypeError, match="must be a str; got 3"):
        env.step(3)
    with pytest.raises(ValueError, match="no task 'x' in generated/tiny/test"):
        env.reset(options={"task_id": "x"})
    with pytest.raises(ValueError, match="Did you mean 'task_id'"):
        env.reset(options={"taskid": "x"})


def test_the_task_type_filter_shows_in_the_task_set():
    env = generated(task_types="look_at_obj_in_light").unwrapped
    assert {task.kind for task in env.tasks} == {"look_at_obj_in_light"}
    assert env.task_set == "generated/tiny/test[look_at_obj_in_light]"


def assert_warns_once_of(env, wrong, right):
    env.reset(seed=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert env.step(right)[0] == "Nothing happens."
        assert not caught
        assert [env.step(wrong)[0] for _ in range(2)] == ["Nothing happens."] * 2
    [warning] = caught
    assert f"no {wrong.split()[0]!r} command" in str(warning.message)


def test_put_in_a_move_game_warns_once():
    assert_warns_once_of(generated(), "put cd 1 in/on desk 1", "move cd 1 to desk 1")


def test_move_in_a_put_game_warns_once(test_data):
    env = gymnasium.make(ALFWORLD, data_dir=test_data / "alfworld-put", split="valid_seen")
    assert_warns_once_of(env, "move cd 1 to desk 1", "put cd 1 in/on desk 1")


def test_playing_under_the_wrappers_imports_no_extra():
    code = f"""
import sys, gymnasium, agentgym_roleagent.cli
env = agentgym_roleagent.wrappers.wrap(gymnasium.make({ALFWORLD!r}), wia={{}})
env.reset(seed=0), env.step("look")
assert not {{"torch", "transformers", "pydantic", "textworld"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "textworld", None)
    with pytest.raises(ImportError, match=r"\[textworld\]"):
        generated(engine="textworld")
