"""Check the trainer on a GPU, and time it there, with no download. Each takes under 10 minutes.

python -m benchmarks.gpu.gpu_check --only tests demo logprobs official_games
python -m benchmarks.gpu.gpu_check --only sliding conversations --out results.jsonl
python -m benchmarks.gpu.gpu_check --only sliding_beside_plain
python -m benchmarks.gpu.gpu_check --only conversations_beside_plain

It runs from the source tree. Each part has its own process, so one that fails or hangs leaves the
others alone, and its result is a line of JSON as soon as it is known. `official_games` needs those
in $ALFWORLD_DATA. The timed parts have random weights and generated games.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
# The parts of one stage run side by side. A part that is timed has its stage to itself.
STAGES = (
    ("model",),
    ("tests", "demo", "logprobs", "official_games"),
    ("sliding",),
    ("conversations",),
    ("sliding_beside_plain",),
    ("conversations_beside_plain",),
)
SECONDS_FOR_A_PART = 540


def run_part(name: str, args: argparse.Namespace, scratch: Path) -> dict:
    result, log = scratch / f"{name}.json", scratch / f"{name}.log"
    command = [sys.executable, HERE / "gpu_check_parts.py", name, args.size, scratch]
    paths = [str(HERE.parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1"}
    started, fault = time.perf_counter(), None
    with log.open("w") as output:
        process = psutil.Popen(
            [*command, *args.settings], env=environment, stdout=output, stderr=subprocess.STDOUT
        )
        try:
            if process.wait(SECONDS_FOR_A_PART):
                fault = log.read_text(errors="replace")[-4000:] or "It ended without a word."
        except psutil.TimeoutExpired:
            fault = f"It was stopped after {SECONDS_FOR_A_PART} s."
            for each in (*process.children(recursive=True), process):
                each.kill()
    found = {"passed": False, "error": fault} if fault else json.loads(result.read_text())
    return {"part": name, **found, "part_seconds": round(time.perf_counter() - started, 1)}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [name for stage in STAGES[1:] for name in stage]
    parser.add_argument("settings", nargs="*", help="The trainer's, for the parts that are timed")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--size", choices=("full", "tiny"), default="full", help="tiny: for a CPU")
    parser.add_argument("--out", type=Path, help="A file to add the results to")
    args, passed = parser.parse_args(arguments), []

    def check(name: str) -> None:
        result = run_part(name, args, Path(scratch))
        passed.append(result["passed"])
        print(json.dumps(result), flush=True)
        if args.out:
            with args.out.open("a") as file:
                file.write(json.dumps(result) + "\n")

    with tempfile.TemporaryDirectory() as scratch:
        for stage in STAGES:
            with ThreadPoolExecutor() as pool:
                list(pool.map(check, [name for name in stage if name in ("model", *args.only)]))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
