"""Train search-cpu over several seeds, beside two agents that cannot search.

python -m benchmarks.learning.search_cpu TEST_DATA/search-qa/answerable --out runs/search

Each run has one core. Finished runs are kept, so the command can be repeated.
"""

import argparse
import collections
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from agentgym_roleagent.envs.search import scoring
from agentgym_roleagent.envs.search.questions import load_questions
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.settings.recipe import load_config
from benchmarks.commands import roleagent, timed_training


def commonest_answer(data: Path) -> dict:
    """The answer that wins most training questions, and its share of the held-out ones."""
    share = load_config("search-cpu", []).env["test_share"]
    training, test = (
        load_questions(data / "questions.jsonl", split, share).answers.values()
        for split in ("train", "test")
    )
    counts = collections.Counter(each for golden in training for each in golden)
    [(answer, _)] = counts.most_common(1)
    success = statistics.fmean(scoring.exact_match(answer, golden) for golden in test)
    return {"commonest_answer": answer, "success": success}


def measure(run: Path, seed: int, data: Path) -> None:
    result, off = run / "benchmark.json", run / "search-off"
    if not result.exists():
        files = f"env.questions={data}/questions.jsonl", f"env.corpus={data}/corpus.jsonl"
        summary, minutes = timed_training(run, "search-cpu", *files, f"seed={seed}")
        roleagent("eval", run, "top_k=0", "--out", off)
        figures = {key: summary[key] for key in ("success_before", "success_after")}
        wins = [each.success for each in read_episodes(off / "episodes/judge-off.jsonl")]
        figures |= {"search_off": statistics.fmean(wins), "minutes": minutes}
        result.write_text(json.dumps({"seed": seed, "questions": len(wins), **figures}))
    print(result.read_text(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="It has questions.jsonl and corpus.jsonl")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    print(json.dumps(commonest_answer(args.data)), flush=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda seed: measure(args.out / f"seed-{seed}", seed, args.data), args.seeds))


if __name__ == "__main__":
    main()
