import safetensors.torch
import torch
from training import RECYCLING, invoke, train, weights

from agentgym_roleagent.llm.local.model import pretrained
from agentgym_roleagent.settings.recipe import load_config

LORA = [RECYCLING, "model.lora_rank=4", "warm_start.steps=6", "update.learning_rate=5e-3"]
LORA += ["update.minibatch_size=512"]


def test_lora_trains_an_adapter_against_the_model_beneath_it(tmp_path):
    import peft

    run = tmp_path / "run"
    _, rows = train(run, *LORA, "iterations=3", "model.gradient_checkpointing=true")
    # The reference includes the warm start, and does not follow the adapter.
    assert rows[0]["kl"] < 1e-9 < 1e-4 < rows[2]["kl"]
    base, merged = (
        pretrained.load_saved(run / each)[0] for each in ("checkpoints/reference", "model")
    )
    changed = {
        name.split(".")[-2]
        for name, weight in base.state_dict().items()
        if not torch.equal(weight, merged.state_dict()[name])
    }
    assert changed == {f"{each}_proj" for each in ("q", "k", "v", "o", "gate", "up", "down")}
    ids = torch.tensor([[5, 6, 7]])
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(run / "checkpoints/00003/adapter")
    torch.testing.assert_close(adapted(ids).logits, merged(ids).logits, atol=1e-5, rtol=1e-4)
    moments = safetensors.torch.load_file(run / "checkpoints/00003/optimizer.safetensors")
    assert all(".lora_" in name for name in moments)

    train(tmp_path / "parts", *LORA, "iterations=1")
    train(tmp_path / "parts", "--resume", "iterations=3")
    assert weights(tmp_path / "parts") == weights(run)


def test_settings_that_cannot_work_together_are_refused(tmp_path):
    for settings, cause in (
        (["model.lora_alpha=8"], "without model.lora_rank"),
        (["model.lora_rank=4", "parallel=fsdp"], "use parallel='ddp'"),
        (["rollout.engine=vllm"], "needs rollout.engine='transformers'"),
    ):
        assert cause in invoke(tmp_path, RECYCLING, *settings).output
    assert load_config(None, ["model.lora_rank=4", "model.lora_alpha=8"]).model.lora_alpha == 8
