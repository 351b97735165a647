"""Opens a text file, with or without gzip, tar, a byte order mark or CRLF, or says why not."""

import codecs
import contextlib
import gzip
import io
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO, TypeAlias, cast

PathLike: TypeAlias = str | os.PathLike[str]
_Bytes: TypeAlias = io.BufferedReader | gzip.GzipFile

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
MAX_RECORD_CHARACTERS = 16_000_000
TOO_LARGE = f"the record is over the limit of {MAX_RECORD_CHARACTERS:,} characters"

_UNDECODED = re.compile("[\udc80-\udcff]")
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_TAR = re.compile(rb".{257}ustar(?:\0|  \0)", re.DOTALL)
# What is found under a data file's name, by its first bytes.
_LOOK_ALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer, without the data. Run `git lfs pull`",
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype|!--|\?xml|html|head|body)": (
        "a web page or XML, as a failed download leaves. Download the file itself again"
    ),
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV",
    rb"BZh[1-9]1AY": "compressed with bzip2. Unpack it; only gzip is read as it is",
    rb"\xfd7zXZ": "compressed with xz. Unpack it; only gzip is read as it is",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it; only gzip is read as it is",
    rb"7z\xbc\xaf": "a 7z archive. Unpack it",
}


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
    if found.is_symlink() and not found.exists():
        raise FileNotFoundError(f"{found} ({name}) links to {found.readlink()}, which is missing.")
    if not found.exists():
        raise FileNotFoundError(f"There is no {found} ({name}).")
    return found


def plain_name(path: Path) -> Path:
    """The name in lower case, without any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz"))


def data_suffix(path: Path) -> str:
    """The suffix that says how to read a file. That of a tar archive is its member's."""
    with _unpacked(path) as (stream, name):
        suffix = plain_name(Path(name)).suffix
        if suffix in SUFFIXES and suffix != ".parquet":
            _check_is_text(stream, path)
    return suffix


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Bytes that are not UTF-8 come as surrogates, for `check_decoded` to place."""
    with _unpacked(path, to_the_end=True) as (stream, _):
        _check_is_text(stream, path)
        wide = stream.peek(2).startswith(_UTF16_MARKS)
        # The name keeps it alive: once dropped, it would close the stream before the last checks.
        text = io.TextIOWrapper(stream, "utf-16" if wide else "utf-8-sig", "surrogateescape")
        yield text


def check_readable(path: Path) -> None:
    """Say why a file that another library is to read cannot be what it should be."""
    with _naming_faults(path), path.open("rb") as file:
        _refuse_look_alikes(file, path)


@contextlib.contextmanager
def _unpacked(path: Path, to_the_end: bool = False) -> Iterator[tuple[_Bytes, str]]:
    """Yield the bytes within any gzip and tar, and their name. Nothing is written to disk.

    Both are told by content: Search-R1's `wiki-18.jsonl.gz` is a tar archive, as is the
    `wiki-18.jsonl` that `gzip -d` makes of it. `to_the_end` also checks what follows the bytes.
    """
    with _naming_faults(path), contextlib.ExitStack() as stack:
        outer = stream = _without_gzip(stack.enter_context(path.open("rb")))
        name, members = path.name, iter(list[tarfile.TarInfo]())
        if _TAR.match(outer.peek(tarfile.BLOCKSIZE)):
            archive = stack.enter_context(tarfile.open(fileobj=outer, mode="r:"))
            members = filter(_holds_data, archive)
            if (member := next(members, None)) is None:
                raise ValueError(f"{path} is a tar archive with no {', '.join(SUFFIXES)} file.")
            name = member.name
            stream = _without_gzip(cast(io.BufferedReader, archive.extractfile(member)))
        _refuse_look_alikes(stream, path)
        try:
            yield stream, name
        except FileError:
            # Damage to gzip can come out as wrong text, long before the checksum shows it.
            _verify_checksum(outer)
            raise
        if to_the_end:
            if other := next(members, None):
                raise ValueError(
                    f"{path} is a tar archive of several files, such as {name!r:.80} and "
                    f"{other.name!r:.80}. Unpack it, and name one."
                )
            _verify_checksum(outer)


@contextlib.contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, UnicodeError) as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from None
    except OSError as error:
        cause = "it is a folder" if path.is_dir() else error.strerror or error
        raise type(error)(f"{path} cannot be read: {cause}.") from None


def _without_gzip(stream: io.BufferedReader) -> _Bytes:
    return gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream


def _verify_checksum(stream: _Bytes) -> None:
    if isinstance(stream, gzip.GzipFile):
        stream.seek(0, os.SEEK_END)


def _holds_data(member: tarfile.TarInfo) -> bool:
    name = plain_name(Path(member.name))
    # macOS adds a hidden twin of each file.
    return member.isfile() and name.suffix in SUFFIXES and not name.name.startswith(".")


def _refuse_look_alikes(stream: _Bytes, path: Path) -> None:
    start = stream.peek(tarfile.BLOCKSIZE)
    for signature, what in _LOOK_ALIKES.items():
        if re.match(signature, start):
            raise ValueError(f"{path} is {what}.")


def _check_is_text(stream: _Bytes, path: Path) -> None:
    start = stream.peek(tarfile.BLOCKSIZE)[: tarfile.BLOCKSIZE]
    if start.startswith(b"PAR1\x15"):
        raise ValueError(f"{path} is a Parquet file. Give it a name that ends in .parquet.")
    if start.startswith(_UTF16_MARKS):
        return
    # A stray NUL can stand in a cell, but not at the very start or among bytes that are no text.
    if b"\0" in start[:4] or (b"\0" in start and "\ufffd" in start.decode(errors="replace")[:-1]):
        raise ValueError(f"{path} holds binary data, or text that must be saved as UTF-8.")


def check_decoded(text: str, path: Path, first_line: int) -> None:
    if not text.isascii() and (found := _UNDECODED.search(text)):
        line = first_line + text.count("\n", 0, found.start())
        raise FileError(path, line, "it is not UTF-8 text. Save the file as UTF-8")
