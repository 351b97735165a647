"""Compare what `roleagent plan` gives with the measured peak of an iteration, for several settings.

python -m benchmarks.speed.memory
python -m benchmarks.speed.memory --shape Qwen2.5-1.5B --tasks 16 --group-size 8 --size full

The peak is the process's resident memory on a CPU, and that of torch's tensors on a GPU.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measuring import in_new_process
from benchmarks.speed import iteration
from benchmarks.speed import iteration_workload as workload

CASES = (
    "",
    "model.gradient_checkpointing=true",
    "model.lora_rank=32",
    "model.lora_rank=32 model.gradient_checkpointing=true",
    "update.microbatch_tokens=2048",
    "model.lora_rank=8 update.microbatch_tokens=2048",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="Each is a line of settings")
    parser.add_argument("--shape", choices=workload.SHAPES, default="SmolLM2-135M")
    parser.add_argument("--size", default="tiny", help="Of the generated rooms")
    parser.add_argument("--tasks", type=int, default=2)
    parser.add_argument("--group-size", type=int, default=2)
    args = parser.parse_args()
    # Two mini-batches, since the optimiser's moments appear at the first step.
    args.device, args.steps, args.reply = "auto", 6, 20
    args.minibatch = 3 * args.tasks * args.group_size
    with tempfile.TemporaryDirectory() as scratch:
        for number, case in enumerate(args.cases):
            args.settings = ["algorithm=gigpo", *case.split()]
            config = iteration.configure(args, scratch)
            if number == 0:
                in_new_process(workload.write_random_model, args.shape, config, Path(scratch))
            result = in_new_process(iteration.ours, config)
            planned, peak = result["planned_megabytes"], result["peak_megabytes"]
            reserved = result.get("reserved_megabytes")
            print(
                f"{case or 'defaults'}: planned {planned:,.0f} MB, measured {peak:,.0f} MB "
                f"({planned / peak - 1:+.0%})",
                f"with {reserved:,.0f} MB reserved" if reserved else "",
                flush=True,
            )


if __name__ == "__main__":
    main()
