"""The one reader and the one writer of users' tables: delimited text and .xlsx in, CSV out."""

import csv
import re
import zipfile
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
lazy from openpyxl import load_workbook

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.files import replacing
from cardiuq.core.numerals import decimal_marks, read_number
from cardiuq.core.table_header import GUARDED, Header, Row, find_header, fold, unguard

MAX_BYTES = 10**9
MAX_CELLS = 10**8
_HEAD_ROWS = 200  # The header is sought this far down.
_BLOCK_CELLS = 20_000
_DELIMITERS = ";\t,| "  # Semicolon first, so that a lone column of decimal commas stays whole.
_JOIN = "\0"
_COMMENT = re.compile(r"#+(\s|$)(?<!###)")  # Not "#3" or "#N/A", nor the "####" of a narrow cell.
_SUMMARIES = frozenset(
    {
        "total",
        "totals",
        "sum",
        "mean",
        "average",
        "avg",
        "median",
        "sd",
        "std",
        "stdev",
        "std dev",
        "sem",
        "s.e.m",
    }
)
# What programs and spreadsheets write for a number that could not be computed.
_FAILURE = re.compile(
    r"(?<![^\0])\s*([+-]?(inf(inity)?|nan(\(ind\))?)|#(NUM|DIV/0|VALUE)!)\s*(?![^\0])", re.I
)


@dataclass(frozen=True)
class Table:
    """A file's cells under their column names. Cells stay text until they are asked for as numbers."""

    path: Path
    names: tuple[str, ...]
    lines: IntArray
    _header_line: int
    _blocks: Sequence[Sequence[str]]  # For each column, runs of its cells joined: no object per cell.
    _semicolons: bool

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def where(self, row: int, name: str) -> str:
        """Return the file, line and column of a cell, to open a message."""
        return f"{self.path}, line {self.lines[row]}, column {self.names[self._column(name)]!r}"

    def text(self, name: str) -> list[str]:
        """Return a column's cells, without the spaces around them."""
        return [unguard(cell) for block in self._blocks[self._column(name)] for cell in block.split(_JOIN)]

    def numbers(self, name: str, *, missing: float | None = None) -> FloatArray:
        """Return a column of finite numbers. Empty and NA cells are errors, or become `missing`."""
        column = self._column(name)
        blocks = self._blocks[column]
        doubted = self._doubted_marks(column)
        values, start = np.empty(len(self)), 0
        for block in blocks:
            cells = block.split(_JOIN)
            part = values[start : start + len(cells)]
            part[:] = np.nan
            if "_" not in block and not any(mark in block for mark in doubted):
                with suppress(ValueError):  # Cells that `float` cannot take are read one by one below.
                    plain = block.replace(",", ".").split(_JOIN) if "," in block else cells
                    part[:] = list(map(float, plain))
            for row in np.flatnonzero(~np.isfinite(part)).tolist():
                try:
                    part[row] = read_number(cells[row].strip(), missing, doubted)
                except InputError as error:
                    raise InputError(f"{self.where(start + row, name)}: {error}") from None
            start += len(cells)
        return values

    def optional(
        self, name: str, others: Iterable[str], *, missing: float | None = None
    ) -> FloatArray | None:
        """Return a column that may be absent. One that is misspelt, and none of the `others`, is an error."""
        taken = set(map(fold, others)) - {fold(name)}
        spare = [known for known in self.names if fold(known) not in taken]
        is_meant = name in self or suggest(name, spare) or any(fold(name) in _words(each) for each in spare)
        return self.numbers(name, missing=missing) if is_meant else None

    def matrix(self, names: Sequence[str], *, missing: float | None = None) -> FloatArray:
        """Return the named columns as numbers, shape (n_rows, n_names)."""
        taken: dict[int, str] = {}
        for name in names:
            other = taken.setdefault(self._column(name), name)
            if other != name:
                raise InputError(
                    f"{self.path}, line {self._header_line}: one column matches both {other!r} and {name!r}. "
                    "Give each its own column, spelt exactly so."
                )
        values = np.empty((len(self), len(names)))
        for index, name in enumerate(names):
            values[:, index] = self.numbers(name, missing=missing)
        return values

    def without_failures(self, names: Iterable[str]) -> Table:
        """Return the table with infinities and spreadsheets' errors emptied, in those columns that it has."""
        columns = {column for name in names for column in self._matches(name)}
        blocks = [
            [_FAILURE.sub("", block) for block in column] if index in columns else column
            for index, column in enumerate(self._blocks)
        ]
        return replace(self, _blocks=blocks)

    def _matches(self, name: str) -> list[int]:
        exact = [index for index, known in enumerate(self.names) if known == name]
        return exact or [index for index, known in enumerate(self.names) if fold(known) == fold(name)]

    def _column(self, name: str) -> int:
        matches = self._matches(name)
        if len(matches) == 1:
            return matches[0]
        where = f"{self.path}, line {self._header_line}"
        if matches:
            both = " and ".join(repr(self.names[index]) for index in matches)
            raise InputError(f"{where}: columns {both} each match {name!r}. Rename or remove all but one.")
        listed = ", ".join(repr(known[:40]) for known in self.names[:12]) + ", ..." * (len(self.names) > 12)
        hint = suggest(name, self.names, "Add it, or rename the column that holds it.")
        raise InputError(f"{where}: there is no column {name!r} among {listed}. {hint}")

    @cached_property
    def _decimal_marks(self) -> list[set[str]]:
        if not self._semicolons and not any("," in block for block in chain(*self._blocks)):
            return [{"."}] * len(self._blocks)
        return [decimal_marks(blocks, _JOIN) for blocks in self._blocks]

    def _doubted_marks(self, column: int) -> set[str]:
        """Return the marks that, in a cell such as 1,234, might separate thousands."""
        shown = self._decimal_marks[column] or set().union(*self._decimal_marks)
        if not shown and not self._semicolons:
            shown = {"."}
        return set(".,") - shown if len(shown) == 1 else set(".,")


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def read_table(path: Path | str, expected: Iterable[str] = (), *, named_rows: bool = False) -> Table:
    """Read delimited text or an .xlsx workbook.

    `expected` holds column names that the caller will ask for. They tell the header from titles and notes
    above it, and pick a workbook's sheet. They need not all be present. Unless there are `named_rows`, as
    of outputs, one that is labelled as a mean or a total is refused.
    """
    path = Path(path)
    wanted = {fold(name) for name in expected}
    if path.suffix.lower() in {".xls", ".ods", ".numbers"}:
        raise InputError(f"{path}: this kind of spreadsheet cannot be read. Save it as .xlsx or CSV.")
    try:
        _check_size(path, path.stat().st_size)
        read = _read_workbook if path.suffix.lower() in {".xlsx", ".xlsm"} else _read_text
        return read(path, wanted, frozenset() if named_rows else _SUMMARIES)
    except OSError as error:
        raise InputError(f"{path}: cannot read the table ({error.strerror}). Check the path.") from None
    except UnicodeDecodeError:
        raise _not_text(path) from None


def _not_text(path: Path) -> InputError:
    return InputError(f'{path}: this is not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx.')


def _check_size(path: Path, n_bytes: int, n_cells: int = 0) -> None:
    if n_bytes > MAX_BYTES or n_cells > MAX_CELLS:
        raise InputError(
            f"{path}: a table may hold at most {MAX_BYTES / 1e9:g} GB and {MAX_CELLS:,} cells. "
            "Split it into several files."
        )


def _read_text(path: Path, wanted: set[str], summaries: frozenset[str]) -> Table:
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = list(islice(file, _HEAD_ROWS))
        if any(_JOIN in line for line in head):
            raise _not_text(path)
        headers = {mark: find_header(_split(path, head, mark, strict=False), wanted) for mark in _DELIMITERS}
        # Spaces also stand between words, so they part columns only where nothing else does.
        delimiter = max(
            _DELIMITERS,
            key=lambda mark: (
                headers[mark].hits,
                headers[mark].splits and mark != " ",
                headers[mark].numeric,
            ),
        )
        header = headers[delimiter]
        rows = _split(path, chain(head[header.line :], file), delimiter, strict=True, offset=header.line)
        return _gather(path, header, rows, summaries, semicolons=delimiter == ";" and header.splits)


def _split(
    path: Path, lines: Iterable[str], delimiter: str, *, strict: bool, offset: int = 0
) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    done = offset
    try:
        for cells in reader:
            done = offset + reader.line_num
            yield done, cells
    except csv.Error as error:
        if strict:
            raise InputError(
                f"{path}, line {done + 1}: cannot split the row into cells ({error}). "
                "Check that each quotation mark is closed at the end of its cell."
            ) from None


def _read_workbook(path: Path, wanted: set[str], summaries: frozenset[str]) -> Table:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with (
            closing(load_workbook(path, read_only=True, data_only=True)) as results,
            closing(load_workbook(path, read_only=True)) as formulas,
        ):
            sheets = {sheet.title: (sheet, formulas[sheet.title]) for sheet in results.worksheets}
            headers = {
                title: find_header(islice(_sheet_rows(*pair), _HEAD_ROWS), wanted)
                for title, pair in sheets.items()
            }
            title = _choose_sheet(path, headers)
            rows = islice(_sheet_rows(*sheets[title]), headers[title].line, None)
            return _gather(path, headers[title], rows, summaries, semicolons=False)
    except InputError:
        raise
    except zipfile.BadZipFile, KeyError, SyntaxError, TypeError, ValueError:
        raise InputError(
            f"{path}: this is not a readable .xlsx workbook. Save it again, or as CSV."
        ) from None


def _choose_sheet(path: Path, headers: Mapping[str, Header]) -> str:
    ranks = {title: (header.hits, header.numeric > 0) for title, header in headers.items()}
    best = [title for title, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1 and headers[best[0]].numeric > 0:
        raise InputError(
            f"{path}: sheets {best[0]!r} and {best[1]!r} both hold a table. "
            "Save the one that you mean as its own file."
        )
    return best[0]


def _sheet_rows(results: Any, formulas: Any) -> Iterator[Row]:
    """Yield a sheet's rows as text. A formula that was never calculated shows as itself, not as empty."""
    for sheet in (results, formulas):
        sheet.reset_dimensions()  # Some programs record a wrong extent, which would cut the table short.
    for line, (values, sources) in enumerate(zip(results.values, formulas.values, strict=True), start=1):
        cells = (source if value is None else value for value, source in zip(values, sources, strict=True))
        yield line, ["" if cell is None else str(cell) for cell in cells]


def _gather(
    path: Path, header: Header, rows: Iterable[Row], summaries: frozenset[str], *, semicolons: bool
) -> Table:
    if not any(header.names):
        raise InputError(
            f"{path}: found no header. Start the table with a row that names every column, and check that "
            "no row has more cells than that."
        )
    width = len(header.names)
    # Unnamed columns on the left are a margin, or the row labels that pandas and R write.
    named = [index for index, name in enumerate(header.names) if name]
    gaps = [index for index in range(named[0], width) if not header.names[index]]
    lines = array("q")

    def data() -> Iterator[list[str]]:
        for line, cells in rows:
            if not (label := next(filter(None, map(str.strip, cells)), "")) or _COMMENT.match(cells[0]):
                continue
            if label.casefold().rstrip(":.") in summaries:
                raise InputError(
                    f"{path}, line {line}: {label!r} seems to sum up the other rows. Remove its row."
                )
            if len(cells) != width or gaps:
                cells = cells + [""] * (width - len(cells))
                _require_empty(path, line, cells, chain(gaps, range(width, len(cells))))
            lines.append(line)
            yield cells[:width]

    blocks: list[list[str]] = [[] for _ in named]
    remaining = data()
    while batch := list(islice(remaining, max(_BLOCK_CELLS // width, 100))):
        _check_size(path, 0, len(lines) * width)
        columns = list(zip(*batch, strict=True))
        for column, index in zip(blocks, named, strict=True):
            column.append(_JOIN.join(columns[index]))
            if column[-1].count(_JOIN) != len(batch) - 1:
                raise _not_text(path)
    if not lines:
        raise InputError(f"{path}, line {header.line}: there are no rows below the header. Add at least one.")
    names = tuple(header.names[index] for index in named)
    return Table(path, names, np.array(lines, dtype=np.int64), header.line, blocks, semicolons)


def _require_empty(path: Path, line: int, cells: list[str], unnamed: Iterable[int]) -> None:
    for index in unnamed:
        if cell := cells[index].strip():
            raise InputError(
                f"{path}, line {line}, column {index + 1}: {cell[:40]!r} has no name above it. "
                "Name the column or remove the cell. Between commas, write decimals with a point."
            )


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(GUARDED) else cell


def write_table(path: Path | str, columns: Mapping[str, Any]) -> None:
    """Write equally long columns, or a DataFrame, as CSV, atomically and with floats exact.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table` removes.
    """
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    n_rows = max(map(len, arrays.values()), default=0)
    with replacing(Path(path)) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_guard, arrays))
        for start in range(0, n_rows, _BLOCK_CELLS):
            parts = [values[start : start + _BLOCK_CELLS] for values in arrays.values()]
            cells = [part.tolist() if part.dtype.kind in "biuf" else map(_guard, part) for part in parts]
            writer.writerows(zip(*cells, strict=True))
