"""`roleagent plan`, and the refusal of a run that cannot fit."""

import dataclasses
import re

import pytest
import torch
from helpers import ROOT, roleagent
from tiny_models import build
from training import QUICK, invoke, train

from agentgym_roleagent.llm.local.model import pretrained, shapes
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.scoring.scorer import Request, Scorer
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers import planning
from agentgym_roleagent.trainers.learning.lora import Adapter
from agentgym_roleagent.trainers.memory import Estimate, Hardware
from agentgym_roleagent.types import TrainingSample

RECIPES = sorted([*ROOT.glob("trainers/*.toml"), *ROOT.glob("agentgym_roleagent/trainers/*.toml")])
SMALL, LARGE = (ROOT / f"trainers/qwen2.5-{size}.toml" for size in ("1.5b", "7b"))
HARDWARE = re.compile(
    r"# Hardware: (?:(\d+) GPUs? of|a CPU with) (\d+) GB, with prompts of up to ([\d,]+) tokens\."
)


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.delattr(pretrained, "load_pretrained")


def needed(output):
    return float(re.search(r"It needs ([\d.]+) GB", output)[1])


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.name)
def test_a_recipe_fits_the_hardware_that_it_names(recipe, monkeypatch, no_weights):
    monkeypatch.delattr(pretrained, "load_config")
    gpus, memory, tokens = HARDWARE.match(recipe.read_text()).groups()
    where = ["--gpus", gpus] if gpus else ["model.device=cpu"]
    prompts = ["--prompt-tokens", tokens.replace(",", "")]
    assert "so it fits" in roleagent("plan", recipe, *where, *prompts, "--gpu-memory", memory)


def test_known_shapes_have_their_models_weights():
    counts = [shapes.Shape.of(shapes.config_from(each)).weights for each in shapes.KNOWN.values()]
    assert [float(f"{count:.3g}") for count in counts] == [135e6, 1.54e9, 3.09e9, 7.62e9]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([LARGE, "--gpu-memory", 80], ["model.lora_rank=32", "on 4 GPUs"]),
        ([LARGE, "parallel=ddp", "--gpus", 8, "--gpu-memory", 80], ["lora_rank", "parallel=fsdp"]),
        ([SMALL, "--gpu-memory", 40], ["model.gradient_checkpointing=true"]),
        ([SMALL, "rollout.batch_size=1024", "--gpu-memory", 80], ["rollout.batch_size=512"]),
        ([SMALL, "--gpu-memory", 16], ["model.lora_rank=32", "GPUs"]),
    ],
)
def test_each_line_of_advice_makes_the_run_fit(arguments, expected):
    lines = roleagent("plan", *arguments, code=1).partition("these lines:\n")[2].splitlines()
    for words, line in zip(expected, lines, strict=True):
        assert words in line
        roleagent("plan", *arguments, *re.sub(r"on (\d+) GPUs", r"--gpus \1", line).split())


def test_more_held_out_tasks_need_more_memory_and_more_tries_do_not():
    """The trainer plays as many episodes at once as there are tasks."""
    few_episodes = [SMALL, "rollout.tasks=1", "rollout.batch_size=4096", "--gpu-memory", 8000]
    one_try, ten_tries, many_tasks = (
        needed(roleagent("plan", *few_episodes, f"eval.tasks={tasks}", f"eval.final_repeats={n}"))
        for tasks, n in ((100, 1), (100, 10), (1000, 1))
    )
    assert one_try == ten_tries < many_tasks


def test_a_hopeless_case_and_bad_input():
    assert "No setting makes it fit" in roleagent("plan", LARGE, "--gpu-memory", 8, code=1)
    for memory in ("0", "-1", "nan", "inf"):
        assert "must be a positive" in roleagent("plan", f"--gpu-memory={memory}", code=1)
    assert "Did you mean" in roleagent("plan", "rollout.batchsize=1", code=1)


def test_a_folder_needs_only_its_config(tmp_path):
    shapes.config_from(shapes.KNOWN["Qwen/Qwen2.5-1.5B"]).save_pretrained(tmp_path)
    outputs = [
        roleagent("plan", SMALL, *more, "--gpu-memory", 80)
        for more in ([], [f"model.name={tmp_path}"], ["update.kl_weight=0"])
    ]
    assert needed(outputs[0]) == needed(outputs[1]) > needed(outputs[2]) + 3
    build("gemma2", 100).config.save_pretrained(tmp_path)
    other = [f"model.name={tmp_path}", "editact.enabled=true", "editact.judge=org/judge"]
    output = roleagent("plan", *other)
    assert "a rough guess" in output and "org/judge is loaded too" in output


@pytest.mark.parametrize(("bfloat16", "lora"), [(False, 0), (True, 0), (False, 4), (True, 4)])
def test_the_activations_are_those_that_a_pass_keeps(bfloat16, lora):
    sizes = {"hidden_size": 128, "intermediate_size": 512, "head_dim": 32, "num_hidden_layers": 12}
    module = build("qwen2", 50, **sizes)
    settings = [f"model.precision={'bfloat16' if bfloat16 else 'float32'}"]
    settings += [f"model.lora_rank={lora}", "rollout.max_new_tokens=1", "update.microbatch_size=1"]
    shape = shapes.Shape.of(module.config)
    estimate = Estimate(load_config(None, settings), shape, Hardware("cpu", 1e9), 200)
    model, kept = CausalLM(module, bfloat16=bfloat16), {}
    if lora:
        Adapter(module, lora, None, 0)
        trained = sum(each.numel() for each in module.parameters() if each.requires_grad)
        assert trained == lora * shape.linear_sides

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        Scorer(model)(Request([TrainingSample((3,) * 200, (4,), "ce")], 1.0, detail=True))
    for weight in module.parameters():
        kept.pop(weight.data_ptr(), None)
    parts = estimate.phases()["learning"]
    planned = parts["activations"] + parts["rounded weights"]
    assert planned == pytest.approx(sum(each.nbytes() for each in kept.values()), rel=0.15)


def test_a_run_that_cannot_fit_is_refused_before_loading(tmp_path, monkeypatch, no_weights):
    monkeypatch.setattr(planning, "find_hardware", lambda *_, **__: Hardware("cuda", 80e9))
    monkeypatch.delattr("agentgym_roleagent.trainers.environments.open_suites")
    result = invoke(tmp_path / "run", str(LARGE))
    assert result.exit_code == 1 and not (tmp_path / "run").exists()
    assert "takes at least 139.3 GB" in result.output and "model.lora_rank=32" in result.output


def test_a_run_that_may_fit_is_tried(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "find_hardware", lambda *_, **__: Hardware("cpu", 1e8))
    roleagent("plan", *QUICK, code=1)
    assert train(tmp_path, *QUICK)[0]["iterations"] == 1


def test_parallel_auto_shards_unless_there_is_an_adapter():
    assert load_config(LARGE).shards and not load_config(LARGE, ["model.lora_rank=32"]).shards


@pytest.mark.parametrize(("has_it", "precision"), [(True, "bfloat16"), (False, "float32")])
def test_a_cpus_own_precision_is_the_one_that_is_counted(monkeypatch, has_it, precision):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: has_it)
    shape = dataclasses.replace(planning.find_shape(load_config()), weights=135_000_000)
    auto, named = (
        Estimate(load_config(None, [f"model.precision={each}"]), shape, Hardware("cpu", 1e9), 200)
        for each in ("auto", precision)
    )
    assert auto.phases() == named.phases()
