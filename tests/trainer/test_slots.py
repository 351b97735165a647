"""The sampler as it runs on a GPU, run on the CPU."""

import collections
import copy
import dataclasses
import functools
import json
import random

import pytest
import torch
from helpers import run_together
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import PACKABLE, build, dense_flash, plain_logprobs, varied_requests
from torch._dynamo.testing import CompileCounter
from torch.nn.functional import scaled_dot_product_attention

from agentgym_roleagent.llm.batcher import Call
from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local.model import attention, causal_lm
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.sampling import bursts, cached_layout
from agentgym_roleagent.llm.local.sampling.slot_stream import SlotStream
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler
from agentgym_roleagent.llm.local.scoring.scorer import Request, Scorer
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers.learning.advice import during, with_advice
from agentgym_roleagent.types import TrainingSample


@pytest.fixture(autouse=True)
def flash_by_a_mask(monkeypatch):
    monkeypatch.setattr(attention, "flash", dense_flash)


@pytest.fixture
def make(tiny):
    def sampler(architecture="qwen2", *, flash=False, pack=True, batch_size=5, as_on_gpu=True):
        model = CausalLM(build(architecture, len(tiny[1])), pack=pack)
        model.flash = flash
        made = TransformersSampler(model, tiny[1], batch_size=batch_size, as_on_gpu=as_on_gpu)
        made.stops = set()
        return model, made

    return sampler


def tokens_read(model):
    counts = []
    model.module.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: counts.append(inputs[0].numel())
    )
    return counts


@pytest.mark.parametrize(
    "options",
    [
        *({"architecture": name, "flash": True} for name in PACKABLE),
        {},
        {"batch_size": 20},
        {"pack": False},
        {"as_on_gpu": False},
    ],
    ids=str,
)
def test_replies_are_those_of_one_token_and_one_row_at_a_time(make, options):
    requests = varied_requests(24, restricted=True)
    model, sampler = make(**options)
    name = options.get("architecture", "qwen2")
    plain, alone = make(name, pack=False, batch_size=1, as_on_gpu=False)
    sampler.stops = alone.stops = set(range(100, 112))
    model.tokens_in_a_reading = 100
    completions = sampler.sample(requests)
    assert {each.finish_reason for each in completions} == {"stop", "length"}
    for request, ours, theirs in zip(requests, completions, alone.sample(requests), strict=True):
        assert dataclasses.replace(ours, logprobs=theirs.logprobs) == theirs
        assert ours.logprobs == pytest.approx(plain_logprobs(plain.module, request, ours), abs=1e-4)


def test_on_a_cpu_a_short_row_does_not_attend_as_far_as_a_long_one(make, monkeypatch):
    def keys_read_and_replies(cost_of_a_call):
        monkeypatch.setattr(cached_layout, "_COST_OF_A_CALL", cost_of_a_call)
        keys_read.clear()
        replies = sampler.sample(requests)
        return sum(keys_read), replies

    def counted(query, key, *arguments, **options):
        keys_read.append(key.shape[0] * key.shape[2])
        return scaled_dot_product_attention(query, key, *arguments, **options)

    for module in (attention, cached_layout):
        monkeypatch.setattr(module, "scaled_dot_product_attention", counted)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    _, sampler = make(as_on_gpu=False)
    keys_read, sizes = [], [(3, 9), (120, 20), (9, 4), (1, 20), (20, 12), (5, 15), (7, 7)]
    requests = [SampleRequest(tuple(range(n, 2 * n)), n, new, 1.0) for n, new in sizes]
    padded_keys, padded = keys_read_and_replies(10**9)
    keys, replies = keys_read_and_replies(0)
    assert keys < padded_keys / 2
    for ours, theirs in zip(replies, padded, strict=True):
        assert ours.token_ids == theirs.token_ids
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)


@pytest.mark.parametrize(
    ("lengths", "threads", "apart"),
    [
        ([4000] + [500] * 30, 2, True),
        ([4000] * 31, 2, False),
        ([100] + [10] * 30, 2, False),
        ([4000] + [500] * 30, 64, False),
    ],
)
def test_rows_decode_apart_only_if_that_saves_much_padding(lengths, threads, apart, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    spans = [range(length - 1, length) for length in lengths]
    assert (cached_layout.padded_tokens(spans, key_heads=3, head_width=64, groups=3) == 0) == apart


@pytest.mark.parametrize("as_on_gpu", [True, False])
def test_a_later_prompt_copies_what_an_earlier_text_has_left(make, as_on_gpu):
    model, sampler = make(batch_size=2, as_on_gpu=as_on_gpu)
    plain, read = copy.deepcopy(model.module), tokens_read(model)
    with sampler.session():
        [first] = sampler.sample([SampleRequest(tuple(range(2, 90)), 0, 11, 1.0)])
        later = SampleRequest(first.prompt_ids + first.token_ids + (7, 8, 9), 1, 5, 1.0)
        read.clear()
        [second] = sampler.sample([later])
    assert read[0] == 3
    assert second.logprobs == pytest.approx(plain_logprobs(plain, later, second), abs=1e-4)
    # Outside a session the weights may have changed.
    read.clear()
    sampler.sample([later])
    assert read[0] == len(later.prompt_ids) - 1


@given(st.lists(st.sampled_from([0, 0, 0, 1, 3]), min_size=1, max_size=9), st.floats(0, 0.999))
def test_a_quantile_by_blocks_is_the_plain_one(weights, share):
    chances = torch.tensor([[*weights * 70, 1]]).float()
    point = (int(share * chances.sum()) + 0.5) / chances.sum().double()
    expected = torch.searchsorted(chances[0].cumsum(0), point * chances.sum())
    assert bursts._quantile(chances, point.view(1, 1)).item() == expected.item()


class Waits(torch.overrides.TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU."""

    READING = {"item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__int__", "__float__"}  # noqa: RUF012
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in {*self.READING, "tensor", "new_tensor"}
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("flash", [True, False])
@pytest.mark.parametrize("choices", [(), ((3,) * 64, (4,) * 64)])
def test_the_host_waits_once_in_eight_tokens(make, flash, choices):
    _, sampler = make(flash=flash)
    with Waits() as waits:
        sampler.sample([SampleRequest((5, 6, n), n, 64, 1.0, choices) for n in range(10)])
    # Five slots take two rows each, one after the other.
    assert waits.count == 2 * 64 // 8


@pytest.mark.parametrize("flash", [True, False])
def test_a_whole_step_compiles_as_one_graph_and_only_once(make, flash, monkeypatch):
    torch._dynamo.reset()
    requests, counter = varied_requests(60), CompileCounter()
    _, sampler = make(flash=flash, batch_size=32)
    expected = sampler.sample(requests)
    # Sizes are marked on the step's inputs, and cannot be marked while it is being compiled.
    for module in ("model.causal_lm", "sampling.slot_cache"):
        monkeypatch.setattr(
            f"agentgym_roleagent.llm.local.{module}.varying", lambda tensor, *_: tensor
        )
    step = torch.compile(SlotStream.step, backend=counter, fullgraph=True, dynamic=True)
    monkeypatch.setattr(SlotStream, "step", step)
    assert [each.token_ids for each in sampler.sample(requests)] == [e.token_ids for e in expected]
    assert counter.frame_count == 1


def test_one_compilation_serves_every_layer_and_size(make, monkeypatch):
    torch._dynamo.reset()
    counter = CompileCounter()
    compiled = functools.partial(torch.compile, backend=counter, fullgraph=True)
    monkeypatch.setattr(causal_lm, "compiled", functools.cache(compiled))
    model, sampler = make(flash=True, batch_size=32)
    model.compile()
    sampler.sample(varied_requests(5))
    completions = sampler.sample(varied_requests(60, seed=1))
    # A layer for prompts, a layer for steps, and the draw.
    assert counter.frame_count == 3
    rows = [TrainingSample(each.prompt_ids, each.token_ids, "ce") for each in completions]
    for some in (rows[:3], rows[3:20], rows[20:]):
        Scorer(model)(Request(some, 1.0, detail=True)).logprobs.sum().backward()
    assert counter.frame_count == 5


@pytest.mark.parametrize("as_on_gpu", [True, False])
def test_an_episode_does_not_wait_for_a_longer_reply(make, as_on_gpu, monkeypatch):
    async def play(lengths):
        for length in lengths:
            await Call(sampler, [SampleRequest((5, 6), 0, length, 1.0)])

    model, sampler = make(as_on_gpu=as_on_gpu)
    passes = tokens_read(model)
    usage = run_together(map(play, ([400, 8], [8, 400])), threaded=False).usage["acting"]
    # If each of the two long replies held up the other episode, there would be over 800.
    assert len(passes) < 600
    assert usage.sampled_tokens == 816 and usage.seconds > 0


@pytest.mark.parametrize("flash", [True, False])
def test_prompts_are_read_during_a_burst_and_the_replies_stay_the_same(make, flash, monkeypatch):
    async def play(episode):
        replies[episode] = [(await Call(sampler, [each]))[0] for each in requests[episode]]

    def admit(stream):
        during_a_burst.append(bool(stream._launched and stream._waiting))
        usual(stream)

    # Later prompts are longer, so that the cache grows while a burst is under way.
    varied, replies, during_a_burst, usual = varied_requests(72), {}, [], SlotStream.admit
    requests = [
        [
            dataclasses.replace(each, prompt_ids=(7,) * 90 * turn + each.prompt_ids)
            for turn, each in enumerate(varied[episode::18])
        ]
        for episode in range(18)
    ]
    monkeypatch.setattr(SlotStream, "running", True)
    monkeypatch.setattr(SlotStream, "admit", admit)
    model, sampler = make(flash=flash, batch_size=32)
    plain = copy.deepcopy(model.module)
    run_together(map(play, range(18)), threaded=False)
    assert sum(during_a_burst) > 3
    for episode, own in enumerate(requests):
        for request, reply in zip(own, replies[episode], strict=True):
            assert reply.logprobs == pytest.approx(plain_logprobs(plain, request, reply), abs=1e-4)


def test_deferred_requests_give_way(make):
    with make(batch_size=1)[1].session() as stream:
        stream.add("deferred", SampleRequest((5,), 0, 1, 1.0), deferred=True)
        stream.add("acting", SampleRequest((5,), 0, 1, 1.0))
        ended = []
        while stream.busy:
            stream.launch()
            ended += [ticket for ticket, _ in stream.collect()]
    assert ended == ["acting", "deferred"]


def test_slots_stay_busy_with_the_recorded_reply_lengths(make, test_data):
    """As under the batcher, an env answers during the burst after its reply has ended."""
    lengths = [
        len(step["agent_output"]["raw_response"].split())
        for file in sorted((test_data / "transcripts/alfworld").glob("*.json"))
        for step in json.loads(file.read_text())["trajectory"]["steps"]
    ]
    rng, slots, turns = random.Random(0), 16, collections.Counter()
    model, sampler = make(batch_size=slots)
    read, answered, useful = tokens_read(model), list(range(slots)), 0
    with sampler.session() as stream:
        while max(turns.values(), default=0) < 8:
            ended = stream.collect()
            for episode in answered:
                stream.add(episode, SampleRequest((5,), 0, rng.choice(lengths), 1.0))
            stream.launch()
            answered = [episode for episode, _ in ended]
            turns.update(answered)
            useful += sum(len(reply.token_ids) for _, reply in ended)
    assert set(read) == {slots} and useful / sum(read) > 0.8


async def ask_once(sampler):
    await Call(sampler, [SampleRequest((5,), 0, 9, 1.0)])


def test_an_error_in_a_stream_stops_every_worker_and_restores_the_weights(tiny):
    model = CausalLM(tiny[0], bfloat16=True)
    sampler = TransformersSampler(model, tiny[1], as_on_gpu=True)
    with torch.no_grad():
        model.module.model.norm.weight.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match="not finite"):
        run_together(map(ask_once, [sampler] * 3))
    assert {each.dtype for each in model.module.parameters()} == {torch.float32}


def test_a_stream_that_runs_out_of_memory_names_the_samplers_setting(make, monkeypatch, tmp_path):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(
        "agentgym_roleagent.llm.local.sampling.slot_cache.SlotCache.reserve", exhausted
    )
    with (
        pytest.raises(ValueError, match=r"Lower rollout\.batch_size"),
        with_advice(load_config(None, []), tmp_path),
        during("sampling"),
    ):
        run_together([ask_once(make()[1])])
