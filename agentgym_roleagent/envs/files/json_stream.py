"""Reads the records of a JSON or JSON Lines file of any size, one at a time, with their lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from agentgym_roleagent.envs.files.opening import (
    MAX_RECORD_CHARACTERS,
    TOO_LARGE,
    FileError,
    check_decoded,
    data_suffix,
    open_text,
)

_CHUNK = 1 << 20
# Files that were joined have a byte order mark where each began.
_BLANK = re.compile(r"[\s\ufeff]*")
_WRAPPER = re.compile(r'\{\s*"(?:data|questions|passages|rows|items)"\s*:\s*(?=\[\s*\{)', re.I)


def json_records(path: Path) -> Iterator[tuple[int, Any]]:
    """The items of a list, of a list under a first key such as "data", or of JSON Lines."""
    may_be_wrapped = data_suffix(path) == ".json"
    with open_text(path) as file:
        scanner = _Scanner(path, file)
        wrapped = may_be_wrapped and scanner.skip(_WRAPPER)
        if scanner.peek() != "[":
            while scanner.peek():
                yield scanner.value()
            return
        for _ in scanner.items("[", "]"):
            yield scanner.value()
        while wrapped and scanner.take(",}") == ",":
            scanner.member()
        scanner.finish()


def json_members(path: Path) -> Iterator[tuple[int, str, Any]]:
    """The keys and values of a file that is one object."""
    with open_text(path) as file:
        scanner = _Scanner(path, file)
        for _ in scanner.items("{", "}"):
            yield scanner.member()
        scanner.finish()


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if found[key] != value:
                raise ValueError(f"the key {key!r:.80} is there twice, with different values")
    return found


class _Scanner:
    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._file = path, file
        self._text, self._at, self._line = "", 0, 1
        self._decode = json.JSONDecoder(object_pairs_hook=_unambiguous).raw_decode

    def peek(self) -> str:
        """The next character that is not blank, or "" at the end."""
        while True:
            blank = _BLANK.match(self._text, self._at)
            assert blank
            self._move(blank.end())
            if self._at < len(self._text) or not self._read():
                return self._text[self._at : self._at + 1]

    def skip(self, pattern: re.Pattern[str]) -> bool:
        self.peek()
        if found := pattern.match(self._text, self._at):
            self._move(found.end())
        return bool(found)

    def take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            wanted = " or ".join(map(repr, expected))
            got = repr(self._excerpt(self._at)) if found else "the end of the file"
            raise FileError(self._path, self._line, f"expected {wanted}, and found {got}")
        self._at += 1
        return found

    def items(self, opening: str, closing: str) -> Iterator[None]:
        self.take(opening)
        while self.peek() != closing:
            yield
            if self.take("," + closing) == closing:
                return
        self.take(closing)

    def member(self) -> tuple[int, str, Any]:
        line, key = self.value()
        self.take(":")
        return line, str(key), self.value()[1]

    def finish(self) -> None:
        if self.peek():
            raise FileError(self._path, self._line, "there is more after the JSON has ended")

    def value(self) -> tuple[int, Any]:
        self.peek()
        line = self._line
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # These are what the end of the buffer causes in a good record.
                if error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16:
                    if len(self._text) - self._at > MAX_RECORD_CHARACTERS:
                        raise FileError(self._path, line, TOO_LARGE) from None
                    broken = self._explain(error)
                    if self._read():
                        continue
                    raise broken from None
                raise self._explain(error) from None
            except RecursionError:
                raise FileError(self._path, line, "the record is nested too deeply") from None
            except ValueError as error:
                raise FileError(self._path, line, str(error)) from None
            if end - self._at > MAX_RECORD_CHARACTERS:
                raise FileError(self._path, line, TOO_LARGE)
            if end < len(self._text) or not self._read():
                self._move(end)
                return line, value

    def _explain(self, error: json.JSONDecodeError) -> FileError:
        later = self._text.count("\n", self._at, error.pos)
        where = f" on line {self._line + later}" if later else ""
        if found := self._excerpt(error.pos):
            where += f", at {found!r}"
        cause = f"the record is not valid JSON ({error.msg.removesuffix(' at')}{where})"
        return FileError(self._path, self._line, cause)

    def _excerpt(self, position: int) -> str:
        return self._text[position : position + 30].partition("\n")[0]

    def _move(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read(self) -> bool:
        """Doubles what is held, so that a long record is not decoded over and over."""
        more = self._file.read(max(_CHUNK, len(self._text) - self._at))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
            check_decoded(self._text, self._path, self._line)
        return bool(more)
