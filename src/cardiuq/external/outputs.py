"""Reading the outputs that one run of a program left."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.core.errors import InputError
from cardiuq.core.tables import MAX_BYTES, Table
from cardiuq.external.columns import STATUS, read_columns
from cardiuq.external.command_settings import PRINTED
from cardiuq.external.supervisor import STDOUT

# C's printf and MATLAB write these where Python's reader expects NaN. Strings are matched to be passed over.
_BARE_NAN = re.compile(r'("(?:[^"\\]|\\.)*")|-?\b(?:nan|inf)\b', re.IGNORECASE)
_VALUE = "value"


def read_outputs(folder: Path, name: str, wanted: Sequence[str]) -> dict[str, Any]:
    """Return one file's entries. A single number is a float, with NaN for one that is missing."""
    path = folder / (STDOUT if name == PRINTED else name)
    if name == PRINTED or path.suffix.lower() == ".json":
        return dict(_flatten(_read_json(path, printed=name == PRINTED), ""))
    columns = read_columns(path, [*wanted, STATUS, "output", _VALUE], [*wanted, _VALUE], named_rows=True)
    if not isinstance(columns, Table):
        return {key: each.item() if each.size == 1 else each for key, each in columns.arrays.items()}
    if _VALUE in columns and len(columns.names) > 1 and not any(each in columns for each in wanted):
        names = columns.text(columns.names[0])
        if len(set(names)) < len(names):
            raise InputError(f"{path}: its first column repeats a name. Write one row for each output.")
        return dict(zip(names, columns.numbers(_VALUE, missing=np.nan).tolist(), strict=True))
    return _read_row(columns, wanted)


def _read_row(table: Table, wanted: Sequence[str]) -> dict[str, Any]:
    if len(table) > 1:
        raise InputError(
            f"{table.path}: it has {len(table)} rows. Write one row with a column for each output, or the "
            "columns `output` and `value`."
        )
    entries: dict[str, Any] = {}
    for name in table.names:
        with suppress(InputError):
            entries[name] = table.numbers(name, missing=np.nan).item()
    entries |= {name: table.numbers(name, missing=np.nan).item() for name in wanted if name in table}
    return entries | ({STATUS: table.text(STATUS)[0]} if STATUS in table else {})


def _read_json(path: Path, *, printed: bool) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: it holds over {MAX_BYTES / 1e9:g} GB. Write the outputs to a small file.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if printed:  # The last object that starts a line, whatever is logged around it.
        text = text[text.rfind("\n{") + 1 :]
    text = _BARE_NAN.sub(lambda match: match[1] or "NaN", text).lstrip()
    decoder = json.JSONDecoder(parse_int=float)
    try:
        content = decoder.raw_decode(text)[0] if printed else decoder.decode(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: it is not valid JSON ({error}).") from None
    if not isinstance(content, dict):
        raise InputError(f'{path}: it must hold an object, such as {{"output": 1.5}}.')
    return content


def _flatten(content: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif key == STATUS:
            yield prefix + key, "" if value is None else value
        else:
            single = value[0] if isinstance(value, list) and len(value) == 1 else value
            number = float(single) if isinstance(single, bool) else single
            yield prefix + key, math.nan if single is None else number
