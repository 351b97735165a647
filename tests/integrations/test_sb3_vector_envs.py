"""State hashes, the curriculum and World-In-Agent through SB3's vector envs."""

import contextlib
import functools

import gymnasium
import numpy as np
import pytest
from helpers import generated
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sb3_contrib")

from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from agentgym_roleagent import wrappers
from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.integrations import sb3

pytestmark = pytest.mark.extras


def steered(games=60, **options):
    env = generated(games=games, max_episode_steps=2)
    return sb3.ActionSlots(wrappers.AgentInWorld(wrappers.StateHash(env), **options), 24)


def transcript(envs, steps=40):
    envs.seed(0)
    observations, infos = [envs.reset()], []
    for _ in range(steps):
        observation, _, _, step_infos = envs.step(np.array([0, 1]))
        observations.append(observation)
        infos += [(info["task_id"], info["state_hash"]) for info in step_infos]
    return np.array(observations), infos


def test_subprocesses_give_the_same_features_hashes_and_curriculum(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "random")

    def make_env():  # Local, so that it is sent by value.
        env = gymnasium.make(
            "RoleAgent-ALFWorld-v0", split="generated/test", size="tiny", max_episode_steps=2
        )
        env = wrappers.WorldInAgent(env, predictor=lambda requests: [["A desk."]] * len(requests))
        return sb3.ActionSlots(wrappers.AgentInWorld(wrappers.StateHash(env)), 24)

    local = sb3.SharedCurriculum(DummyVecEnv([make_env] * 2))
    with contextlib.closing(SubprocVecEnv([make_env] * 2, "spawn")) as processes:
        remote = sb3.SharedCurriculum(processes)
        observations, infos = transcript(remote)
        assert [each.failures for each in processes.get_attr("curriculum")] == [(), ()]
        assert remote.curriculum.counts["analyses"] == 40
        expected_observations, expected_infos = transcript(local)
        assert_array_equal(observations, expected_observations)
        assert infos == expected_infos and len({state for _, state in infos}) > 5
        assert remote.curriculum.failures == local.curriculum.failures

        model = MaskablePPO(
            sb3.ActionScoringPolicy, remote, n_steps=4, batch_size=8, gamma=0.95, gae_lambda=1
        )
        model.learn(8, sb3.WorldInAgentReturns())
        assert_allclose(model.rollout_buffer.returns, 0, atol=1e-6)  # Not SB3's bootstrap.
        assert remote.curriculum.counts["analyses"] == 44


def test_every_env_draws_from_the_shared_curriculum():
    chosen = generated(games=60).unwrapped.tasks[:3]
    envs = sb3.SharedCurriculum(DummyVecEnv([steered] * 2), Curriculum(chosen))
    assert {task_id for task_id, _ in transcript(envs)[1]} == {task.id for task in chosen}


def test_failures_in_one_env_steer_another():
    def share_of_that_kind(learn):
        curriculum = Curriculum.for_env(generated(games=60), floor=0.01, max_share=1)
        makers = [functools.partial(steered, learn=each) for each in (learn, False)]
        envs = sb3.SharedCurriculum(DummyVecEnv(makers), curriculum)
        first = curriculum.tasks[0]
        envs.seed(0)
        drawn = []
        for _ in range(60):
            envs.set_options([{"task_id": first.id}, {}])
            envs.reset()
            drawn += [envs.step(np.array([0, 0]))[3][1]["task_id"] for _ in range(2)]
        return np.mean([first.kind in task_id for task_id in drawn])

    assert share_of_that_kind(learn=True) > 0.6 > 0.3 > share_of_that_kind(learn=False)


def test_envs_that_cannot_share_a_curriculum_are_refused():
    with pytest.raises(ValueError, match=r"needs wrappers\.AgentInWorld"):
        sb3.SharedCurriculum(DummyVecEnv([lambda: sb3.ActionSlots(generated())]))
    with pytest.raises(ValueError, match="lacks 54 of the curriculum's tasks"):
        sb3.SharedCurriculum(DummyVecEnv([steered, lambda: steered(games=6)]))
    with pytest.raises(TypeError, match="wraps an SB3 vector env"):
        sb3.SharedCurriculum(steered())


def first_two_right(requests):
    """In the corridor, R_pre is 1, 1 and 0."""
    return [
        [f"café {len(each.situation.turns) + 1}" * (len(each.situation.turns) < 2)]
        for each in requests
    ]


def corridor(limit=6, **wia):
    env = gymnasium.make("Corridor-v0", max_episode_steps=limit)
    env = wrappers.WorldInAgent(
        env, **{"horizon": 1, "gamma": 0.5, "predictor": first_two_right, **wia}
    )
    return sb3.ActionSlots(env, 1, candidates=lambda situation: ["go"])


class EndAtOnce(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, _, _, info = self.env.step(action)
        return observation, reward, True, False, info


def ppo(makers, n_steps, **options):
    options = {"gamma": 0.5, "gae_lambda": 1, "learning_rate": 0, "n_epochs": 1, **options}
    envs = DummyVecEnv(makers)
    return MaskablePPO(
        sb3.ActionScoringPolicy, envs, n_steps=n_steps, batch_size=n_steps, seed=0, **options
    )


def targets(model, callback):
    """Train on one more rollout, and return the critic's targets, env by env."""
    model.learn(1, callback, reset_num_timesteps=False)
    buffer = model.rollout_buffer
    assert_allclose(buffer.advantages, buffer.returns - buffer.values, atol=1e-6)
    return buffer.returns.reshape(model.n_envs, -1)


def test_ppo_trains_on_the_modulated_returns():
    assert_allclose(targets(ppo([corridor], 6), None), [[0.25, 0.5, 1] * 2], atol=1e-6)
    # The second env is cut off at each second step, where R_t has no bootstrap.
    model = ppo([corridor, lambda: corridor(limit=2)], 6)
    expected = [[0.5, 1, 1] * 2, [0] * 6]
    assert_allclose(targets(model, sb3.WorldInAgentReturns()), expected, atol=1e-6)


def test_an_episode_that_straddles_rollouts_bootstraps_and_then_is_exact():
    model, callback = ppo([corridor], 4), sb3.WorldInAgentReturns()
    [first] = targets(model, callback)
    at_the_cut = model.policy.predict_values(model.policy.obs_to_tensor(model._last_obs)[0]).item()
    assert_allclose(first, [0.5, 1, 1, 0.5 * at_the_cut], atol=1e-6)
    assert_allclose(targets(model, callback)[0, :2], [1, 1], atol=1e-6)
    assert_allclose(targets(model, callback)[0], [1, 0.5, 1, 1], atol=1e-6)


def test_the_share_of_credited_steps_is_logged():
    model = ppo([corridor], 4).learn(1, sb3.WorldInAgentReturns(), log_interval=None)
    assert model.logger.name_to_value["wia/credited_share"] == 0.75


def test_returns_that_would_be_wrong_are_refused():
    def learn(model):
        model.learn(1, sb3.WorldInAgentReturns())

    with pytest.raises(ValueError, match=r"gamma=0\.5 and the algorithm has gamma=0\.9"):
        learn(ppo([corridor], 4, gamma=0.9))
    with pytest.raises(ValueError, match=r"needs wrappers\.WorldInAgent"):
        learn(ppo([steered], 4))
    with pytest.raises(ValueError, match="ended unseen by WorldInAgent"):
        learn(ppo([lambda: EndAtOnce(corridor())], 4))
    with pytest.warns(UserWarning, match="pass a predictor="):
        learn(ppo([lambda: corridor(predictor=None)], 4))
