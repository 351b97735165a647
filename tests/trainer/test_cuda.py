"""What only a GPU can show. benchmarks/gpu/gpu_check.py runs this file."""

import copy
import warnings

import pytest
import torch
from tiny_models import (
    OTHER_FAMILIES,
    PACKABLE,
    build,
    converse,
    dense_flash,
    plain_logprobs,
    varied_requests,
)
from training import QUICK, train

from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local.model import attention, placement
from agentgym_roleagent.llm.local.model.compiling import compiled
from agentgym_roleagent.llm.local.sampling import bursts
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler
from agentgym_roleagent.llm.local.scoring.scorer import Request, Scorer
from agentgym_roleagent.trainers.learning import sharding
from agentgym_roleagent.types import TrainingSample

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
ON_GPU = [*QUICK, "model.device=auto", "model.tiny_width=128"]


def relative_error(found, expected):
    return ((found.float() - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("used", [None, [7, 130, 1]])
def test_the_flash_kernel_is_what_the_other_tests_take_it_for(used):
    if not attention.has_flash(torch.device("cuda"), 64):
        pytest.skip("this GPU has no FlashAttention")
    torch.manual_seed(0)
    shapes = [(382, 6, 64), (630, 2, 64), (630, 2, 64)]
    inputs = [torch.randn(each, device="cuda").bfloat16() for each in shapes]
    starts = torch.tensor([[0, 300, 305, 382], [0, 300, 430, 630]], device="cuda").int().unbind()
    rest = (starts, (300, 300), 0.1, used and torch.tensor(used, device="cuda").int())
    expected = dense_flash(*(each.float() for each in inputs), *rest)
    assert relative_error(attention.flash(*inputs, *rest), expected) < 0.01


@pytest.mark.parametrize(
    ("architecture", "precision", "largest_gap"),
    [
        *((name, "bfloat16", 0.03) for name in PACKABLE),
        ("qwen2", "float32", 1e-4),
        ("gemma2", "bfloat16", 0.03),
    ],
)
def test_sampled_logprobs_are_those_of_a_plain_pass(tiny, architecture, precision, largest_gap):
    plain = build(architecture, len(tiny[1])).cuda()
    model = placement.place(copy.deepcopy(plain), "cuda", precision)
    requests = varied_requests(80, restricted=True)
    completions = TransformersSampler(model, tiny[1], batch_size=32).sample(requests)
    expected = [plain_logprobs(plain, *pair) for pair in zip(requests, completions, strict=True)]
    found = torch.tensor([logprob for each in completions for logprob in each.logprobs])
    gaps = (found - torch.tensor([logprob for each in expected for logprob in each])).abs()
    assert gaps.mean() < largest_gap and gaps.max() < 20 * largest_gap


def test_steps_are_replayed_from_a_graph_with_one_wait_in_eight_tokens(tiny):
    model = placement.place(build("qwen2", len(tiny[1])), "cuda", "auto")
    sampler, calls = TransformersSampler(model, tiny[1]), []
    model.module.lm_head.register_forward_hook(lambda *_: calls.append(1))
    sampler.stops = set()
    with sampler.session():
        sampler.sample([SampleRequest((5, 6, n), n, 64, 1.0) for n in range(10)])
        with warnings.catch_warnings(record=True) as waits:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            sampler.sample([SampleRequest((5, 7, 8, n, 9), n, 64, 1.0) for n in range(10)])
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(each.message) for each in waits) == 64 // 8
    # Once to run the first step, and once to record it.
    assert len(calls) == 2


def test_compiled_draws_are_the_plain_ones():
    torch.manual_seed(0)
    logits, found = torch.randn(8, 40, 1000, device="cuda"), []
    for draw in (bursts.draw, compiled(bursts.draw)):
        rows = [*map(bursts.Decode, varied_requests(40, restricted=True))]
        burst = bursts.Burst.of(rows, 8, logits.device)
        for each in logits:
            draw(burst, each)
        found.append(burst.drawn)
    torch.testing.assert_close(*found, atol=1e-4, rtol=0)


def gradient(scorer, rows):
    scores = scorer(Request(rows, 0.7, detail=True))
    (scores.logprobs + 0.3 * scores.entropy).mean().backward()
    return torch.cat([sharding.whole(each.grad).flatten() for each in scorer.parameters()])


@pytest.mark.parametrize("extra", ["nothing", "compiled", "compiled, checkpointed and sharded"])
def test_the_gradient_in_bfloat16_is_near_the_exact_one(tiny, extra, request, tmp_path):
    module = build("qwen2", len(tiny[1]))
    rows = [TrainingSample(r.prompt_ids, (9, r.seed, 7), "ce") for r in varied_requests(40)]
    expected = gradient(Scorer(placement.place(copy.deepcopy(module), "cpu", "float32")), rows)
    scorer = Scorer(placement.place(module, "cuda", "bfloat16", "compiled" in extra))
    if "sharded" in extra:
        store = f"file://{tmp_path / 'store'}"
        torch.distributed.init_process_group("nccl", store, world_size=1, rank=0)
        request.addfinalizer(torch.distributed.destroy_process_group)
        scorer.model.checkpoint_layers()
        sharding.shard(scorer)
    assert relative_error(gradient(scorer, rows).cpu(), expected) < 0.05


@pytest.mark.parametrize(
    "settings",
    [
        "seed=0",
        "model.precision=float32",
        "model.lora_rank=4 model.gradient_checkpointing=true",
        "model.lora_rank=4 model.compile=true rollout.restrict_actions=false",
        "algorithm=all aiw.analyst=policy editact.enabled=true editact.judge=policy",
        "prompt.history=all update.optimizer=muon warm_start.optimizer=muon",
        "prompt.history=all model.lora_rank=4 model.compile=true algorithm=all aiw.analyst=rules",
    ],
)
def test_a_run_trains_and_resumes(tmp_path, settings):
    summary, [row] = train(tmp_path, *ON_GPU, *settings.split())
    assert summary["device"].startswith("cuda") and row["logprob_gap"] < 0.05
    train(tmp_path, "--resume", "iterations=2")


def test_play_goes_on_during_the_update(tmp_path):
    settings = ["rollout.staleness=1", "prompt.history=all", "model.compile=true", "iterations=3"]
    _, rows = train(tmp_path, *ON_GPU, *settings)
    assert [row["ratio"] for row in rows] == pytest.approx([1, 1, 1], abs=0.2)


@pytest.mark.parametrize("family", ["qwen3_5_text", "gemma3_text"])
def test_a_kept_cache_gives_the_logprobs_of_a_plain_pass(tiny, family):
    plain = build(family, len(tiny[1]), **OTHER_FAMILIES[family]).cuda()
    sampler = TransformersSampler(placement.place(copy.deepcopy(plain), "cuda", "float32"), tiny[1])
    for request, completion in converse(sampler):
        expected = plain_logprobs(plain, request, completion)
        assert completion.logprobs == pytest.approx(expected, abs=5e-3)
