"""`roleagent data`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import DownloadColumn, Progress

from agentgym_roleagent._storage import holds_anything
from agentgym_roleagent._support import check_choice
from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.display import for_terminal
from agentgym_roleagent.envs.alfworld import dataset
from agentgym_roleagent.envs.alfworld.download import RELEASE_URL, download_games
from agentgym_roleagent.envs.files.fetching import OnProgress
from agentgym_roleagent.envs.files.opening import as_path

app = typer.Typer(help="Get and prepare benchmark data.", no_args_is_help=True)


@app.command()
def index(
    corpus: Annotated[Path, typer.Argument(help="The file of passages.")],
    out: Annotated[Path, typer.Option(help="A new folder, to give SearchQA as its index.")],
    retriever: Annotated[str | None, typer.Option(help="bm25, dense or compressed.")] = None,
    encoder: Annotated[str | None, typer.Option(help="A sentence-transformers model.")] = None,
    device: Annotated[str, typer.Option(help="Where the encoder runs.")] = "cpu",
    vectors: Annotated[
        Path | None,
        typer.Option(help="A ready faiss index of the corpus, such as e5_Flat.index. Not copied."),
    ] = None,
    prefixes: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="QUERY PASSAGE", help="What the encoder wants before each text."),
    ] = None,
) -> None:
    """Build a search index of a corpus."""
    from agentgym_roleagent.envs.search import index as indexes

    with plain_errors():
        if holds_anything(out):
            raise FileExistsError(f"{out} is not an empty folder. Choose another with --out.")
        if vectors is None:
            method = indexes.Method.of(retriever, encoder, prefixes)
        else:
            method = indexes.Method.of_ready_index(retriever, encoder, prefixes)
            vectors = as_path(vectors, "--vectors")
        indexes.index_corpus(as_path(corpus, "the corpus"), method, out, device, vectors)
        _say(f"{indexes.read_manifest(out).passages:,} passages are indexed in {out}.")


@app.command()
def download(
    name: Annotated[
        str, typer.Argument(help="alfworld, search-questions, search-corpus or search-index.")
    ],
    data_dir: Annotated[
        Path | None,
        typer.Option(
            help="Where to put it. ALFWorld's default: $ALFWORLD_DATA, or ~/.cache/alfworld."
        ),
    ] = None,
    url: Annotated[str | None, typer.Option(help="Another address to get it from.")] = None,
) -> None:
    """Download a benchmark's data from its authors."""
    from agentgym_roleagent.envs.search import download as search

    with plain_errors():
        check_choice("The benchmark", name, ("alfworld", *search.FILES))
        if name == "alfworld":
            return _download_alfworld(data_dir or dataset.default_data_dir(), url or RELEASE_URL)
        if data_dir is None:
            raise ValueError("Say where Search-R1's files should go, with --data-dir.")
        with _bar(name) as on_progress:
            files = search.download(name, data_dir.expanduser(), url or search.HUB_URL, on_progress)
        _say(f"Downloaded: {', '.join(map(str, files))}.")


def _download_alfworld(folder: Path, url: str) -> None:
    if dataset.installed_splits(folder := folder.expanduser()) == dataset.SPLITS:
        return _say(f"{folder} already holds ALFWorld games; nothing was changed.")
    with _bar("ALFWorld") as on_progress:
        download_games(folder, url, on_progress)
    _say(f"ALFWorld is in {folder}.")
    if folder != dataset.default_data_dir():
        _say("To use it, pass that folder as data_dir, or set ALFWORLD_DATA to it.")


@contextlib.contextmanager
def _bar(title: str) -> Iterator[OnProgress]:
    with Progress(*Progress.get_default_columns(), DownloadColumn()) as progress:
        bar = progress.add_task(title, total=None)
        yield lambda done, total: progress.update(bar, completed=done, total=total)


def _say(text: str) -> None:
    typer.echo(for_terminal(text))
