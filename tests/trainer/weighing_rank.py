"""The `roleagent` command, which also notes how much of the trained model this rank stores.

The first argument is a folder. Each update writes the bytes to `<rank>.json` there.
"""

import json
import os
import sys
from pathlib import Path

from torch.distributed.tensor import DTensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from agentgym_roleagent.cli import app


def stored_bytes(tensors):
    """The size of the buffers behind the tensors. One that several share counts once."""
    sizes = {}
    for tensor in tensors:
        local = tensor.to_local() if isinstance(tensor, DTensor) else tensor
        storage = local.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
    return sum(sizes.values())


def weigh(optimizer):
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    states = [optimizer.state[weight] for weight in weights]
    return {
        "whole_model": sum(weight.numel() * weight.element_size() for weight in weights),
        "weights": stored_bytes(weights),
        "gradients": stored_bytes(weight.grad for weight in weights),
        "first_moments": stored_bytes(state["exp_avg"] for state in states),
        "second_moments": stored_bytes(state["exp_avg_sq"] for state in states),
    }


def main(folder, *arguments):
    def note(optimizer, *_):
        Path(folder, f"{os.environ['RANK']}.json").write_text(json.dumps(weigh(optimizer)))

    register_optimizer_step_post_hook(note)
    app(list(arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
