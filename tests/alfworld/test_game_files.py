import collections

import gymnasium
import pytest
from helpers import ALFWORLD, alfworld_logic, kitchen, write_game

from agentgym_roleagent.envs.alfworld import TASK_TYPES, UnsupportedGameError, dataset


def trials(data_dir):
    tasks = gymnasium.make(ALFWORLD, data_dir=data_dir).unwrapped.tasks
    return [task.id.rpartition("/")[2] for task in tasks]


@pytest.mark.parametrize(
    ("folder", "split", "count"),
    [
        ("alfworld-put", "train", 3553),
        ("alfworld-put", "valid_seen", 140),
        ("alfworld-put", "valid_unseen", 134),
        ("alfworld-move", "valid_seen", 140),
        ("alfworld-move", "valid_unseen", 134),
    ],
)
def test_official_splits(test_data, folder, split, count):
    env = gymnasium.make(ALFWORLD, data_dir=test_data / folder, split=split).unwrapped
    assert len({task.id for task in env.tasks}) == len(env.tasks) == count
    assert set(collections.Counter(task.kind for task in env.tasks)) == set(TASK_TYPES)
    assert (test_data / folder / "json_2.1.1" / env.tasks[0].id / "game.tw-pddl").is_file()
    assert env.task_set == f"alfworld/{split}"


def test_games_not_marked_solvable_and_stray_files_are_left_out(tmp_path):
    game = write_game(tmp_path, "b")
    write_game(tmp_path, "a")
    write_game(tmp_path, "c", solvable=False)
    write_game(tmp_path, "d", solvable=None)
    for folder in game.parents[1:3]:
        (folder / ".DS_Store").touch()
    assert trials(tmp_path) == ["a", "b"]


def test_the_index_saves_reading_and_follows_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_game(tmp_path, "a")
    assert trials(tmp_path) == ["a"]

    dataset._load_tasks.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(dataset, "read_game", None)
        assert trials(tmp_path) == ["a"]

    write_game(tmp_path, "a", solvable=False)
    write_game(tmp_path, "b")
    assert trials(tmp_path) == ["b"]

    [index] = (tmp_path / "cache").rglob("*.json")
    index.write_text('{"version": 1, "fil')
    dataset._load_tasks.cache_clear()
    assert trials(tmp_path) == ["b"]


def test_an_unwritable_cache_is_no_obstacle(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(write_game(tmp_path)))
    assert trials(tmp_path) == ["trial_1"]


@pytest.mark.parametrize("content", ["", '{"pddl_domain": "(def', "[]", '{"grammar": 1}'])
def test_a_damaged_game_file_is_named(tmp_path, content):
    write_game(tmp_path).write_text(content)
    with pytest.raises(ValueError, match=r"trial_1.game\.tw-pddl is not a game file"):
        trials(tmp_path)


def test_a_data_dir_one_level_too_deep_is_explained(tmp_path):
    write_game(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"the folder that holds json_2\.1\.1"):
        trials(tmp_path / "json_2.1.1")


@pytest.mark.parametrize(
    ("key", "old", "new", "cause"),
    [
        ("pddl_domain", "(heatable ?o)", "(coolable ?o)", "domain"),
        ("grammar", "You pick up", "You grab", "grammar"),
        ("grammar", "UNKNOWN GOAL", "#look.feedback#", "task description"),
        ("pddl_problem", "(isHot ?o)", "(isHot ?o) (isClean ?o)", "goal"),
        ("pddl_problem", "(:init", "(:init (holdsAny agent1)", r"fact \(holdsany agent1\)"),
        ("pddl_problem", "(:init", "(:init (objecttype apple_bar_a bowltype)", "one objecttype"),
    ],
)
def test_an_unknown_game_is_refused_naming_the_other_engine(tmp_path, key, old, new, cause):
    domain, grammar = alfworld_logic()
    text = {"pddl_domain": domain, "grammar": grammar, "pddl_problem": kitchen()}[key]
    write_game(tmp_path, **{key: text.replace(old, new)})
    with pytest.raises(UnsupportedGameError, match=f'{cause}.*engine="textworld"'):
        gymnasium.make(ALFWORLD, data_dir=tmp_path).reset()


def test_the_official_engine_plays_a_refused_game(tmp_path):
    write_game(tmp_path, grammar=alfworld_logic()[1].replace("You arrive at", "You reach"))
    env = gymnasium.make(ALFWORLD, data_dir=tmp_path, engine="textworld")
    env.reset()
    assert env.step("go to fridge 1")[0].startswith("You reach fridge 1.")
