"""`roleagent export`."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from helpers import ROOT, roleagent
from training import QUICK, train

TOKENS = torch.tensor([[5, 9, 200, 31, 7]])
STRONG = ["warm_start.learning_rate=0.01", "update.learning_rate=0.01"]


def logits(folder, kind=transformers.AutoModelForCausalLM):
    return kind.from_pretrained(folder)(TOKENS).logits


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    train(out := tmp_path_factory.mktemp("first"), *QUICK)
    return out


@pytest.fixture
def lora_run(first, tmp_path):
    base = shutil.copytree(first / "model", tmp_path / "base")
    train(tmp_path / "run", *QUICK, *STRONG, f"model.name={base}", "model.lora_rank=2")
    return tmp_path / "run"


def test_the_folder_stands_alone_and_its_card_has_the_figures(lora_run, tmp_path):
    expected = logits(lora_run / "model")
    summary = json.loads((lora_run / "summary.json").read_text())
    roleagent("export", lora_run, "--out", out := tmp_path / "out")
    for folder in (lora_run, tmp_path / "base"):
        shutil.rmtree(folder)
    assert torch.equal(logits(out), expected)
    assert transformers.AutoTokenizer.from_pretrained(out).chat_template
    card = (out / "README.md").read_text()
    assert f"{summary['success_after']:.1%}" in card and "lora_rank = 2" in card
    assert "restricted to the admissible actions" in card
    assert not any(str(tmp_path).encode() in each.read_bytes() for each in out.iterdir())
    assert len({each.stat().st_mode for each in out.iterdir()}) == 1


def test_one_adapter_holds_the_warm_start_and_rl(lora_run, tmp_path):
    trained, started = logits(lora_run / "model"), logits(lora_run / "checkpoints/reference")
    roleagent("export", lora_run, "--adapter", "--out", out := tmp_path / "out")
    shutil.rmtree(lora_run)
    assert torch.allclose(logits(out, peft.AutoPeftModelForCausalLM), trained, atol=1e-4)
    for other in (trained, logits(tmp_path / "base")):
        assert not torch.allclose(started, other, atol=1e-2)
    assert not (out / "model.safetensors").exists()


def test_an_adapter_is_refused_if_its_base_has_changed(lora_run, tmp_path):
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    base.model.norm.weight.data += 1
    base.save_pretrained(tmp_path / "base")
    refusal = roleagent("export", lora_run, "--adapter", "--out", tmp_path / "out", code=1)
    assert "model.norm.weight differs" in refusal
    assert {each.name for each in tmp_path.iterdir()} == {"base", "run"}


def test_a_stored_run_downloads_nothing_unasked(lora_run, tmp_path):
    config = lora_run / "config.toml"
    config.write_text(config.read_text().replace(str(tmp_path / "base"), "nobody/no-such-model"))
    assert "--trust" in roleagent("export", lora_run, "--adapter", "--out", tmp_path / "a", code=1)


def test_what_cannot_be_exported_is_refused(first, tmp_path):
    assert "lora_rank" in roleagent("export", first, "--adapter", "--out", tmp_path / "a", code=1)
    assert "not an empty folder" in roleagent("export", first, "--out", first, code=1)
    assert "no config.toml" in roleagent("export", tmp_path, "--out", tmp_path / "a", code=1)


def test_a_base_models_sampling_defaults_do_not_reach_the_server(first, tmp_path):
    run = shutil.copytree(first, tmp_path / "run")
    path = run / "model/generation_config.json"
    odd = {"do_sample": True, "top_k": 20, "repetition_penalty": 1.1}
    path.write_text(json.dumps(json.loads(path.read_text()) | odd))
    roleagent("export", run, "--out", tmp_path / "out")
    assert not {*odd} & {*json.loads((tmp_path / "out/generation_config.json").read_text())}


def test_a_run_of_the_first_release_is_exported(tmp_path):
    run = ROOT / "tests/formats/checkpointed-run-v1"
    run = shutil.copytree(run, tmp_path / "run")
    shutil.copytree(run / "checkpoints/00001/model", run / "model")
    roleagent("export", run, "--out", tmp_path / "out")
    assert torch.equal(logits(tmp_path / "out"), logits(run / "model"))
