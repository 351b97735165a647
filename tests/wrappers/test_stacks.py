"""What holds for every wrapper: alone, stacked, and in vector envs."""

import functools
import itertools

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import ALFWORLD, Corridor, generated

from agentgym_roleagent import wrappers

LAYERS = (
    wrappers.ParseReply,
    wrappers.StateHash,
    wrappers.WorldInAgent,
    wrappers.Prompt,
    wrappers.RecordEpisodes,
)
STACKS = [stack for size in range(1, 6) for stack in itertools.combinations(LAYERS, size)]
STACKS += [
    (wrappers.PredictionBonus,),
    (wrappers.ParseReply, wrappers.PredictionBonus, wrappers.Prompt),
    (functools.partial(wrappers.StateHash, key="similarity"),),
    (functools.partial(wrappers.wrap, wia={"predictor": lambda asked: [()] * len(asked)}),),
]


@pytest.mark.parametrize("stack", STACKS)
def test_every_stack_passes_gymnasiums_checker(stack):
    for env in (generated(), gymnasium.make("Corridor-v0")):
        check_env(functools.reduce(lambda inner, wrapper: wrapper(inner), stack, env))


@pytest.mark.parametrize("wrapper", [*LAYERS, wrappers.PredictionBonus])
def test_each_wrapper_works_alone_on_a_foreign_env(wrapper):
    env = wrapper(Corridor())
    env.reset(seed=0)
    results = [env.step("go") for _ in range(3)]
    assert [result[1:3] for result in results] == [(0, False), (0, False), (1, True)]
    assert "café 3" in results[-1][0]


def play_vector(env_id, mode, vector_kwargs, **options):
    stack = functools.partial(wrappers.wrap, wia={})
    envs = gymnasium.make_vec(env_id, 2, mode, vector_kwargs, [stack], **options)
    try:
        seen = [envs.reset(seed=0)[0]]
        for _ in range(8):
            observations, rewards, _, _, infos = envs.step(("<action>go</action>", "café ☕"))
            seen += [observations, rewards.tolist(), list(infos["state_hash"])]
            seen += [list(infos.get("recorded_episode", ()))]
    finally:
        envs.close()
    return seen


@pytest.mark.parametrize("vector_kwargs", [{}, {"shared_memory": False}, {"context": "spawn"}])
def test_sync_and_async_vector_envs_give_the_same_text(vector_kwargs):
    options = {"split": "generated/test", "max_episode_steps": 4}
    for env_id, arguments in ((ALFWORLD, options), ("Corridor-v0", {})):
        expected = play_vector(env_id, "sync", {}, **arguments)
        assert "café ☕" in expected[1][1]
        assert play_vector(env_id, "async", vector_kwargs, **arguments) == expected


@pytest.mark.filterwarnings("ignore:.*ERROR")
def test_text_too_long_for_shared_memory_is_an_error():
    long_prompt = functools.partial(wrappers.Prompt, style=lambda situation: "x" * 300_000)
    envs = gymnasium.make_vec("Corridor-v0", 1, "async", wrappers=[long_prompt])
    with pytest.raises(ValueError, match="'shared_memory': False"):
        envs.reset()
    envs.close(terminate=True)


@pytest.mark.parametrize(
    "outer", [wrappers.ParseReply, wrappers.WorldInAgent, wrappers.PredictionBonus]
)
def test_a_wrapper_that_would_hide_predictions_is_refused(outer):
    with pytest.raises(ValueError, match="<predict> tags"):
        outer(wrappers.StateHash(wrappers.WorldInAgent(Corridor())))


def test_an_outer_time_limit_still_ends_the_episode_for_the_wrappers():
    env = gymnasium.wrappers.TimeLimit(wrappers.wrap(Corridor(), wia={}), 2)
    env.reset()
    assert "wia" not in env.step("go<predict>café 1</predict>")[4]
    _, _, _, truncated, info = env.step("go")
    assert truncated and info["recorded_episode"].truncated
    assert info["wia"].scores.tolist() == [[1.0], [0.0]]


def test_an_outer_time_limit_sets_the_default_horizon():
    env = gymnasium.wrappers.TimeLimit(wrappers.wrap(Corridor(), wia={}), 50)
    assert "next 3 observations" in env.reset()[0]


def test_wrappers_outside_the_prompt_still_see_the_envs_own_text():
    env = wrappers.StateHash(wrappers.Prompt(Corridor()))
    env = wrappers.WorldInAgent(env, predictor=lambda asked: [["café 0"]] * len(asked))
    start = env.reset()[1]["state_hash"]
    assert env.step("wait")[4]["state_hash"] == start
    *_, info = [env.step("go") for _ in range(3)][-1]
    assert info["wia"].scores[0, 0] == 1.0


def test_inline_predictions_outside_the_prompt_are_refused():
    with pytest.raises(ValueError, match="Put Prompt outside WorldInAgent"):
        wrappers.WorldInAgent(wrappers.Prompt(Corridor()))


@pytest.mark.parametrize("wrapper", LAYERS[:4])
def test_a_wrapper_outside_the_recorder_is_refused(wrapper):
    with pytest.raises(ValueError, match="put it outermost"):
        wrapper(wrappers.RecordEpisodes(Corridor()))


def test_a_wrapper_mends_gymnasiums_own_text_space():
    def make():
        env = Corridor()
        env.observation_space = gymnasium.spaces.Text(6, charset="café 0123")
        return wrappers.StateHash(env)

    envs = gymnasium.vector.AsyncVectorEnv([make])
    assert envs.reset()[0] == ("café 0",)
    envs.close()


@pytest.mark.parametrize("wrapper", LAYERS[1:])
def test_an_env_without_text_is_refused(wrapper):
    with pytest.raises(TypeError, match="needs text observations"):
        wrapper(gymnasium.make("CartPole-v1")).reset()
