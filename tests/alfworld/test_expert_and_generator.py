import re

import gymnasium
import pytest
from helpers import ALFWORLD, generated, play_expert

from agentgym_roleagent._support import digest
from agentgym_roleagent.envs.alfworld import TASK_TYPES
from benchmarks.parity.alfworld_parity import script, transcript


@pytest.mark.parametrize(
    ("folder", "split"),
    [
        ("alfworld-put", "train"),
        ("alfworld-put", "valid_seen"),
        ("alfworld-put", "valid_unseen"),
        ("alfworld-move", "valid_seen"),
        ("alfworld-move", "valid_unseen"),
    ],
)
def test_the_expert_wins_every_official_game(test_data, folder, split):
    env = gymnasium.make(ALFWORLD, data_dir=test_data / folder, split=split, max_episode_steps=100)
    for task in env.unwrapped.tasks:
        commands, info = play_expert(env, task.id, omniscient=True)
        assert info["success"] and len(commands) <= 10, task.id
        assert play_expert(env, task.id)[1]["success"], task.id


@pytest.mark.parametrize(
    ("size", "receptacles"), [("tiny", 4), ("small", 8), ("medium", 16), ("full", 30)]
)
def test_generated_games_are_solvable_and_not_already_won(size, receptacles):
    env = generated(size=size, games=120, max_episode_steps=100)
    assert {task.kind for task in env.unwrapped.tasks} == set(TASK_TYPES)
    for task in env.unwrapped.tasks:
        observation, _ = env.reset(options={"task_id": task.id})
        assert len(re.findall(r"a \w+ \d+", observation)) == receptacles
        assert not env.step("look")[2]
        for omniscient in (True, False):
            assert play_expert(env, task.id, omniscient=omniscient)[1]["success"], task.id


def test_the_searching_expert_needs_only_what_an_agent_sees():
    """Put into a different room with the same task, it plays as that room's own expert does."""
    env = generated(size="small", games=600, task_types="look_at_obj_in_light")
    by_description = {}
    for task in env.unwrapped.tasks:
        by_description.setdefault(task.description, []).append(task.id)
    for first, second, *_ in (ids for ids in by_description.values() if len(ids) > 1):
        expected, _ = play_expert(env, second)
        env.reset(options={"task_id": first})
        stranger = env.unwrapped.expert()
        observation, info = env.reset(options={"task_id": second})
        for command in expected:
            assert stranger(observation, info).command == command
            observation, _, _, _, info = env.step(command)


def test_an_ordered_search_does_not_depend_on_the_seed():
    env = generated(size="full")
    task = max(env.unwrapped.tasks[:12], key=lambda task: len(play_expert(env, task.id)[0]))
    for ordered, plays in ((True, 1), (False, 3)):
        played = (play_expert(env, task.id, seed=seed, ordered=ordered)[0] for seed in range(3))
        assert len({*map(tuple, played)}) == plays


def test_the_tuning_rooms_are_a_tenth_of_train_and_not_in_the_rest(test_data):
    def ids(split):
        env = gymnasium.make(ALFWORLD, data_dir=test_data / "alfworld-put", split=split)
        return [task.id for task in env.unwrapped.tasks]

    tuning, rest = ids("train/tuning"), ids("train/rest")
    assert sorted(tuning + rest) == sorted(ids("train")) and len(tuning) == 373
    rooms = ({each.split("/")[1].split("-")[-1] for each in some} for some in (tuning, rest))
    assert set.isdisjoint(*rooms)


def test_the_omniscient_expert_is_quicker():
    env = generated(size="medium", games=30)
    steps = [
        sum(len(play_expert(env, task.id, omniscient=knows)[0]) for task in env.unwrapped.tasks)
        for knows in (True, False)
    ]
    assert 1.5 * steps[0] < steps[1]


@pytest.mark.filterwarnings("ignore:This game's grammar")
def test_the_expert_recovers_from_commands_that_were_not_its_own():
    env = generated(size="medium", games=60)
    for task in env.unwrapped.tasks:
        commands = script(env, task.id, random_steps=25)
        assert transcript(env, task.id, commands)[-1][-1]["success"], task.id


def test_an_expert_cannot_join_in_mid_episode():
    env = generated()
    env.reset(seed=0)
    env.step("look")
    with pytest.raises(RuntimeError, match="right after reset"):
        env.unwrapped.expert()


def rooms(split, games):
    env = generated(split=split, games=games).unwrapped
    for task in env.tasks:
        observation, _ = env.reset(options={"task_id": task.id})
        yield observation.partition("Your task")[0], env.state_key().removeprefix(task.id)


def test_no_room_is_in_two_splits():
    train = set(rooms("generated/train", 3000))
    assert not train & set(rooms("generated/test", 300))
    assert not train & set(rooms("generated/valid", 300))


def test_generated_games_never_change():
    """Stored episodes and published figures name these games by id."""
    env = generated(games=60).unwrapped
    openings = [env.reset(options={"task_id": task.id})[0] for task in env.tasks]
    assert digest(openings, list(rooms("generated/test", 60))) == "3e1ba32a3cf85f39"
