"""What only a GPU can show. benchmarks/gpu_check.py runs this file."""

import pytest
import torch
from training import QUICK, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    "setting",
    ["seed=0", "model.precision=float32", "model.lora_rank=4", "model.gradient_checkpointing=true"],
)
def test_cuda_is_used_where_present(tmp_path, setting):
    summary, [row] = train(tmp_path, *QUICK, "model.device=auto", "model.tiny_width=128", setting)
    assert summary["device"].startswith("cuda") and row["logprob_gap"] < 0.05
    train(tmp_path, "--resume", "iterations=2")
