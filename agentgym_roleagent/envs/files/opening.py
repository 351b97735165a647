"""Opens a text file, whether or not it has gzip, a byte order mark or CRLF."""

import codecs
import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

MAX_RECORD_CHARACTERS = 16_000_000
TOO_LARGE = f"the record is over the limit of {MAX_RECORD_CHARACTERS:,} characters"

_UNDECODED = re.compile("[\udc80-\udcff]")


class FileError(ValueError):
    def __init__(self, path: Path, line: int | str, cause: str) -> None:
        place = f"line {line}" if isinstance(line, int) else line
        super().__init__(f"{path}, {place}: {cause.removesuffix('.')}.")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return ValueError, (str(self),)


def as_path(path: object, name: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"{name} must be a path; got {path!r:.80}.")
    found = Path(path).expanduser()
    if not found.exists():
        raise FileNotFoundError(f"There is no {found} ({name}).")
    return found


def plain_name(path: Path) -> Path:
    """The name in lower case, without any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz"))


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Bytes that are not UTF-8 come as surrogates, for `check_decoded` to place."""
    try:
        with contextlib.ExitStack() as stack:
            stream: io.BufferedReader | gzip.GzipFile = stack.enter_context(path.open("rb"))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            yield io.TextIOWrapper(stream, "utf-16" if wide else "utf-8-sig", "surrogateescape")
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from None


def check_decoded(text: str, path: Path, first_line: int) -> None:
    if not text.isascii() and (found := _UNDECODED.search(text)):
        line = first_line + text.count("\n", 0, found.start())
        raise FileError(path, line, "it is not UTF-8 text. Save the file as UTF-8")
