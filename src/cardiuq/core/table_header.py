"""Telling a table's header from the titles and notes above it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import mode

from cardiuq.core.numerals import parse_number

GUARDED = tuple("=+-@#'\t\r")  # A spreadsheet, or this reader, would not take these as plain text.
Row = tuple[int, list[str]]


def unguard(cell: str) -> str:
    text = cell.strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(GUARDED) else text


def fold(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.casefold())


@dataclass(frozen=True)
class Header:
    """A guess at the header, with the signs that it is right."""

    line: int = 0
    names: Sequence[str] = ()
    hits: int = 0  # Expected names in it.
    splits: bool = False  # It and the rows below have several columns.
    numeric: float = -1.0  # The share of numbers among the cells below.


def _trim(cells: Iterable[str]) -> list[str]:
    trimmed = [cell.strip() for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed


def find_header(head: Iterable[Row], wanted: set[str]) -> Header:
    """Take the row with most expected names, or else the first that is as wide as the data."""
    rows = [(line, trimmed) for line, cells in head if (trimmed := _trim(cells))]
    plain = [row for row in rows if not row[1][0].startswith("#")]
    if not plain and not wanted:
        return Header()
    width = mode(len(cells) for _, cells in reversed(plain)) if plain else 0

    def names(cells: list[str]) -> list[str]:
        # NumPy writes its header as a comment, and with spaces between columns the "#" stands alone.
        first = [] if cells[0] == "#" and len(cells) > width else [cells[0].lstrip("# ") or cells[0]]
        return [unguard(cell) for cell in first + cells[1:]]

    def rank(row: Row) -> tuple[int, bool, bool]:
        hits = len(wanted.intersection(map(fold, names(row[1]))))
        return hits, not row[1][0].startswith("#"), len(row[1]) == width

    line, cells = max(rows, key=rank, default=(0, [""]))
    hits = rank((line, cells))[0]
    if not hits:
        wide = (row for row in plain if len(row[1]) >= width)
        line, cells = next(wide, (0, []))
        if all(not cell or parse_number(cell) is not None for cell in cells):
            above = [row for row in rows if row[0] < line and len(names(row[1])) == width]
            if not above:
                return Header()
            line, cells = above[-1]
    below = [cell for at, row in plain if at > line for cell in row[:20] if cell]
    numeric = sum(parse_number(cell) is not None for cell in below) / max(len(below), 1)
    return Header(line, names(cells), hits, min(len(cells), width) > 1, numeric)
