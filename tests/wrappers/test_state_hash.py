import pytest
from helpers import Corridor, generated

from agentgym_roleagent.wrappers import StateHash


def hashes(env, actions):
    return [env.reset(seed=0)[1]["state_hash"], *(env.step(a)[4]["state_hash"] for a in actions)]


def test_the_hash_follows_the_observation_and_is_the_same_in_every_process():
    start, same, moved = hashes(StateHash(Corridor()), ["wait", "go"])
    assert start == same == "7f1044333eef83c3" != moved


def test_the_true_state_tells_apart_what_the_text_does_not():
    first, second = generated().reset(seed=0)[1]["admissible_actions"][:2]
    actions = [first, "dance", second, "dance", first]
    _, _, here, _, there, _ = hashes(StateHash(generated()), actions)
    assert here == there
    _, arrived, here, _, there, back = hashes(StateHash(generated(), "state"), actions)
    assert arrived == here == back != there


@pytest.mark.parametrize(("threshold", "distinct"), [(0.8, 1), (0.9, 3)])
def test_similar_observations_share_a_hash(threshold, distinct):
    env = StateHash(Corridor(), "similarity", threshold=threshold)
    assert len(set(hashes(env, ["go", "go"]))) == distinct


def test_an_env_without_a_true_state_is_refused():
    with pytest.raises(ValueError, match=r"needs an env with state_key\(\)"):
        StateHash(Corridor(), "state")


def test_choices_add_the_admissible_actions_and_outlast_an_invalid_step():
    env = generated()
    places = [each for each in env.reset(seed=0)[1]["admissible_actions"] if "go to" in each]
    actions = [places[0], "dance", "inventory", places[1], "inventory"]
    _, _, _, here, _, there = hashes(StateHash(env), actions)
    assert here == there
    _, arrived, after_nothing, here, _, there = hashes(StateHash(env, "choices"), actions)
    assert arrived == after_nothing and here != there


def test_the_finest_key_is_the_true_state_where_there_is_one():
    for make, key in ((generated, "state"), (Corridor, "choices")):
        assert hashes(StateHash(make(), "finest"), ["go"]) == hashes(StateHash(make(), key), ["go"])
