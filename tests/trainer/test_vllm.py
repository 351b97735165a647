"""The check after a sync runs everywhere. The rest needs a real vLLM engine."""

import copy
import importlib.util

import pytest
import torch
from training import RECYCLING, invoke, train

from agentgym_roleagent.llm.causal_lm import CausalLM
from agentgym_roleagent.llm.scoring import Scorer
from agentgym_roleagent.llm.transformers_sampler import TransformersSampler
from agentgym_roleagent.llm.vllm_sampler import VllmSampler
from agentgym_roleagent.trainers.sync_check import SyncCheck

needs_vllm = pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vLLM")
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


@needs_vllm
@pytest.mark.parametrize("lora", [0, 4])
def test_training_through_vllm(tmp_path, lora):
    summary, rows = train(tmp_path, *VLLM, f"model.lora_rank={lora}")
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
