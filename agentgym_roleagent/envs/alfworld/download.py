"""Fetches the official games. They appear whole or not at all."""

import http.client
import tempfile
import zipfile
import zlib
from pathlib import Path

from agentgym_roleagent.envs.alfworld.dataset import RELEASE_FOLDER, installed_splits
from agentgym_roleagent.envs.files.fetching import OnProgress, fetch

RELEASE_URL = "https://github.com/alfworld/alfworld/releases/download/0.4.2/json_2.1.3_tw-pddl.zip"


def download_games(data_dir: Path, url: str, on_progress: OnProgress) -> None:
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
            fetch(url, archive, on_progress)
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
