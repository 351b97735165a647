"""Measure SearchQA's retrievers: recall of known passages, and cost at ten times the size.

python -m benchmarks.speed.search_retrieval ANSWERABLE_DIR WORK_DIR [--encoder intfloat/e5-small-v2]

WORK_DIR keeps the indexes and the passages' vectors, so that each passage is encoded once.
"""

import argparse
import json
import random
import statistics
import time
from pathlib import Path

import numpy as np

from agentgym_roleagent.envs.search import dense, index
from agentgym_roleagent.envs.search.passages import read_passages
from benchmarks.measuring import Memory, folder_megabytes, in_new_process

COPIES = 10


def texts_of(corpus: Path) -> list[str]:
    return ["\n".join(filter(None, passage[1:])) for passage in read_passages(corpus)]


def encode_once(corpus: Path, method: index.Method, work: Path) -> None:
    if not (work / "vectors.npy").exists():
        encode = dense.encoder(method.encoder, method.passage_prefix, "cpu")
        started = time.process_time()
        np.save(work / "vectors.npy", encode(texts_of(corpus)))
        (work / "encoding-cpu-seconds.txt").write_text(str(time.process_time() - started))


def write_larger_corpus(corpus: Path, larger: Path) -> None:
    """The real passages, and nine copies with their words shuffled and a new word each."""
    rng, passages = random.Random(0), list(read_passages(corpus))
    with larger.open("w") as file:
        for copy in range(COPIES):
            for number, (own_id, title, text) in enumerate(passages):
                if copy:
                    words = rng.sample(text.split(), len(text.split()))
                    own_id, text = f"{copy}-{number}", " ".join([f"copy{copy}x{number}", *words])
                file.write(json.dumps({"id": own_id, "title": title, "text": text}) + "\n")


def build(corpus: Path, method: index.Method, work: Path, folder: Path) -> dict:
    """A real passage gets its stored vector, and a copy gets that with noise."""
    if method.encoder:
        rng, vectors = np.random.default_rng(0), np.load(work / "vectors.npy")
        rows = {text: row for row, text in enumerate(texts_of(corpus))}

        def stored(texts):
            places = np.array([rows.get(text, 0) for text in texts])
            noise = rng.normal(size=(len(texts), vectors.shape[1])) * vectors.std(axis=0)
            found = vectors[places % len(vectors)] + noise * (places >= len(vectors))[:, None]
            return (found / np.linalg.norm(found, axis=1, keepdims=True)).astype(np.float32)

        dense.encoder = lambda *_: stored
    started = time.perf_counter()
    index.index_corpus(corpus, method, folder, "cpu")
    return {"build_seconds": time.perf_counter() - started, "disk": folder_megabytes(folder)}


def query(folder: Path, questions: list[dict]) -> dict:
    method = index.read_manifest(folder).method
    if method.encoder:
        dense.encoder(method.encoder, "", "cpu")([each["question"] for each in questions[:128]])
    with Memory() as before:
        pass
    with Memory() as memory:
        saved, found = index.SavedIndex(folder, "cpu"), []
        started = time.perf_counter()
        for start in range(0, len(questions), 128):
            found += saved.retrieve([each["question"] for each in questions[start:][:128]], 3)
        seconds = time.perf_counter() - started
    shares = [
        len({*map(str, each["gold_doc_ids"])} & {hit.id for hit in hits})
        / len(each["gold_doc_ids"])
        for each, hits in zip(questions, found, strict=True)
    ]
    return {
        "recall_at_3": statistics.fmean(shares),
        "any_gold_at_3": statistics.fmean(map(bool, shares)),
        "query_ms": 1000 * seconds / len(questions),
        **{f"added_{k}": memory.megabytes[k] - before.megabytes[k] for k in memory.megabytes},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answerable", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--encoder", default="intfloat/e5-small-v2")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    corpus, larger = args.answerable / "corpus.jsonl", args.work / "larger.jsonl"
    lines = (args.answerable / "questions.jsonl").read_text().splitlines()
    questions = [each for each in map(json.loads, lines) if each["gold_doc_ids"]]
    write_larger_corpus(corpus, larger)
    in_new_process(encode_once, corpus, index.Method.of("dense", args.encoder, None), args.work)
    results = {"questions": len(questions)}
    for kind in index.KINDS:
        method = index.Method.of(kind, None if kind == "bm25" else args.encoder, None)
        for path in (corpus, larger):
            folder = args.work / f"{kind}-{path.stem}-{time.time_ns()}"
            built = in_new_process(build, path, method, args.work, folder)
            results[f"{kind} {path.stem}"] = built | in_new_process(query, folder, questions)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
