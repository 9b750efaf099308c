"""Recorded voltage traces, read from a table or a MATLAB file into ms and mV."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatReadError

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.numerals import parse_number
from cardiuq.core.tables import MAX_CELLS, read_table

MAX_STEP_MS = 5.0
MAX_LENGTH_MS = 3.6e6
_MIN_LENGTH_MS = 30.0
TO_MS = {"us": 1e-3, "ms": 1.0, "s": 1e3}
_TO_MV = {"mV": 1.0, "V": 1e3}
_SPELLINGS = {
    "us": "[uµμ]s(ec)?|microseconds?",
    "ms": "ms(ec)?|milliseconds?",
    "s": "s|secs?|seconds?",
    "mV": "mv|millivolts?",
    "V": "v|volts?",
    "current": "[pnuµμ]a(/pf)?",
}


@dataclass(frozen=True)
class Recording:
    """One trace, in order of time. The voltage is NaN where a sample is missing."""

    name: str
    time_ms: FloatArray
    voltage_mv: FloatArray


@dataclass(frozen=True)
class _Column:
    """A trace as the file has it. `where` gives the place of a row of its times."""

    name: str
    values: FloatArray
    time_name: str
    times: FloatArray
    where: Callable[[int], str]


def read_recordings(
    path: Path,
    *,
    time: str | None = None,
    names: Sequence[str] = (),
    time_unit: str | None = None,
    voltage_unit: str | None = None,
) -> list[Recording]:
    """Read the named traces, or all. A unit is the one given, the header's, or the only one that fits."""
    for option, unit, known in (("--time-unit", time_unit, TO_MS), ("--voltage-unit", voltage_unit, _TO_MV)):
        if unit is not None and unit not in known:
            raise InputError(f"{option} cannot be {unit!r}. Give one of {', '.join(known)}.")
    read = _from_matlab if path.suffix.lower() == ".mat" else _from_table
    columns = read(path, time, list(dict.fromkeys(names)))
    if not columns:
        raise InputError(f"{path}: there is no voltage beside the times. Give each recording a column.")
    stated = [voltage_unit or unit_in(column.name, _TO_MV) for column in columns]
    unstated = [column.values for column, unit in zip(columns, stated, strict=True) if unit is None]
    # A membrane never reaches 1 V, and never stays within 1 mV of zero.
    evident = "mV" if any((np.abs(values) > 1).any() for values in unstated) else "V"
    return [
        Recording(column.name, *_in_ms_and_mv(path, column, time_unit, unit or evident))
        for column, unit in zip(columns, stated, strict=True)
    ]


def unit_in(header: str, units: Sequence[str] | dict[str, float]) -> str | None:
    """Return the unit in a header such as `Time (ms)`, `t/s` or `cell1_mV`."""
    for unit in units:
        spelt = _SPELLINGS[unit]
        if re.search(rf"[(\[]\s*({spelt})\s*[)\]]|[\s_/,]({spelt})$", header, re.IGNORECASE):
            return unit
    return None


def is_time(header: str) -> bool:
    return bool(re.search(r"(?i:^time|time\d*($|[\W_]))|^[tT]($|\s*[(\[/]|[ _]u?m?s$)", header))


def _no_time(path: Path, known: Sequence[str]) -> InputError:
    listed = ", ".join(repr(name[:40]) for name in known[:12])
    return InputError(f"{path}: cannot tell which of {listed} holds the times. Name it with --time.")


def _from_table(path: Path, time: str | None, names: Sequence[str]) -> list[_Column]:
    table = read_table(path, expected=[time] if time else [])
    clocks = [time] if time else [name for name in table.names if is_time(name)]
    if not clocks:
        raise _no_time(path, table.names)
    times = {clock: table.numbers(clock, missing=np.nan) for clock in clocks}
    others = [name for name in table.names if name.casefold() not in map(str.casefold, clocks)]

    def column(name: str) -> _Column:
        values = table.numbers(name, missing=np.nan)
        # With several time columns, each serves the recordings on its right.
        headers = [header.casefold() for header in table.names]
        left = table.names[: headers.index(name.casefold())] if name.casefold() in headers else ()
        clock = next((header for header in reversed(left) if header in times), clocks[0])
        return _Column(name, values, clock, times[clock], lambda row: table.where(row, clock))

    voltages = [name for name in others if not is_time(name) and not unit_in(name, ["current"])]
    return [column(name) for name in names or voltages if names or not _is_remarks(table.text(name))]


def _is_remarks(cells: Sequence[str]) -> bool:
    """Say whether a column holds text and no number. An empty one is a missing recording."""

    return all(parse_number(cell) is None for cell in cells) and any(cells)


def _from_matlab(path: Path, time: str | None, names: Sequence[str]) -> list[_Column]:
    arrays = matlab_arrays(path)
    for name in [*names, *([time] if time else [])]:
        if name not in arrays:
            hint = suggest(name, arrays, f"It has {', '.join(arrays)}.")
            raise InputError(f"{path}: there is no array of numbers called {name!r}. {hint}")
    clocks = [time] if time else [name for name in arrays if is_time(name)]
    if len(clocks) != 1 or arrays[clocks[0]].ndim != 1:
        raise _no_time(path, list(arrays))
    clock, times = clocks[0], arrays.pop(clocks[0])
    fitting = [name for name, array in arrays.items() if len(times) in array.shape]
    matrices = [name for name in fitting if arrays[name].ndim == 2]
    if not names and len(matrices) > 1:
        raise InputError(
            f"{path}: any of {', '.join(matrices)} may hold the voltages. Choose with --recording."
        )
    columns = []
    for name in names or matrices or fitting:
        if name not in fitting:
            raise InputError(
                f"{path}: {name!r} has no side as long as {clock!r}. Choose another --recording."
            )
        array = arrays[name]
        traces = np.atleast_2d(array.T if len(array) == len(times) else array)
        for number, values in enumerate(traces, start=1):
            label = f"{name}({number})" if array.ndim == 2 else name
            columns.append(_Column(label, values, clock, times, lambda row: f"{path}, {clock}({row + 1})"))
    return columns


def matlab_arrays(path: Path) -> dict[str, FloatArray]:
    """Return the file's real vectors and matrices, with NaN for anything not finite."""
    try:
        with path.open("rb") as file:
            shapes = {
                name: shape for name, shape, kind in whosmat(file) if re.match("double|single|u?int", kind)
            }
            too_large = sum(np.prod(shape, dtype=float) for shape in shapes.values()) > MAX_CELLS
            loaded = {} if too_large else loadmat(file, variable_names=list(shapes), squeeze_me=True)
    except NotImplementedError:
        raise InputError(
            f"{path}: MATLAB 7.3 files cannot be read. Save it with `save -v7`, or as CSV."
        ) from None
    except (MatReadError, OSError, ValueError, TypeError, IndexError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read it as a MATLAB file ({reason}). Check the file.") from None
    if too_large:
        raise InputError(f"{path}: a file may hold at most {MAX_CELLS:,} numbers. Split it into several.")
    real = {
        name: loaded[name]
        for name in shapes
        if np.ndim(loaded[name]) in (1, 2) and np.isrealobj(loaded[name])
    }
    return {name: np.where(np.isfinite(array), array, np.nan).astype(float) for name, array in real.items()}


def _in_ms_and_mv(
    path: Path, column: _Column, time_unit: str | None, voltage_unit: str
) -> tuple[FloatArray, FloatArray]:
    timed = np.isfinite(column.times)
    untimed = np.flatnonzero(~timed & np.isfinite(column.values))
    if len(untimed):
        raise InputError(
            f"{column.where(untimed[0])}: {column.name!r} has a sample with no time. Fill it in."
        )
    times, voltage = column.times[timed], column.values[timed] * _TO_MV[voltage_unit]
    backward = np.flatnonzero(timed)[1:][np.diff(times) <= 0]
    if len(backward):
        raise InputError(
            f"{column.where(backward[0])}: the time does not increase. Give each recording a column of "
            "its own, and write the times with enough digits."
        )
    if np.count_nonzero(np.abs(voltage) > 1000) > len(voltage) / 2:
        raise InputError(
            f"{path}, {column.name!r}: in {voltage_unit}, this is over 1 V and so no membrane voltage. "
            "Correct the unit with --voltage-unit, or choose the voltages with --recording."
        )
    unit = time_unit or unit_in(column.time_name, TO_MS)
    return times * _ms_per_unit(f"{path}, {column.time_name!r}", times, unit), voltage


def _ms_per_unit(where: str, times: FloatArray, unit: str | None) -> float:
    """Check the stated unit of time, or find the only one of ms and s in which a beat could be measured."""
    if len(times) < 3:
        raise InputError(f"{where}: there are only {len(times)} times. Give one row for each sample.")
    step, length = np.median(np.diff(times)), np.ptp(times)
    fitting = [
        candidate
        for candidate in ([unit] if unit else ["ms", "s"])
        if step * TO_MS[candidate] <= MAX_STEP_MS * 1.001
        and _MIN_LENGTH_MS <= length * TO_MS[candidate] <= MAX_LENGTH_MS
    ]
    if len(fitting) == 1:
        return TO_MS[fitting[0]]
    if fitting:
        raise InputError(f"{where}: the times could be in ms or in s. Say which with --time-unit.")
    raise InputError(
        f"{where}: the times span {length:g} in steps of {step:g} ({unit or 'ms or s'}), but a recording "
        f"must last from {_MIN_LENGTH_MS:g} ms to an hour, with a sample at least every {MAX_STEP_MS:g} ms. "
        "If the unit is wrong, give --time-unit."
    )
