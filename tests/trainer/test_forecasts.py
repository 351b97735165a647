"""CoPE's samples, and how the learner takes them."""

import copy
import dataclasses
from types import SimpleNamespace

import pytest
import torch
from helpers import scripted
from training import steps, train, weights

from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.scoring.scorer import Scorer
from agentgym_roleagent.roles.forecaster import looks_like_forecast
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.settings.training import UpdateConfig
from agentgym_roleagent.trainers.algorithms.cope import objective
from agentgym_roleagent.trainers.learning.learner import Learner
from agentgym_roleagent.trainers.samples import target_samples
from agentgym_roleagent.types import Group, TrainingSample


class Letters:
    """A tokenizer with a token for each character, and "$" to end a reply."""

    def fits(self, *lengths):
        return True

    @property
    def template(self):
        return self

    def encode_prompt(self, conversation):
        return tuple(conversation.text)

    def encode_reply(self, text):
        return (*text, "$")


def group(*episodes):
    return Group(episodes[0].task, episodes, ())


GROUPS = [
    group(scripted("T", ["a", "!x", "b", "c", "d"], success=True), scripted("T", ["y", "z"])),
    group(scripted("U", ["e", "f"], success=True), scripted("U", ["g"], success=True)),
    group(scripted("V", ["y"]), scripted("V", ["z"])),
]


def forecast_samples(groups, sampler, config):
    suite = SimpleNamespace(source_of=lambda task: config)
    targets = objective([each.episodes for each in groups], config.cope, suite)
    return target_samples(list(targets), sampler, (), ())


def forecasts(*overrides):
    samples = forecast_samples(GROUPS, Letters(), load_config(None, overrides))
    assert {sample.loss for sample in samples} == {"ce"}
    return [
        ("".join(each.prompt_ids), "".join(each.token_ids), each.weight * len(each.token_ids))
        for each in samples
    ]


def test_samples_worked_on_paper():
    """Five samples weigh 1 and three weigh 1/2. Their mean is 13/16, so: 16/13 and 8/13."""
    alone, shared = pytest.approx(16 / 13), pytest.approx(8 / 13)
    assert forecasts() == [
        ("T | seen 0 | next 3", "a\nb\nc$", alone),
        ("T | a | seen 1 | next 3", "b\nc\nd$", alone),
        ("T | a | x | seen 2 | next 3", "b\nc\nd$", alone),
        ("T | x | b | seen 3 | next 2", "c\nd$", alone),
        ("T | b | c | seen 4 | next 1", "d$", alone),
        ("U | seen 0 | next 2", "e\nf$", shared),
        ("U | e | seen 1 | next 1", "f$", shared),
        ("U | seen 0 | next 1", "g$", shared),
    ]


def test_each_option():
    rows = forecasts("cope.window=2", "cope.skip_invalid=false", "cope.group_weighting=false")
    assert [target for _, target, _ in rows[:5]] == ["a\nx$", "x\nb$", "b\nc$", "c\nd$", "d$"]
    assert [weight for _, _, weight in rows] == pytest.approx([1] * 8)
    prompt = forecasts("prompt.style=action")[2][0]
    assert "Action 2: x\nCurrent observation: seen 2\n" in prompt and "next 3 actions" in prompt
    assert "seen 3" not in prompt and forecast_samples(GROUPS[2:], Letters(), load_config()) == []


@pytest.mark.parametrize(
    ("reply", "leaks"),
    [
        ("go to desk 1\ntake pen 1 from desk 1", True),
        ("<think>So.</think><action>go to desk 1\nlook</action>", True),
        ("<think>first\nsecond</think>\n<action>\nlook\n</action>", False),
        ("I should look around.\n<action>look</action>", False),
        ("look\n<predict>a desk\na bed</predict>", False),
        ("go to desk 1\n", False),
    ],
)
def test_leaks(reply, leaks):
    assert looks_like_forecast(reply) == leaks


POLICY = [TrainingSample((5, n), (n, 7), "pg", 1.0, n - 11.0, (0.0, 0.0)) for n in range(8, 16)]
TARGETS = [TrainingSample((3, 4), (9, 9, 2), "ce", 0.5), TrainingSample((6,), (8,), "ce", 0.5)]


def gradients(model, samples, weight=1.0, minibatch_size=8):
    """The gradient at each step, with the weights held still."""
    model = CausalLM(copy.deepcopy(model.module))
    learner, seen = (
        Learner(Scorer(model), UpdateConfig(minibatch_size=minibatch_size, max_grad_norm=1e9)),
        [],
    )
    learner.optimizer.parts[0].step = lambda: seen.append(
        torch.cat([each.grad.flatten() for each in model.module.parameters()])
    )
    learner.update(samples, 0, weights={"imitation": weight})
    return seen


def test_the_joint_loss_is_the_policys_plus_lambda_times_the_forecasts(model):
    [policy], [forecast] = gradients(model, POLICY), gradients(model, TARGETS)
    [joint] = gradients(model, POLICY + TARGETS, 0.25)
    assert forecast.norm() > 0.1 and torch.allclose(joint, policy + 0.25 * forecast, atol=1e-5)


def test_forecasts_leave_the_policys_mini_batches_as_they_were(model):
    alone, joined = (gradients(model, rows, 0.0, 3) for rows in (POLICY, POLICY + TARGETS * 4))
    assert len(alone) == 3 and all(map(torch.allclose, alone, joined)) and len(joined) == 3


def test_accuracy_is_the_share_of_target_tokens_ranked_first(model):
    likeliest = model.forward(*model.pad_left([(3, 4)]), keep=1)[0].argmax().item()
    right = TrainingSample((3, 4), (likeliest,), "ce")
    rows = [right, right, right, dataclasses.replace(right, token_ids=(abs(likeliest - 1),))]
    assert Learner(Scorer(model), UpdateConfig()).update(rows, 0)["imitation_accuracy"] == 0.75


@pytest.mark.parametrize("update", ["separate", "joint"])
def test_cope_changes_the_update_and_not_the_advantages(
    tmp_path, predicting_model, plain_run, update
):
    _, [row] = train(tmp_path, *predicting_model, "cope.enabled=true", f"cope.update={update}")
    assert steps(tmp_path) == steps(plain_run) and weights(tmp_path) != weights(plain_run)
    size = load_config(tmp_path / "config.toml").update.minibatch_size
    extra = -(-row["forecast_samples"] // size) if update == "separate" else 0
    assert row["updates"] == -(-len(steps(tmp_path)) // size) + extra
    assert 0 < row["forecast_time_share"] < 1 and row["forecast_leak"] is None


@pytest.mark.parametrize("update", ["separate", "joint"])
def test_the_model_learns_to_forecast_by_the_weight_given(tmp_path, predicting_model, update):
    cope = [*predicting_model, "iterations=6", "algorithm=cope", f"cope.update={update}"]
    heavy, light = (train(tmp_path / w, *cope, f"cope.weight={w}")[1] for w in ("1.0", "1e-9"))
    assert heavy[-1]["forecast_loss"] < 0.7 * min(
        heavy[0]["forecast_loss"], light[-1]["forecast_loss"]
    )
    assert heavy[-1]["forecast_accuracy"] > heavy[0]["forecast_accuracy"]


def test_an_iteration_with_no_win_has_nothing_to_forecast(tmp_path, predicting_model):
    _, [row] = train(tmp_path, *predicting_model, "algorithm=cope", "env.max_episode_steps=2")
    assert (row["forecast_samples"], row["forecast_loss"], row["updates"]) == (0, None, 1)


def test_a_leak_into_acting_is_counted_and_warned_of(tmp_path, predicting_model, monkeypatch):
    from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler

    completion = TransformersSampler._completion
    monkeypatch.setattr(
        TransformersSampler,
        "_completion",
        lambda *parts: dataclasses.replace(completion(*parts), text="use glass\nuse paper"),
    )
    with pytest.warns(UserWarning, match="list of actions"):
        _, [row] = train(
            tmp_path, *predicting_model, "algorithm=cope", "rollout.restrict_actions=false"
        )
    assert row["forecast_leak"] == 1
