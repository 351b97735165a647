"""What we ask of vLLM is tested everywhere, on a stand-in. The rest needs a real engine."""

import copy
import functools
import importlib.machinery
import importlib.util
import os
import subprocess
import sys
from unittest import mock

import pytest
import safetensors.torch
import torch
import transformers
from helpers import ROOT
from training import RECYCLING, invoke, train

from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local.model import pretrained
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.model.tiny import build_tiny
from agentgym_roleagent.llm.local.sampling.local_sampler import ContextOverflowError
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler
from agentgym_roleagent.llm.local.sampling.vllm_sampler import VllmSampler
from agentgym_roleagent.llm.local.scoring.scorer import Scorer
from agentgym_roleagent.trainers.learning.lora import Adapter
from agentgym_roleagent.trainers.learning.sync_check import SyncCheck

VLLM = [
    RECYCLING,
    "model.device=auto",
    "model.tiny_width=512",
    "warm_start.steps=12",
    "warm_start.learning_rate=3e-4",
    "update.learning_rate=1e-5",
    "rollout.engine=vllm",
    "rollout.restrict_actions=false",
    "rollout.temperature=0.8",
    "iterations=2",
]


def needs_vllm(test):
    """Runs the test in a process of its own: an engine keeps its memory until the process ends."""

    @functools.wraps(test)
    def run(**fixtures):
        if "ROLEAGENT_TEST_OWN_PROCESS" in os.environ:
            test(**fixtures)
            return
        name = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        result = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "--tb=short", "--show-capture=no", name],
            cwd=ROOT,
            env={**os.environ, "ROLEAGENT_TEST_OWN_PROCESS": "1", "VLLM_CPU_KVCACHE_SPACE": "1"},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout[-8000:]

    return pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vLLM")(run)


@pytest.fixture
def vllm(monkeypatch):
    """A stand-in that records its calls, and whose cache has room for 100 tokens."""
    module = mock.Mock(__spec__=importlib.machinery.ModuleSpec("vllm", None))
    module.LLM.return_value.model_config.max_model_len = 100
    monkeypatch.setitem(sys.modules, "vllm", module)
    module.LoRARequest.side_effect = lambda name, number, path: mock.Mock(lora_int_id=number)
    monkeypatch.setitem(sys.modules, "vllm.lora.request", module)
    # The sampler sets variables for the whole process.
    with mock.patch.dict(os.environ):
        os.environ.pop("VLLM_CACHE_ROOT", None)
        yield module


def make_sampler(module, tokenizer, lora_rank=0):
    model = CausalLM(module, bfloat16=module.device.type == "cuda")
    return VllmSampler(model, tokenizer, memory=0.1, batch_size=4, lora_rank=lora_rank)


@pytest.mark.parametrize(("change", "cause"), [(1e-4, "had not changed"), (0.5, "stale")])
def test_a_sampler_left_behind_is_found(model, tiny, change, cause):
    replica = CausalLM(copy.deepcopy(model.module))
    check = SyncCheck(TransformersSampler(replica, tiny[1]), Scorer(model))
    check()
    check()
    with torch.no_grad():
        model.module.model.norm.weight += change
    with pytest.raises(ValueError, match=cause):
        check()
    replica.module.load_state_dict(model.module.state_dict())
    check()


def test_the_longest_text_is_what_the_engine_has_room_for(vllm, tiny):
    sampler = make_sampler(*tiny)
    assert vllm.LLM.call_args.kwargs["max_model_len"] == -1
    assert sampler.fits(90, 10) and not sampler.fits(90, 11)
    sampler.check_fits(90, 10)
    with pytest.raises(ContextOverflowError, match=r"limit of 100.*rollout\.vllm_memory"):
        sampler.sample([SampleRequest((5,) * 90, 0, 11, 1.0)])
    with pytest.raises(ContextOverflowError, match="context of 2048"):
        sampler.check_fits(2048, 1)


def test_on_a_cpu_a_prompt_is_not_read_in_parts(vllm, tiny):
    make_sampler(*tiny)
    assert vllm.LLM.call_args.kwargs["enable_chunked_prefill"] is False


def test_each_rank_compiles_into_a_folder_of_its_own(vllm, tiny, tmp_path):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path)
    make_sampler(*tiny)
    assert "VLLM_CACHE_ROOT" not in os.environ
    os.environ.update(WORLD_SIZE="16", RANK="9", LOCAL_RANK="1")
    for _ in range(2):
        make_sampler(*tiny)
        assert os.environ["VLLM_CACHE_ROOT"] == str(tmp_path / "vllm/rank-9")
    os.environ["VLLM_CACHE_ROOT"] = str(tmp_path / "mine")
    make_sampler(*tiny)
    assert os.environ["VLLM_CACHE_ROOT"] == str(tmp_path / "mine/rank-9")


def test_a_sync_after_a_sleep_restores_everything(vllm, tiny):
    model = CausalLM(tiny[0])
    model.device = torch.device("cuda")
    sampler = VllmSampler(model, tiny[1], memory=0.1, batch_size=4, lora_rank=4)
    engine, saved = vllm.LLM.return_value, []
    sampler.load_adapter(saved.append)
    sampler.sleep()
    with pytest.raises(RuntimeError, match="asleep"):
        sampler.sample([SampleRequest((5,), 0, 1, 1.0)])
    sampler.load_weights([])
    sampler.load_adapter(saved.append)
    assert engine.method_calls == [
        mock.call.sleep(level=2),
        mock.call.wake_up(tags=["weights"]),
        mock.call.collective_rpc("reload_weights", kwargs=mock.ANY),
        mock.call.wake_up(tags=["kv_cache"]),
        mock.call.reset_prefix_cache(),
        mock.call.llm_engine.remove_lora(1),
    ]
    first, second = vllm.LoRARequest.call_args_list
    assert first.args[0] != second.args[0] and first.args[1] != second.args[1]
    assert second.args[2] == str(saved[1])


def test_experts_are_sent_as_a_checkpoint_holds_them(vllm, tiny, tmp_path):
    config = transformers.MixtralConfig(
        vocab_size=50, hidden_size=32, intermediate_size=24, num_hidden_layers=1
    )
    for part in (transformers.MixtralForCausalLM(config), tiny[1]):
        part.save_pretrained(tmp_path)
    module, tokenizer = pretrained.load_saved(tmp_path)
    make_sampler(module, tokenizer).load_weights(module.state_dict().items())
    call = vllm.LLM.return_value.collective_rpc.call_args
    sent = dict(call.kwargs["kwargs"]["weights_iterator"])
    torch.testing.assert_close(sent, safetensors.torch.load_file(tmp_path / "model.safetensors"))


def test_a_multimodal_model_is_refused_by_name(vllm, tiny):
    with torch.device("meta"):
        module = transformers.Gemma3ForConditionalGeneration(transformers.Gemma3Config())
    with pytest.raises(ValueError, match=r"gemma3 model is multimodal.*engine=transformers"):
        make_sampler(module, tiny[1])
    vllm.LLM.assert_not_called()


def wide_model(layers):
    """Its heads are of a size that vLLM's kernels take."""
    module, tokenizer = build_tiny(["go to desk 1"], layers=layers, width=512, seed=0)
    return module.to("cuda" if torch.cuda.is_available() else "cpu"), tokenizer


@needs_vllm
def test_a_context_that_is_larger_than_the_cache_does_not_stop_the_engine():
    module, tokenizer = wide_model(layers=16)
    context = module.config.max_position_embeddings = 1 << 20
    sampler = make_sampler(module, tokenizer)
    sampler.load_weights(module.state_dict().items())
    [reply] = sampler.sample([SampleRequest((5,) * 100, 0, 2, 1.0)])
    assert reply.token_ids and not sampler.fits(context - 2, 2)


def discard_memory(model):
    """What a sleep does to vLLM's weights and its slots for adapters. A CPU has no sleep."""
    tensors = [*model.parameters()]
    for layer in model.modules():
        for name in ("lora_a_stacked", "lora_b_stacked"):
            tensors.extend(getattr(layer, name, ()))
    with torch.inference_mode():
        for tensor in tensors:
            tensor.fill_(torch.nan)


@needs_vllm
def test_an_adapter_is_synced_after_a_sleep():
    module, tokenizer = wide_model(layers=2)
    adapter = Adapter(module, rank=4, alpha=None, seed=0)
    sampler = make_sampler(module, tokenizer, lora_rank=4)
    check = SyncCheck(sampler, Scorer(CausalLM(module, bfloat16=module.device.type == "cuda")))

    def update():
        sampler.sleep()
        if module.device.type == "cpu":
            sampler._engine.apply_model(discard_memory)
        with torch.no_grad():
            for name, weight in module.named_parameters():
                if ".lora_B." in name:
                    weight.normal_(std=0.1)
        sampler.load_weights(adapter.plain_weights(merged=False))

    for _ in range(3):
        update()
        sampler.load_adapter(adapter.save)
        check()
    update()
    with pytest.raises(ValueError, match="stale"):
        check()


@pytest.mark.parametrize(("lora", "history"), [(0, 0), (4, "all")])
@needs_vllm
def test_training_through_vllm(tmp_path, lora, history):
    summary, rows = train(tmp_path, *VLLM, f"model.lora_rank={lora}", f"prompt.history={history}")
    limit = 1e-3 if summary["device"] == "cpu" else 0.1
    assert all(row["logprob_gap"] < limit and row["importance_capped"] < 0.01 for row in rows)
    assert rows[1]["kl"] > 0


@needs_vllm
def test_a_sync_that_does_nothing_stops_the_run(tmp_path, monkeypatch):
    load, first = VllmSampler.load_weights, []

    def always_the_first(sampler, weights):
        first[:] = first or [(name, weight.clone()) for name, weight in weights]
        load(sampler, first)

    monkeypatch.setattr(VllmSampler, "load_weights", always_the_first)
    result = invoke(tmp_path, *VLLM)
    assert result.exit_code == 1 and "weights are stale" in result.output
