"""`roleagent data`."""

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
    name: Annotated[str, typer.Argument(help="The benchmark: alfworld.")],
    data_dir: Annotated[
        Path | None, typer.Option(help="Default: $ALFWORLD_DATA, or else ~/.cache/alfworld.")
    ] = None,
    url: Annotated[str, typer.Option(help="Where to get the archive.")] = RELEASE_URL,
) -> None:
    """Download a benchmark's official release."""
    with plain_errors():
        check_choice("The benchmark", name, ("alfworld",))
        folder = (data_dir or dataset.default_data_dir()).expanduser()
        if dataset.installed_splits(folder) == dataset.SPLITS:
            _say(f"{folder} already holds ALFWorld games; nothing was changed.")
            return
        with Progress(*Progress.get_default_columns(), DownloadColumn()) as progress:
            bar = progress.add_task("ALFWorld", total=None)
            download_games(
                folder, url, lambda done, total: progress.update(bar, completed=done, total=total)
            )
        _say(f"ALFWorld is in {folder}.")
        if folder != dataset.default_data_dir():
            _say("To use it, pass that folder as data_dir, or set ALFWORLD_DATA to it.")


def _say(text: str) -> None:
    typer.echo(for_terminal(text))
