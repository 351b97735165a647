"""Fetches Search-R1's files from its authors' data sets. Each appears whole or not at all."""

import http.client
from pathlib import Path

from agentgym_roleagent.envs.files.fetching import OnProgress, fetch_joined

HUB_URL = "https://huggingface.co/datasets/PeterJinGo"
# For each thing that can be had: its data set, and the parts of each of its files.
FILES = {
    "search-questions": (
        "nq_hotpotqa_train",
        {"questions/train.parquet": ["train.parquet"], "questions/test.parquet": ["test.parquet"]},
    ),
    "search-corpus": ("wiki-18-corpus", {"wiki-18.jsonl.gz": ["wiki-18.jsonl.gz"]}),
    "search-index": ("wiki-18-e5-index", {"e5_Flat.index": ["part_aa", "part_ab"]}),
}


def download(name: str, folder: Path, hub: str, on_progress: OnProgress) -> list[Path]:
    """Return the files. Those that are there are left alone."""
    data_set, files = FILES[name]
    for file, parts in files.items():
        if (folder / file).exists():
            continue
        urls = [f"{hub.rstrip('/')}/{data_set}/resolve/main/{part}" for part in parts]
        try:
            fetch_joined(urls, folder / file, on_progress)
        except (OSError, http.client.HTTPException) as error:
            raise OSError(
                f"Could not download {urls[0]}: {error}. The same command goes on from there."
            ) from error
    return [folder / file for file in files]
