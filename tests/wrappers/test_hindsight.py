import dataclasses
import random

import gymnasium
import pytest
from helpers import ALFWORLD

from agentgym_roleagent import roles, wrappers
from agentgym_roleagent.conversation import conversation_in
from agentgym_roleagent.envs.alfworld.goals import TASK_TYPES, goal_from_description
from agentgym_roleagent.episodes import append_episodes, read_episodes
from agentgym_roleagent.spaces import TextSpace

BUSY = ("take", "put", "move", "heat", "cool", "clean", "use", "open")


def rooms(**options):
    return gymnasium.make(ALFWORLD, **({"split": "generated/train", "size": "small"} | options))


def blunder(env, seed):
    """Plays at random, with a liking for doing things. Returns the last info."""
    rng, (_, info) = random.Random(seed), env.reset(seed=seed)
    while "hindsight" not in info:
        offered = info["admissible_actions"]
        weights = [8 if each.startswith(BUSY) else 1 for each in offered]
        info = env.step(rng.choices(offered, weights)[0])[4]
    return info


def wins_in_hindsight(env, episodes):
    return [win for seed in range(episodes) for win in blunder(env, seed)["hindsight"]]


def with_the_goal_of(win, env, monkeypatch):
    """Makes `env` play the same room, with the task that hindsight found."""
    games = env.unwrapped._games
    game = type(games).load(games, env.unwrapped.find_task(win.task.id))
    start = game.problem[: game.problem.index("(:goal")]
    formula, description = goal_from_description(win.task.description).formula, win.task.description
    grammar = game.grammar and game.grammar.replace(game.description, description)
    problem = f"{start}(:goal {formula}))"
    other = dataclasses.replace(game, description=description, problem=problem, grammar=grammar)
    monkeypatch.setattr(games, "load", lambda task: other)
    monkeypatch.setattr(env.unwrapped, "_choose_task", lambda options: win.task)
    return env.reset(options={"task_id": win.task.id})


def assert_wins_at_its_last_step(win, env, monkeypatch):
    observation, _ = with_the_goal_of(win, env, monkeypatch)
    for number, step in enumerate(win.steps, start=1):
        assert observation == step.observation
        observation, reward, *_, info = env.step(step.response.command)
        assert (reward, info["success"]) == (step.reward, number == len(win.steps))
    assert observation == win.final_observation


def test_each_relabelled_episode_wins_the_game_with_that_goal(monkeypatch):
    wins, env = wins_in_hindsight(wrappers.Hindsight(rooms()), 120), rooms()
    assert {win.task.kind for win in wins} == {*TASK_TYPES}
    for win in wins:
        assert_wins_at_its_last_step(win, env, monkeypatch)


def test_they_win_in_the_official_engine_too(test_data, monkeypatch):
    pytest.importorskip("textworld")
    games = {"id": ALFWORLD, "split": "valid_seen", "data_dir": test_data / "alfworld-put"}
    wins = wins_in_hindsight(wrappers.Hindsight(gymnasium.make(**games)), 400)
    one_of_each = {win.task.kind: win for win in sorted(wins, key=lambda win: -len(win.steps))}
    assert len(one_of_each) == 6
    with gymnasium.make(**games, engine="textworld") as official:
        for win in one_of_each.values():
            assert_wins_at_its_last_step(win, official, monkeypatch)


@pytest.mark.extras
def test_the_official_engine_says_what_was_achieved_too():
    pytest.importorskip("textworld")
    with wrappers.Hindsight(rooms(engine="textworld", max_episode_steps=15)) as official:
        wins = wins_in_hindsight(official, 2)
    assert wins and wins == wins_in_hindsight(wrappers.Hindsight(rooms(max_episode_steps=15)), 2)


def shouting(situation):
    return f"{situation.task.upper()} {len(situation.turns)} {situation.admissible_actions}"


@pytest.mark.parametrize(
    "prompt",
    [{}, {"style": "brief", "history": "all"}, {"style": "raw"}, {"style": shouting}],
    ids=["think", "conversation", "raw", "function"],
)
def test_it_has_the_prompts_that_its_task_would_have_had(prompt, monkeypatch):
    wins = wins_in_hindsight(wrappers.wrap(rooms(), hindsight={}, **prompt), 4)
    env = wrappers.wrap(rooms(), **prompt)
    assert wins
    for win in wins:
        seen = [with_the_goal_of(win, env, monkeypatch)]
        seen += [env.step(step.action)[::4] for step in win.steps[:-1]]
        assert win.conversations() == [conversation_in(*each) for each in seen]


def test_the_episode_itself_stays_lost_and_keeps_them_on_file(tmp_path):
    info = blunder(wrappers.wrap(rooms(), hindsight={}), 0)
    episode = info["recorded_episode"]
    assert info["hindsight"] and not (info["success"] or episode.success)
    assert not any(step.reward for step in episode.steps)
    append_episodes(tmp_path / "file.jsonl", [episode])
    [stored] = read_episodes(tmp_path / "file.jsonl")
    assert stored.relabelled() == [*info["hindsight"]]


class Hall(gymnasium.Env):
    """Three places, of which the second has a coin to take."""

    observation_space = action_space = TextSpace()
    MOVES = ("go 1", "go 2", "go 3")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return "Find the key.", {"admissible_actions": self.MOVES}

    def step(self, action):
        offered = self.MOVES + ("take",) * (action == "go 2")
        return f"After {action}.", 0.0, action == "take", False, {"admissible_actions": offered}


def test_imitation_weights_by_hand():
    env = wrappers.Hindsight(Hall(), lambda episode: "Find the coin.")
    env.reset()
    infos = [env.step(command)[4] for command in ("go 1", "go 3", "go 1", "go 2", "take")]
    [win] = infos[-1]["hindsight"]
    # The two detours give 0.8 each to the move that found the coin. The repeat is not imitated.
    assert win.imitation_weights == pytest.approx((0.2, 0.2, 0, 2.6, 1))
    assert win.steps[0].observation == win.task.description == "Find the coin."


def lost_in_the_hall(achieved):
    env = wrappers.Hindsight(Hall(), achieved)
    env.reset()
    return [env.step(command)[4] for command in ("go 1", "go 2", "take")][-1]["hindsight"]


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (None, []),
        ("Find the key.", []),
        (("Walk.", 1), [(0.2,)]),
        ([("Walk.", 1), ("Take.", range(2, 3))], [(0.2,), (0, 0, 1)]),
    ],
)
def test_what_a_users_function_may_say(said, expected):
    wins = lost_in_the_hall(lambda episode: said)
    assert [win.imitation_weights for win in wins] == expected


@pytest.mark.parametrize("said", [("Walk.", 4), ("Walk.", 0), 7, [None]])
def test_anything_else_is_refused(said):
    with pytest.raises(ValueError, match="a task's description"):
        lost_in_the_hall(lambda episode: said)


def test_an_env_that_cannot_say_needs_a_function():
    with pytest.raises(ValueError, match=r"aiw\.achieved"):
        wrappers.Hindsight(Hall())


@pytest.mark.parametrize(
    ("reply", "tasks"),
    [
        ("<task>Go to 2.</task><last>2</last>", [("Go to 2.", 2)]),
        ("<task>none</task><last>2</last>", []),
        ("<task>Go to 2.</task><last>9</last>", []),
    ],
)
def test_a_model_as_the_analyst_writes_the_task(reply, tasks):
    class Model:
        def chat(self, conversations):
            assert "After go 2." in conversations[0][0]["content"]
            return [reply]

    wins = lost_in_the_hall(roles.Analyst(Model()).achieved)
    assert [(win.task.description, len(win.steps)) for win in wins] == tasks
