"""What a page's tables are made of."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    note: str = ""
    bar: float | None = None


@dataclass(frozen=True, slots=True)
class Table:
    header: list[str]
    rows: list[tuple[str, list[Cell]]]


def percent(share: float) -> str:
    """Only zero is shown as zero."""
    return "under 0.1%" if 0 < share < 0.0005 else f"{share:.1%}"
