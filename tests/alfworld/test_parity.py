"""The native engine against the official one."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import write_game

from benchmarks.parity.alfworld_parity import make, pick_games, random_command, script, transcript

pytest.importorskip("textworld")
pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:This game's grammar")]


def assert_same_play(task_id, random_steps, **options):
    native, official = make("native", **options), make("textworld", **options)
    commands = script(native, task_id, random_steps)
    played = transcript(native, task_id, commands)
    assert played == transcript(official, task_id, commands)
    # The comparison must reach a win, unless the player is stuck with what nothing will take.
    held = native.step("inventory")[0]
    assert played[-1][-1]["success"] or "teddybear" in held or "papertowelroll" in held


@pytest.fixture(scope="module")
def official_games(test_data):
    return pick_games([test_data / "alfworld-put", test_data / "alfworld-move"], 36)


@pytest.mark.parametrize("number", range(36))
def test_official_games_in_both_grammars_and_all_task_types(official_games, number):
    data_dir, task_id = official_games[number]
    assert_same_play(task_id, 20, data_dir=data_dir, split=task_id.partition("/")[0])


@pytest.mark.parametrize("number", range(6))
def test_generated_games_follow_the_official_rules(number):
    options = {"split": "generated/test", "size": "small"}
    assert_same_play(make("native", **options).unwrapped.tasks[number].id, 20, **options)


QUIRKS = [
    ("look", "You are in the middle of a room. Looking quickly around you, you see nothing."),
    ("go to drawer 2", "You arrive at drawer 2. The drawer 2 is closed."),
    ("go to countertop 1", "Nothing happens."),
    ("examine knife 1", "Nothing happens."),
    ("take apple 3 from countertop 1", "You pick up the apple 3 from the countertop 1."),
    ("open drawer 2", "You open the drawer 2. The drawer 2 is open. In it, you see a apple 3."),
    ("move apple 3 to drawer 2", "You move the apple 3 to the drawer 2."),
    ("look", "You are facing the countertop 1, and drawer 2. Next to it, you see a apple 3."),
    ("take knife 1 from countertop 1", "You pick up the knife 1 from the countertop 1."),
    ("slice tomato 1 with knife 1", "Nothing happens."),
    ("go to drawer 1", "You arrive at drawer 1. The drawer 1 is closed."),
    ("slice tomato 1 with knife 1", "You sliced the tomato 1 with the knife 1."),
    ("use desklamp 1", "You turn on the desklamp 1."),
    ("use desklamp 1", "You turn on the desklamp 1."),
    ("move knife 1 to sinkbasin 1", "You move the knife 1 to the sinkbasin 1."),
    ("take bowl 1 from sinkbasin 1", "You pick up the bowl 1 from the sinkbasin 1."),
    ("clean bowl 1 with sinkbasin 1", "You clean the bowl 1 using the sinkbasin 1."),
    ("examine bowl 1", "This is a normal bowl 1. In it, you see a tomato 1."),
]


@pytest.mark.parametrize("engine", ["native", "textworld"])
def test_quirks(tmp_path, engine):
    write_game(tmp_path)
    env = make(engine, data_dir=tmp_path)
    env.reset()
    assert [(command, env.step(command)[0]) for command, _ in QUIRKS] == QUIRKS


@pytest.mark.parametrize("seed", range(2))
def test_long_random_play_in_a_room_of_quirks(tmp_path, seed):
    write_game(tmp_path)
    native, official = make("native", data_dir=tmp_path), make("textworld", data_dir=tmp_path)
    rng, commands, keys = random.Random(seed), [], set()
    result = native.reset()
    assert result == official.reset()
    for _ in range(400):
        commands.append(random_command(rng, result[-1]["admissible_actions"], commands))
        result = native.step(commands[-1])
        assert result == official.step(commands[-1])
        keys.add((native.unwrapped.state_key(), official.unwrapped.state_key()))
    # The engines write their keys differently, but must agree on which states are equal.
    assert len(keys) == len(dict(keys)) == len({key for _, key in keys}) > 50


def test_the_official_engine_survives_threads_and_leaves_argv_alone():
    argv = list(sys.argv)

    def play(engine):
        with make(engine, split="generated/test", size="tiny") as env:
            return transcript(env, env.unwrapped.tasks[0].id, ["look", "help"])

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(play, ["textworld"] * 3)) == [play("native")] * 3
    assert sys.argv == argv
