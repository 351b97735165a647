"""What a run saves is a whole model, which behaves as it did in training."""

import pytest
import transformers
from reciting import one_iteration, reciter


def generated(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    asked = [{"role": "user", "content": "Go."}]
    prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokens = model.generate(**prompt, max_new_tokens=6)[0]
    return tokenizer.decode(tokens[prompt["input_ids"].shape[1] :])


def test_a_base_model_stops_at_the_end_of_its_turn(tmp_path):
    model = reciter(tmp_path / "base", "Hello.", eos="<|endoftext|>")
    assert generated(model) != "Hello.<|im_end|>"
    one_iteration(model, tmp_path / "run")
    assert generated(tmp_path / "run/model") == "Hello.<|im_end|>"


@pytest.mark.parametrize("rank", [0, 2])
def test_a_run_from_an_adapter_saves_it_merged(tmp_path, rank):
    peft = pytest.importorskip("peft")
    base = transformers.AutoModelForCausalLM.from_pretrained(reciter(tmp_path / "base", "Hello."))
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(base, config)
    adapted.save_pretrained(tmp_path / "adapter")
    expected = adapted.merge_and_unload().model.layers[0].self_attn.q_proj.weight
    row = one_iteration(
        str(tmp_path / "adapter"), tmp_path / "run", settings={"model.lora_rank": rank}
    )
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run/model")
    assert row["updates"] and not (tmp_path / "run/model/adapter_config.json").exists()
    assert saved.model.layers[0].self_attn.q_proj.weight.allclose(expected, atol=1e-4)
