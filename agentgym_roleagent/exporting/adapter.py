"""All that a LoRA run has learnt, as one adapter on the model that it began with.

The warm start's adapter was merged before RL began another. Together they change each layer by a
matrix of at most twice the rank, so the SVD of that change gives it back exactly.
"""

from pathlib import Path
from typing import Any

import torch

from agentgym_roleagent.llm.interfaces import TINY_MODEL
from agentgym_roleagent.llm.local.model import pretrained
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.settings.trust import needs_a_download
from agentgym_roleagent.trainers.learning.lora import Adapter

_ROUNDING = 1e-5


def check(config: Config, folder: RunFolder, trust: bool) -> None:
    base = config.model.name
    if not config.model.lora_rank:
        raise ValueError(
            f"{folder.path} trained all of its weights, so it has no adapter. Leave out --adapter, "
            "or train with model.lora_rank."
        )
    if base != TINY_MODEL and needs_a_download(base) and not trust:
        raise ValueError(
            f"{folder.settings_file} is a stored file, and --adapter would download {base}, which "
            "it names. If you trust it, pass --trust."
        )
    if base == TINY_MODEL or pretrained.is_adapter(base):
        raise ValueError(
            f"{folder.path} began with {base}, which is no model that an adapter could name. Leave "
            "out --adapter."
        )


def write(config: Config, trained: Any, out: Path) -> None:
    base, _ = pretrained.load_pretrained(config.model.name)
    rank = config.model.lora_rank * (2 if config.warm_start.steps else 1)
    adapter, wanted = Adapter(base, rank, alpha=rank, seed=0), trained.state_dict()
    adapter.fit(wanted)
    for name, weight in adapter.plain_weights(merged=True):
        if not torch.allclose(weight, wanted[name], rtol=_ROUNDING, atol=_ROUNDING):
            raise ValueError(
                f"{config.model.name} is not as it was when the run began: its {name} differs. "
                "Leave out --adapter."
            )
    adapter.save(out, config.model.name)
