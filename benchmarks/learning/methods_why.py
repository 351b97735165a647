"""Ask why WIA, AIW and CoPE gain nothing in `methods.py`: is it a setting, or the scale?

python -m benchmarks.learning.methods_why --out runs/methods

It shares that study's folder and results file, and resumes in the same way.
"""

from benchmarks.learning.methods import RATE_SEED, Job, Study, study_parser
from benchmarks.learning.methods_arms import STRONG
from benchmarks.learning.methods_table import against_baselines

BASELINES = {
    "wia": "gigpo-predicting",
    "wia-by-verb": "gigpo-predicting",
    "wia-by-result": "gigpo-predicting",
    "wia-by-chance": "gigpo-predicting",
    "wia-perfect": "gigpo-predicting",
    "wia-strong": "gigpo-strong",
    "aiw": "gigpo",
    "aiw-strong": "gigpo-strong",
    "cope": "grpo",
    "cope-joint": "grpo",
    "cope-strong": "grpo-strong",
}


def main(arguments: list[str] | None = None) -> None:
    parser = study_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args(arguments)
    jobs = [
        # A policy that has more to lose needs a lower rate.
        Job(arm, 7e-4 if arm in STRONG else 1.3e-3, RATE_SEED + 1 + number)
        for number in range(args.seeds)
        for arm in dict.fromkeys([*BASELINES.values(), *BASELINES])
    ]
    print(against_baselines(Study(args).results(jobs), BASELINES))


if __name__ == "__main__":
    main()
