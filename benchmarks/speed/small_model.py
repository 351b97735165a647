"""Steps a second on alfworld-cpu-rl, beside another checkout, and on two cores.

python -m benchmarks.speed.small_model --against PATH_TO_A_CHECKOUT_OF_97239a1

The runs come one after another, each from its own warm start with the same seed. The first
iteration is left out. The games are those in $ALFWORLD_DATA.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-c", "from agentgym_roleagent.cli import app; app()"]
TWO_RANKS = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
TWO_RANKS += ["--master-addr", "127.0.0.1", "--no-python"]


def steps_a_second(source: Path, launcher: list[str], settings: list[str]) -> float:
    environment = {**os.environ, "PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}
    environment["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as scratch:
        command = [*launcher, *COMMAND, "train", "alfworld-cpu-rl", *settings, "--out", "run"]
        subprocess.run(command, cwd=scratch, env=environment, check=True, capture_output=True)
        lines = Path(scratch, "run/metrics.jsonl").read_text().splitlines()[1:]
    rows = [*map(json.loads, lines)]
    steps = sum(row["episodes"] * row["episode_length"] for row in rows)
    return steps / sum(row["seconds"] for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, required=True)
    parser.add_argument("--iterations", type=int, default=6)
    args = parser.parse_args()
    settings = [f"iterations={args.iterations}", "eval.tasks=2"]
    # Each checkout reads its own recipe, and their warm starts differ.
    settings += ["warm_start.steps=110", "warm_start.horizon=0"]
    theirs = steps_a_second(args.against.resolve(), [], settings)
    ours, two = (steps_a_second(ROOT, launcher, settings) for launcher in ([], TWO_RANKS))
    ratios = {"speedup": ours / theirs, "two_cores_over_one": two / ours}
    print(json.dumps({"other": theirs, "one_thread": ours, "two_ranks": two, **ratios}))


if __name__ == "__main__":
    main()
