"""Fetches the official games. They appear whole or not at all."""

import http.client
import tempfile
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from agentgym_roleagent.envs.alfworld.dataset import RELEASE_FOLDER, installed_splits

RELEASE_URL = "https://github.com/alfworld/alfworld/releases/download/0.4.2/json_2.1.3_tw-pddl.zip"
_TIMEOUT_SECONDS = 60


def download_games(
    data_dir: Path, url: str, on_progress: Callable[[int, int | None], None]
) -> None:
    target = data_dir / RELEASE_FOLDER
    if target.exists() and any(target.iterdir()):
        raise FileExistsError(
            f"{target} already holds other files, but not all three splits. Move it away, or "
            "choose another --data-dir."
        )
    data_dir.mkdir(parents=True, exist_ok=True)
    # Staged beside the target, so that the last step is a rename.
    with tempfile.TemporaryDirectory(dir=data_dir, prefix=".download-") as staging:
        archive = Path(staging, "games.zip")
        try:
            _fetch(url, archive, on_progress)
        except (OSError, http.client.HTTPException) as error:
            raise OSError(f"Could not download {url}: {error}") from error
        try:
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(staging)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{url} is not a sound zip archive: {error}") from error
        if not installed_splits(Path(staging)):
            raise ValueError(f"{url} holds no ALFWorld games under {RELEASE_FOLDER}.")
        Path(staging, RELEASE_FOLDER).replace(target)


def _fetch(url: str, path: Path, on_progress: Callable[[int, int | None], None]) -> None:
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as reply, path.open("wb") as file:
        length = reply.headers.get("Content-Length")
        total = int(length) if length else None
        while chunk := reply.read(1 << 16):
            file.write(chunk)
            on_progress(file.tell(), total)
        if total is not None and file.tell() != total:
            raise OSError(f"the connection closed after {file.tell():,} of {total:,} bytes")
