"""Downloads files of any size, and goes on from where an earlier try stopped."""

import http.client
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

OnProgress = Callable[[int, int | None], None]
"""It gets the bytes so far, and their total if that is known."""

_TIMEOUT_SECONDS = 60


def fetch(url: str, path: Path, on_progress: OnProgress) -> None:
    """In one try."""
    with _open(url) as reply, path.open("wb") as file:
        _copy(reply, file, _length(reply), on_progress)


def fetch_joined(urls: Sequence[str], path: Path, on_progress: OnProgress) -> None:
    """The parts go straight into one file, since joining them later would take twice the room."""
    partial, end = path.with_name(f"{path.name}.partial"), 0
    sizes = [_size_of(url) for url in urls]
    path.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("ab") as file:
        if file.tell() > sum(sizes):
            raise OSError(f"{partial} is larger than what the server has. Delete it.")
        for url, size in zip(urls, sizes, strict=True):
            start, end = end, end + size
            if file.tell() < end:
                with _open(url, Range=f"bytes={file.tell() - start}-") as reply:
                    if reply.status != http.HTTPStatus.PARTIAL_CONTENT:
                        file.truncate(file.seek(start))
                    _copy(reply, file, end, lambda done, _: on_progress(done, sum(sizes)))
    partial.replace(path)


def _open(url: str, **headers: str) -> http.client.HTTPResponse:
    request = urllib.request.Request(url, headers=headers)
    reply: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    return reply


def _size_of(url: str) -> int:
    with _open(url) as reply:
        if (size := _length(reply)) is None:
            raise OSError(f"{url} does not say how large it is")
        return size


def _length(reply: http.client.HTTPResponse) -> int | None:
    length = reply.headers.get("Content-Length")
    return int(length) if length else None


def _copy(
    reply: http.client.HTTPResponse, file: BinaryIO, end: int | None, on_progress: OnProgress
) -> None:
    while chunk := reply.read(1 << 16):
        file.write(chunk)
        on_progress(file.tell(), end)
    if end is not None and file.tell() != end:
        raise OSError(f"the connection closed after {file.tell():,} of {end:,} bytes")
