import gymnasium
import numpy as np
import pytest
from helpers import Corridor, generated
from numpy import nan
from numpy.testing import assert_allclose

from agentgym_roleagent.roles import Predictor
from agentgym_roleagent.wrappers import ParseReply, PredictionBonus, WorldInAgent, wrap

# A prediction of the wrong room has five of its six characters right.
NEAR = 5 / 6
ACTIONS = [
    "go<predict>café 1</predict><predict>café 9</predict>",
    "<predict>café 2</predict> go",
    "go<PREDICT>café 3</PREDICT><predict>past the end</predict>",
]


def play(env, actions):
    env.reset(seed=0)
    results = [env.step(action) for action in actions]
    return [result[1] for result in results], results[-1][4]


def test_inline_predictions_worked_out_on_paper():
    env = WorldInAgent(Corridor(), horizon=2, gamma=0.5)
    rewards, info = play(env, ACTIONS)
    assert rewards == [0, 0, 1]
    assert env.unwrapped.received == ["go"] * 3
    assert_allclose(info["wia"].scores, [[1, NEAR], [1, 0], [1, nan]])
    assert_allclose(info["wia"].copy_scores, [[NEAR, NEAR], [NEAR, NEAR], [NEAR, nan]])
    assert_allclose(info["wia"].prediction_returns, [1 + NEAR / 2, 1, 1.5])
    assert_allclose(info["wia"].returns, [0.25 * (2 + NEAR / 2), 0.5 * 2, 2.5])
    assert play(env, ACTIONS)[1]["wia"] == info["wia"]


def test_the_papers_literal_sum_is_an_option():
    _, info = play(WorldInAgent(Corridor(), horizon=2, gamma=0.5, rescale=False), ACTIONS)
    assert info["wia"].returns[-1] == 2.0


def test_accuracy_is_not_punished_where_the_return_is_negative():
    _, info = play(WorldInAgent(Corridor(prize=-1), horizon=2, gamma=0.5), ACTIONS)
    assert_allclose(info["wia"].returns, [-0.25, -0.5, -1])


def test_predictions_survive_reply_parsing():
    reply = "<think>Onward.</think><action>go</action><predict>café 3</predict>"
    _, info = play(WorldInAgent(ParseReply(Corridor())), [reply] * 3)
    assert_allclose(info["wia"].scores, [[NEAR], [NEAR], [1]])
    assert info["response"].reasoning == "Onward."
    assert info["response"].predictions == ("café 3",)


@pytest.mark.parametrize(("limit", "horizon"), [(50, 3), (15, 1), (4, 1), (-1, 1)])
def test_the_default_horizon_is_five_percent_of_the_step_limit(limit, horizon):
    assert WorldInAgent(generated(max_episode_steps=limit)).horizon == horizon


class Oracle:
    def __init__(self):
        self.calls = []

    def chat(self, conversations):
        self.calls.append([messages[0]["content"] for messages in conversations])
        return ["<predict>café 3</predict>"] * len(conversations)

    def __deepcopy__(self, memo):
        raise AssertionError("the model was copied")


def with_oracle(audit_rate):
    oracle = Oracle()
    wia = {"predictor": Predictor(oracle), "audit_rate": audit_rate}
    return wrap(gymnasium.make("Corridor-v0"), wia=wia), oracle


def test_a_separate_predictor_is_asked_once_and_sees_no_future():
    env, oracle = with_oracle(audit_rate=0)
    assert env.spec is not None and "<predict>" not in env.reset()[0]
    _, info = play(env, ["<think>secret</think><action>go</action>"] * 3)
    [prompts] = oracle.calls
    for step, prompt in enumerate(prompts):
        assert f"café {step}" in prompt and "this action: go" in prompt
        assert f"café {step + 1}" not in prompt and "secret" not in prompt
    assert_allclose(info["wia"].scores, [[NEAR], [NEAR], [1]])
    assert info["recorded_episode"].steps[2].response.predictions == ("café 3",)


def test_laziness_saves_the_call_and_changes_no_return():
    (lazy, unasked), (eager, asked) = with_oracle(audit_rate=0), with_oracle(audit_rate=1)
    skipped, audited = (play(env, ["wait"] * 6)[1]["wia"] for env in (lazy, eager))
    assert not unasked.calls and len(asked.calls) == 1
    assert np.isnan(skipped.scores).all() and not np.isnan(audited.scores).any()
    assert skipped.returns.tolist() == audited.returns.tolist() == [0] * 6


def test_a_sample_of_failures_is_audited():
    env, oracle = with_oracle(audit_rate=0.2)
    for number in range(200):
        play(env, [f"wait {number}"] * 6)
    assert 25 < len(oracle.calls) < 55


@pytest.mark.parametrize("answer", [[], ["café 1", "café 2", "café 3"]])
def test_a_malformed_answer_from_the_predictor_is_an_error(answer):
    with pytest.raises(ValueError, match="a list of predictions for each of its 3"):
        play(WorldInAgent(Corridor(), predictor=lambda requests: answer), ["go"] * 3)


@pytest.mark.parametrize(
    "options", [{"horizon": 0}, {"gamma": 2}, {"similarity": "x"}, {"audit_rate": -1}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        WorldInAgent(Corridor(), **options)


def test_the_bonus_is_paid_when_the_predicted_observation_arrives():
    env = PredictionBonus(Corridor(), horizon=2, gamma=0.5, weight=0.1)
    for _ in range(2):
        assert_allclose(play(env, ACTIONS)[0], [0.1, 0.1 * (1 + NEAR / 2), 1.1])
    assert play(env, ["go"] * 3)[0] == [0, 0, 1]
