"""Rows of named fields, from JSON, JSON Lines, CSV, TSV or Parquet."""

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.envs.files.json_stream import json_records
from agentgym_roleagent.envs.files.opening import (
    MAX_RECORD_CHARACTERS,
    SUFFIXES,
    TOO_LARGE,
    FileError,
    check_decoded,
    data_suffix,
    open_text,
)

_LONGEST_TITLE = 20
_DELIMITERS = ",;\t|"
# Tab-separated files often have no quoting, so `"Hello" is by whom?` is a cell as it stands.
_OPENS_WITH_A_QUOTATION = re.compile(r'(?<![^\t])"[^"\t]+"[^"\t\n][^\t\n]*')
_STATED_DELIMITER = re.compile(r"sep=(.)\s*", re.IGNORECASE)


class Row:
    """Names match in any letter case, and a space or a hyphen stands for an underscore."""

    def __init__(self, path: Path, place: int | str, fields: object) -> None:
        self.path, self.place = path, place
        if not isinstance(fields, Mapping):
            raise self.error(f"expected a record of named fields, and found {fields!r:.60}")
        self._as_written = fields
        self._fields: dict[str, Any] = {}
        self._clashes = set()
        for key, value in fields.items():
            name = field_name(key)
            if self._fields.setdefault(name, value) is not value and self._fields[name] != value:
                self._clashes.add(name)

    def error(self, cause: str) -> FileError:
        return FileError(self.path, self.place, cause)

    def missing(self, what: str, *names: str) -> FileError:
        if empty := [name for name in names if name in self._fields]:
            return self.error(f"its {empty[0]} is empty")
        has = ", ".join(self._fields)
        return self.error(f"it has no {what} (a field {' or '.join(names)}); it has {has!r:.200}")

    def as_dict(self) -> dict[str, Any]:
        """Each field under its name as it was written, and under its plain name."""
        return {**self._fields, **self._as_written}

    def has(self, name: str) -> bool:
        return name in self._fields

    def get(self, *names: str) -> Any:
        """The first of these fields that holds something, or None."""
        for name in names:
            if name in self._clashes:
                raise self.error(f"two of its fields are named {name}, and they differ")
            value = self._fields.get(name)
            blank = isinstance(value, str) and not value.strip()
            if not (value is None or blank or (isinstance(value, float) and math.isnan(value))):
                return value
        return None

    def text(self, *names: str) -> str:
        """As `get`, with a number written out, and "" for nothing."""
        value = self.get(*names)
        return "" if value is None else self.as_text(value, names[0])

    def as_text(self, value: object, name: str) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self.error(f"its {name} must be text or a number; got {value!r:.60}")
        # A table with a gap in a column of whole numbers saves them as 7.0.
        return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)

    def inner(self, name: str) -> "Row":
        """The record within a field, which is empty if the field holds something else."""
        value = self.get(name)
        return Row(self.path, self.place, value if isinstance(value, Mapping) else {})


def field_name(key: object) -> str:
    return str(key).strip().lower().replace(" ", "_").replace("-", "_")


def read_rows(path: Path, column: str | None = None) -> Iterator[Row]:
    """In a table, whatever stands above the line that names this `column` is a title."""
    suffix = data_suffix(path)
    if suffix not in SUFFIXES:
        raise ValueError(f"{path} must end in {', '.join(SUFFIXES)}, with or without .gz.")
    records: Iterable[tuple[int | str, Any]]
    if suffix == ".parquet":
        records = _parquet_records(path)
    elif suffix in (".csv", ".tsv"):
        records = _table_records(path, column)
    else:
        records = json_records(path)
    return (Row(path, place, fields) for place, fields in records)


def _parquet_records(path: Path) -> Iterator[tuple[str, Any]]:
    require_extra("search", "pyarrow")
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
            for number, row in enumerate(rows, start=1):
                if sum(len(each) for each in row.values() if isinstance(each, str)) > (
                    MAX_RECORD_CHARACTERS
                ):
                    raise FileError(path, f"row {number}", TOO_LARGE)
                yield f"row {number}", row
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from None


def _table_records(path: Path, column: str | None) -> Iterator[tuple[int, dict[str, str]]]:
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    with open_text(path) as file:
        lines, skipped, delimiter = _lines(file, path), 0, None
        top = [*itertools.islice(lines, _LONGEST_TITLE)]
        title = next((at for at, each in enumerate(top) if column in _names_in(each)), 0)
        lines = itertools.chain(top, lines)
        for first in lines:
            if stated := _STATED_DELIMITER.fullmatch(first):
                delimiter = stated[1]
            elif skipped >= title and first.strip(_DELIMITERS + " \n"):
                break
            skipped += 1
        else:
            return
        delimiter = delimiter or max(_DELIMITERS, key=first.count)
        if delimiter == "\t":
            lines = (_OPENS_WITH_A_QUOTATION.sub(_quoted, each) for each in lines)
        reader = csv.reader(
            itertools.chain([first], lines), delimiter=delimiter, strict=True, skipinitialspace=True
        )
        line = skipped + 1
        try:
            header = [field_name(name) for name in next(reader)]
            for name in filter(None, header):
                if header.count(name) > 1:
                    raise FileError(path, line, f"two columns are named {name!r:.80}")
            while True:
                line = skipped + reader.line_num + 1
                if (cells := next(reader, None)) is None:
                    return
                if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                    raise FileError(path, line, "a quote opens here and takes in later rows")
                if any(cell.strip() for cell in cells):
                    yield line, _named(header, cells, path, line)
        except csv.Error as error:
            cause = TOO_LARGE if "limit" in str(error) else f"its quotes do not match ({error})"
            raise FileError(path, line, cause) from None


def _names_in(line: str) -> list[str]:
    return [field_name(cell.strip('" \n')) for cell in re.split(f"[{_DELIMITERS}]", line)]


def _quoted(cell: re.Match[str]) -> str:
    return '"' + cell[0].replace('"', '""') + '"'


def _named(header: list[str], cells: list[str], path: Path, line: int) -> dict[str, str]:
    if any(cell.strip() for cell in cells[len(header) :]) or any(header[len(cells) :]):
        raise FileError(
            path,
            line,
            f"it has {len(cells)} cells, and the header has {len(header)}. A cell that holds the "
            "separator needs quotes",
        )
    return dict(zip(header, cells, strict=False))


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_RECORD_CHARACTERS:
            raise FileError(path, number, TOO_LARGE)
        check_decoded(line, path, number)
        yield line
