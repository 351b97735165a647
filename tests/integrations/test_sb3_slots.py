"""`ActionSlots` and the policy that reads it."""

import runpy

import gymnasium
import numpy as np
import pytest
from helpers import ROOT, generated

pytest.importorskip("sb3_contrib")

from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from agentgym_roleagent import wrappers
from agentgym_roleagent.integrations.sb3 import ActionScoringPolicy, ActionSlots, features
from agentgym_roleagent.roles import Situation
from agentgym_roleagent.spaces import TextSpace

pytestmark = pytest.mark.extras


class Fetch(gymnasium.Env):
    """Take the thing that the task names. Names never repeat, and come in any order."""

    observation_space = action_space = TextSpace()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        names = ["".join(self.np_random.choice(list("bcdfghjklm"), 8)) for _ in range(5)]
        self.wanted = self.np_random.choice(names)
        actions = tuple(f"take {name}" for name in names)
        return "A shelf.", {"task": f"Fetch {self.wanted}", "admissible_actions": actions}

    def step(self, action):
        return "Done.", float(action == f"take {self.wanted}"), True, False, {}


def rows(situation, commands):
    table = features.encode(situation, commands, len(commands)).reshape(-1, features.ROW_WIDTH)
    return table[features.SITUATION_ROWS :].tolist()


@pytest.mark.parametrize("stack", [lambda env: env, wrappers.wrap], ids=["bare", "wrapped"])
def test_sb3s_checker_passes(stack):
    check_env(ActionSlots(stack(generated())))


def test_a_slot_runs_its_command_and_the_mask_covers_the_commands():
    env, twin = ActionSlots(generated(), 32), generated()
    env.reset(seed=0)
    info, rng = twin.reset(seed=0)[1], np.random.default_rng(0)
    for _ in range(10):
        assert env.commands == info["admissible_actions"]
        assert np.flatnonzero(env.action_masks()).tolist() == list(range(len(env.commands)))
        slot = rng.integers(len(env.commands))
        text, *_, info = twin.step(env.commands[slot])
        assert env.step(slot)[4]["raw_observation"] == text


def test_an_empty_slot_is_an_invalid_step():
    env = ActionSlots(gymnasium.make("Corridor-v0"), 4, candidates=lambda situation: ["go"])
    env.reset(seed=0)
    assert [env.step(slot)[4]["valid"] for slot in (3, 0)] == [False, True]
    assert env.unwrapped.received == ["", "go"]
    for action in (-1, 4, "go"):
        with pytest.raises(ValueError, match="must be a slot, 0 to 3"):
            env.step(action)


def test_too_many_actions_or_none_are_errors():
    with pytest.raises(ValueError, match=r"offers \d+ actions, and there are 2 slots"):
        ActionSlots(generated(), 2).reset(seed=0)
    with pytest.raises(ValueError, match=r"no action to choose from after 'café 0'.*candidates="):
        ActionSlots(gymnasium.make("Corridor-v0")).reset(seed=0)
    with pytest.raises(TypeError, match="must return a list of commands"):
        ActionSlots(generated(), candidates=lambda situation: "look").reset(seed=0)
    with pytest.raises(ValueError, match="slots must be"):
        ActionSlots(generated(), 0)


def test_candidates_see_the_situation_and_need_offer_nothing_at_the_end():
    def candidates(situation):
        return ["go", "go", f"count {len(situation.turns)}"] * (situation.observation != "café 3")

    env = ActionSlots(gymnasium.make("Corridor-v0"), 2, candidates=candidates)
    env.reset(seed=0)
    env.step(0)
    assert env.commands == ("go", "count 1")
    env.step(0)
    assert env.step(0)[1:3] == (1.0, True)


@pytest.mark.parametrize(
    "other",
    [
        Situation("find a pen", (), "A hall."),
        Situation("find a mug", (), "A mug."),
        Situation("find a mug", (("A hall.", "take mug 1"),), "A hall."),
    ],
    ids=["task", "observation", "history"],
)
def test_a_commands_features_depend_on(other):
    plain = Situation("find a mug", (), "A hall.")
    assert rows(plain, ["take mug 1"]) != rows(other, ["take mug 1"])


def test_commands_that_differ_only_in_a_number_or_a_late_word_are_told_apart():
    long = "search " + " ".join(f"w{number}" for number in range(60))
    commands = ["go to desk 1", "go to desk 2", f"{long} red", f"{long} blue", "", "\ud800"]
    table = rows(Situation("", (), ""), commands)
    assert len(set(map(tuple, table))) == len(commands) and all(row[0] for row in table)


def test_a_commands_score_follows_it_to_any_slot():
    policy = MaskablePPO(ActionScoringPolicy, ActionSlots(generated(), 8), seed=0).policy
    situation, commands = Situation("find a mug", (), "A hall."), ["look", "take mug", "go east"]

    def chances(commands):
        observation = policy.obs_to_tensor(features.encode(situation, commands, 8))[0]
        return policy.get_distribution(observation).distribution.probs[0].tolist()

    forwards, backwards = chances(commands), chances(commands[::-1])
    assert len(set(forwards[:3])) == 3 and forwards[3:] == [0] * 5
    assert forwards[:3] == pytest.approx(backwards[2::-1], abs=1e-6)
    no_commands = policy.obs_to_tensor(features.encode(situation, [], 8))[0]
    assert policy.predict_values(no_commands).isfinite()


def test_ppo_learns_what_no_slot_or_word_could_tell_it_and_keeps_it_when_saved(tmp_path):
    model = MaskablePPO(
        ActionScoringPolicy,
        DummyVecEnv([lambda: ActionSlots(Fetch(), 5)] * 16),
        learning_rate=3e-3,
        n_steps=8,
        n_epochs=3,
        seed=0,
        policy_kwargs={"width": 16},
    )
    model.learn(1024).save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    env = ActionSlots(Fetch(), 5)
    for loaded in (
        MaskablePPO.load(tmp_path / "model"),
        ActionScoringPolicy.load(tmp_path / "policy"),
    ):
        slots = (loaded.predict(env.reset(seed=s)[0], deterministic=True)[0] for s in range(50))
        assert sum(env.step(slot)[1] for slot in slots) >= 45


def test_the_policy_refuses_other_observations():
    with pytest.raises(ValueError, match="needs an env in ActionSlots"):
        MaskablePPO(ActionScoringPolicy, "CartPole-v1")
    envs = VecNormalize(DummyVecEnv([lambda: ActionSlots(generated())]))
    with pytest.raises(ValueError, match="norm_obs=False"):
        MaskablePPO(ActionScoringPolicy, envs, n_steps=64).learn(1)


def test_the_example_beats_the_random_agent():
    main = runpy.run_path(str(ROOT / "wrappers/sb3_maskable_ppo.py"))["main"]
    chance, learnt = main(size="tiny", steps=14_000, games=48, seed=0)
    assert learnt > chance + 0.1


def test_webshop_is_played_with_candidates_for_its_search_page():
    def candidates(situation):
        return situation.admissible_actions or [f"search[{situation.task}]"]

    env = ActionSlots(gymnasium.make("RoleAgent-WebShop-v0"), candidates=candidates)
    env.reset(seed=0)
    assert env.step(0)[4]["valid"] and env.action_masks().sum() == 12
