"""Numbers as people write them in tables: either decimal mark, thousands separators, words for "missing"."""

import math
import re
from collections.abc import Collection, Sequence

from cardiuq.core.errors import InputError

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})
_PLAIN = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eEdD][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'\s\u2019])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_EITHER = re.compile(r"[+\u2212-]?[1-9]\d{0,2}([.,])\d{3}")  # The mark may be decimal or part thousands.


def parse_number(cell: str) -> float | None:
    """Return the number that a cell spells, taking a lone point or comma as the decimal mark."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if not _PLAIN.fullmatch(text):
        grouped = _GROUPED.fullmatch(text)
        if not grouped:
            return None
        text = text.replace(grouped[1], "")
    return float(text.replace(",", ".").lower().replace("d", "e"))


def decimal_marks(blocks: Sequence[str], separator: str) -> set[str]:
    """Return the marks that some cell uses as only a decimal mark can be. A block is cells joined."""
    return {
        mark
        for mark in ".,"
        if any(
            cell.count(mark) == 1
            and not _EITHER.fullmatch(cell.strip())
            and cell.rfind(mark) == max(cell.rfind("."), cell.rfind(","))
            and parse_number(cell) is not None
            for block in blocks
            if mark in block
            for cell in block.split(separator)
        )
    }


def read_number(cell: str, missing: float | None, doubted: Collection[str]) -> float:
    """Return a cell's finite number, or `missing`. A mark in `doubted` might separate thousands."""
    if cell.lower() in _MISSING:
        if missing is None:
            found = f"{cell!r} is not a number" if cell else "the cell is empty"
            raise InputError(f"{found}. Give a number, or remove the row.")
        return missing
    either = _EITHER.fullmatch(cell)
    if either and either[1] in doubted:
        whole, decimal = cell.replace(either[1], ""), cell.replace(",", ".")
        raise InputError(
            f"{cell!r} could mean the integer {whole} or the decimal {decimal}. Write {whole} or {cell}0."
        )
    value = parse_number(cell)
    if value is None or not math.isfinite(value):
        raise InputError(f"{cell[:40]!r} is not a finite number. Give the number alone, or remove the row.")
    return value
