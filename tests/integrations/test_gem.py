"""GEM's real envs, of which none here downloads anything."""

import concurrent.futures
import random
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT

pytest.importorskip("agentgym_roleagent.integrations.gem", exc_type=ImportError)

import agentgym_roleagent as ra
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.integrations.gem import GemEnv

pytestmark = pytest.mark.extras

GUESS = "game:GuessTheNumber-v0-easy"
MOVES = ["left", "down", "right", "up"] * 5


def play(env, seed, actions):
    return [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]


def tiles():
    """2048 draws a new tile at every step."""
    return GemEnv("game:Game2048-v0-hard", actions=MOVES[:4])


def test_interleaved_copies_play_the_same_episode():
    alone, first, second = play(tiles(), 3, MOVES), tiles(), tiles()
    seen = [(first.reset(seed=3)[0], second.reset(seed=3)[0])]
    for move in MOVES:
        tiles()
        seen.append((first.step(move)[0], second.step(move)[0]))
    assert seen == list(zip(alone, alone, strict=True))
    assert play(tiles(), 4, MOVES) != alone


def test_copies_in_threads_play_the_same_episode():
    expected = [play(tiles(), seed, MOVES) for seed in range(4)] * 8
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            played = list(pool.map(lambda n: play(tiles(), n % 4, MOVES), range(32)))
    finally:
        sys.setswitchinterval(interval)
    assert played == expected


def test_the_programs_own_generators_are_left_alone():
    python, numpy = random.getstate(), np.random.get_state()[1].tolist()
    play(tiles(), 2**40, MOVES)
    assert random.getstate() == python and np.random.get_state()[1].tolist() == numpy


def test_resets_without_a_seed_follow_from_the_last_seed():
    def boards():
        env = GemEnv("game:Sudoku-v0-easy")
        return [env.reset(seed=seed)[0] for seed in (1, None, None)]

    assert boards() == boards() and len(set(boards())) == 3


def test_a_seed_keeps_its_question_however_many_episodes_came_before():
    env = GemEnv("rg:chain_sum", size=3)
    assert len({env.reset(seed=7)[0] for _ in range(8)}) == 1


def test_the_board_is_shown_and_is_no_part_of_the_task():
    observation, info = GemEnv("game:FifteenPuzzle-v0-easy").reset(seed=0)
    assert "Here is the current board" in observation
    assert observation.startswith(info["task"]) and "Here is" not in info["task"]


def test_a_win_is_not_read_from_the_reward():
    env, wins = GemEnv("game:Mastermind-v0-easy", num_numbers=3), []
    env.reset(seed=0)
    first, second = env._env.game_code
    for guess in (f"{first} {6 - first - second}", f"{first} {second}"):
        _, reward, terminated, _, info = env.step(f"\\boxed{{{guess}}}")
        wins.append(info["success"])
    assert wins == [False, True] and terminated and reward < 1


def test_running_out_of_turns_is_a_truncation_though_it_pays():
    env = GemEnv(GUESS, max_turns=1)
    env.reset(seed=0)
    _, reward, terminated, truncated, info = env.step(r"\boxed{6}")
    assert reward > 0.5 and (terminated, truncated, info["success"]) == (False, True, False)


def test_only_the_listed_actions_are_boxed_for_the_agent():
    env = GemEnv(GUESS, actions=["1"])
    assert env.reset(seed=0)[1]["admissible_actions"] == ("1",)
    assert env.step("1")[4]["valid"]
    _, reward, terminated, _, info = env.step("2")
    assert reward < 0 and terminated and not info["valid"]


@pytest.mark.parametrize(
    ("style", "form"),
    [("raw", "<think>Add.</think>So it is {}."), ("think", "<action>{}</action>")],
)
def test_a_boxed_answer_gets_through_the_wrappers(style, form, tmp_path):
    def agent(prompt, info):
        assert r"\boxed{}" in prompt
        terms = re.findall(r"([+-]?) (\d+)", info["raw_observation"])
        return form.format(f"\\boxed{{{sum(int(sign + term) for sign, term in terms)}}}")

    env = {"function": GemEnv, "name": "rg:chain_sum"}
    ra.evaluate(agent, tmp_path / "e", env=env, tasks=4, style=style, quiet=True)
    episodes = list(read_episodes(tmp_path / "e/episodes/judge-off.jsonl"))
    assert [(each.success, each.truncated) for each in episodes] == [(True, False)] * 4
    assert episodes[0].task_set.startswith("gem/rg:chain_sum")


def test_a_reply_with_no_answer_is_a_loss_and_not_an_error():
    from datasets import Dataset

    questions = Dataset.from_list([{"problem": "Which bird hoots?", "answer": "owl"}])
    env = ra.wrappers.wrap(GemEnv("qa:HotpotQA", dataset=questions), style="raw")
    for reply, won in [("<answer>owl</answer>", True), ("no idea", False)]:
        env.reset(seed=0)
        assert env.step(reply)[4]["recorded_episode"].success == won


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "game:Sudoku-v0-esy"}, "Did you mean 'game:Sudoku-v0-easy'"),
        ({"name": GUESS, "max_turn": 3}, "no argument 'max_turn'. Did you mean 'max_turns'"),
        ({"name": GUESS, "actions": [1, 2]}, "actions must be a list of texts"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        GemEnv(**arguments)


def test_gem_does_not_turn_on_logging():
    code = f"import logging, {GemEnv.__module__} as m; m.GemEnv({GUESS!r}); print(logging.root)"
    assert "WARNING" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_the_example_learns_to_follow_the_hint(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    script = runpy.run_path(str(ROOT / "examples/gem_game.py"), run_name="__main__")
    # Without the hint, two guesses win two games in three.
    assert script["summary"]["success_before"] < 0.75 < 0.95 < script["summary"]["success_after"]
