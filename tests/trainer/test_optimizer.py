"""Muon, the schedule of the learning rate, and epochs."""

import copy

import pytest
import torch
from gradients import learn, rows_for
from tiny_models import build

from agentgym_roleagent.settings.training import UpdateConfig
from agentgym_roleagent.trainers.learning.muon import Muon, orthogonalised
from agentgym_roleagent.trainers.learning.optimizer import Optimizer
from agentgym_roleagent.trainers.learning.ranks import ALONE


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_a_step_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    rotated = left.T @ orthogonalised(1e-6 * matrix) @ right.T
    torch.testing.assert_close(rotated, rotated.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < rotated.diag().min() < rotated.diag().max() < 1.25
    assert not orthogonalised(torch.zeros(shape)).any()


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
def test_muon_moves_as_torchs_own_does():
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(16, 40)) for _ in range(2))
    own = Muon([ours], lr=0.1, weight_decay=0.1)
    other = torch.optim.Muon([theirs], lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn(16, 40)
        own.step()
        other.step()
    # torch's computes in bfloat16.
    assert (ours - theirs).norm() < 0.03 * (theirs - 1).norm()


def test_muon_takes_the_inner_matrices_and_its_state_is_restored(tmp_path):
    import safetensors.torch

    def step(optimizer, module):
        module(torch.tensor([[1, 2, 3]])).logits.square().sum().backward()
        optimizer.step()

    config, module = UpdateConfig(optimizer="muon", learning_rate=0.01), build("qwen2", 20)
    step(first := Optimizer(module, config, ALONE), module)
    with_momentum = {name for name in first.state() if name.endswith(":momentum")}
    assert len(with_momentum) == 2 * 7 and all("_proj.weight" in each for each in with_momentum)
    assert "model.embed_tokens.weight:exp_avg" in first.state()
    safetensors.torch.save_file(first.state(), tmp_path / "state")
    second = Optimizer(twin := copy.deepcopy(module), config, ALONE)
    second.load(tmp_path / "state")
    step(first, module)
    step(second, twin)
    torch.testing.assert_close(module.state_dict(), twin.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1] * 8),
        ({"warmup": 3, "decay": 0.5}, [0.25, 0.5, 0.75, 1, 1, 0.75, 0.5, 0.25]),
    ],
)
def test_the_rate_rises_holds_and_falls(settings, expected):
    config = UpdateConfig(optimizer="muon", learning_rate=1.0, **settings)
    optimizer = Optimizer(build("llama", 20), config, ALONE)
    for number, rate in enumerate(expected, start=1):
        optimizer.set_rate(number, 8)
        assert [part.param_groups[0]["lr"] for part in optimizer.parts] == [rate, rate]


@pytest.mark.parametrize("exact_sampler", [True, False])
def test_a_later_epoch_is_measured_against_the_policy_that_played(tiny, exact_sampler):
    module = build("qwen2", len(tiny[1]))
    rows, options = rows_for(module, tiny[1]), {"learner": {"exact_sampler": exact_sampler}}
    *_, once = learn(module, rows, learning_rate=0.01, **options)
    *_, thrice = learn(module, rows, learning_rate=0.01, epochs=3, **options)
    assert (once["updates"], thrice["updates"]) == (1, 3)
    assert once["clipped"] == 0 and thrice["clipped"] > 0.1
