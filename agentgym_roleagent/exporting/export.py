"""`roleagent export`."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import transformers

from agentgym_roleagent._storage import holds_anything, naming_a_full_disk
from agentgym_roleagent.conversation import Message, ToolCall
from agentgym_roleagent.exporting import adapter as adapters
from agentgym_roleagent.exporting.card import model_card
from agentgym_roleagent.llm.local.model import pretrained
from agentgym_roleagent.llm.templates.adapting import QUESTION
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.training import Config


def export(run: Path, out: Path, *, adapter: bool = False, trust: bool = False) -> None:
    """`out` appears whole or not at all. Nothing that the run names is imported."""
    folder = RunFolder(run)
    if not folder.exists():
        raise FileNotFoundError(f"{run} is not a run's folder: it has no config.toml.")
    if holds_anything(out):
        raise FileExistsError(f"{out} is not an empty folder. Choose another with --out.")
    config = folder.config()
    if adapter:
        adapters.check(config, folder, trust)
    module, tokenizer = pretrained.load_saved(folder.model)
    stops = module.generation_config.eos_token_id
    stops = stops if isinstance(stops, list) else [stops]
    # A run of an earlier release has saved the model's own template, and not the one it trained on.
    template = ChatTemplate(tokenizer, config.model.template_arguments, stops)
    _say_how_to_read_calls(tokenizer, template)
    module.generation_config = _decoding(config, template)
    module.config.eos_token_id = module.generation_config.eos_token_id

    out.parent.mkdir(parents=True, exist_ok=True)
    with naming_a_full_disk(out), tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        (partial := Path(scratch, "export")).mkdir()
        if adapter:
            adapters.write(config, module, partial)
            module.generation_config.save_pretrained(partial)
        else:
            module.save_pretrained(partial)
        tokenizer.save_pretrained(partial)
        (partial / "README.md").write_text(model_card(folder, config, adapter), encoding="utf-8")
        # Weights are saved for their owner alone, and a server often runs as another user.
        for weights in partial.glob("*.safetensors"):
            shutil.copymode(partial / "README.md", weights)
        partial.replace(out)


def _decoding(config: Config, template: ChatTemplate) -> Any:
    """Servers apply these by default, and a base model's own may hold a top_k or a penalty."""
    temperature, sampling = config.eval.temperature, {}
    if temperature:
        sampling = {"do_sample": True, "temperature": temperature, "top_k": 0}
    return transformers.GenerationConfig(
        eos_token_id=[*template.stops],
        pad_token_id=template.stops[0],
        max_new_tokens=config.rollout.max_new_tokens,
        **sampling,
    )


def _say_how_to_read_calls(tokenizer: Any, template: ChatTemplate) -> None:
    """Without this, `transformers serve` gives an agent the calls of most models as plain text."""
    call = Message("assistant", calls=(ToolCall("weigh_parcel", {}),))
    written = "".join(template.decode(template.encode_reply(call)).split())
    if tokenizer.response_template is not None or '<tool_call>{"name"' not in written:
        return
    before, prompt = (
        tokenizer.apply_chat_template(
            [QUESTION.as_dict()], tokenize=False, add_generation_prompt=on
        )
        for on in (False, True)
    )
    # The last line of a prompt may open reasoning, which the parser has to see.
    opening = prompt.removeprefix(before) or prompt.rpartition(QUESTION.content)[2]
    tokenizer.response_template = {
        "defaults": {"role": "assistant"},
        "start_anchor": opening.partition("<think>")[0],
        "fields": {
            "reasoning_content": {"open": "<think>", "close": "</think>", "content": "text"},
            "tool_calls": {
                "open_pattern": r"\s*<tool_call>",
                "close": "</tool_call>",
                "repeats": True,
                "content": "json",
                "transform": {"type": "function", "function": "{content}"},
            },
            "content": {"close": [*template.stop_texts.values()], "content": "text"},
        },
    }
