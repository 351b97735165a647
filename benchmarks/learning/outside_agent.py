"""Train the OpenAI Agents SDK's agent of examples/own_agent.py in full, over several seeds.

python -m benchmarks.learning.outside_agent --out runs/outside-agent
"""

import argparse
import json
import runpy
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
# The recipe was tuned on the held-out tasks before these.
FIRST_REPORTED = 120


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[6, 7, 8])
    args = parser.parse_args()
    sys.path.insert(0, str(EXAMPLES))
    example = runpy.run_path(str(EXAMPLES / "own_agent.py"))
    tasks, results = example["HELD_OUT"][FIRST_REPORTED:], {}
    for seed in args.seeds:
        start = {"seed": seed, "model.name": example["new_model"](args.out / f"new-{seed}", seed)}
        summary = example["train"](args.out / f"seed-{seed}", tasks, start)
        keys = ("success_before", "success_after", "eval_episodes", "seconds")
        results[seed] = {key: summary[key] for key in keys}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
