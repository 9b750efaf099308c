"""Reading a sampled current or voltage, in one or more sweeps, from a table, MATLAB, netCDF or Axon file."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
lazy import xarray as xr

from cardiuq.cell.recordings import TO_MS, is_time, matlab_arrays, unit_in
from cardiuq.cell.signal_settings import SignalFile
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.tables import read_table

MAX_SAMPLES = 5_000_000
_SIZES = [{"pA": 1e-3, "nA": 1.0, "uA": 1e3}, {"mV": 1.0, "V": 1e3}, {"A/F": 1.0, "pA/pF": 1.0}]
_UNITS = {unit.lower(): unit for sizes in _SIZES for unit in sizes}
_NUMBER = re.compile(r"\W*\d")
_VOLTAGE = re.compile(r"^(vm?|voltage|potential|command)($|[\W_\d])", re.IGNORECASE)


@dataclass(frozen=True)
class Signal:
    """`values` is (n_sweeps, n_samples), with NaN where a sample is missing."""

    time_ms: FloatArray
    values: FloatArray


def read_signal(settings: SignalFile, folder: Path, unit: str, sweeps: int = 1) -> Signal:
    """Return the samples in `unit`, which also says whether a voltage or a current is sought."""
    path = folder / Path(settings.file).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.", key=("file",))
    read = {".mat": matlab_arrays, ".nc": _from_netcdf, ".abf": _from_axon}
    arrays = read.get(path.suffix.lower(), _from_table)(path)
    # A lone array is the signal, even if it is called T.
    clocks = [name for name, array in arrays.items() if is_time(name) and array.ndim == 1 < len(arrays)]
    names = _choose(path, [name for name in arrays if name not in clocks], settings.variable, unit)
    rows = [np.atleast_2d(arrays[name]) * _factor(path, name, unit, settings.scale) for name in names]
    rows = [row.T if len(row) > row.shape[1] else row for row in rows]
    if sum(map(len, rows)) != sweeps or len({row.shape[1] for row in rows}) > 1:
        raise InputError(
            f"{path} holds {sum(map(len, rows))} traces ({', '.join(names[:12])}), and {sweeps} of one "
            "length are needed. Name one with `variable`, or list each of the protocol's `sweeps`."
        )
    values = np.vstack(rows)
    if not 2 <= np.isfinite(values).sum() <= MAX_SAMPLES:
        raise InputError(f"{path} must hold from 2 to {MAX_SAMPLES:,} samples.")
    if settings.dt:
        return Signal(settings.dt * np.arange(values.shape[1], dtype=float), values)
    if len(clocks) != 1 or len(arrays[clocks[0]]) != values.shape[1]:
        raise InputError(f"{path} has no one column of times. Give `dt`, the ms between its samples.")
    times = arrays[clocks[0]] * TO_MS[unit_in(clocks[0], TO_MS) or "ms"]
    if np.isnan(times).any():
        raise InputError(
            f"{path}: sample {np.isnan(times).argmax() + 1} has no time. Give it, or remove the row."
        )
    if not (rising := np.diff(times) > 0).all():
        raise InputError(f"{path}: the time does not increase at sample {rising.argmin() + 2}. Correct it.")
    return Signal(times, values)


def _stated_unit(name: str) -> str | None:
    found = re.search(r"[(\[]\s*([\w/]+)\s*[)\]]|[\s_]([\w/]+)$", re.sub("[µμ]", "u", name))
    return _UNITS.get((found[1] or found[2]).lower()) if found else None


def _choose(path: Path, names: list[str], wanted: str | None, unit: str) -> list[str]:
    if wanted is not None:
        bare = {name: re.sub(r"\s*[(\[].*", "", name) for name in names}
        if found := [name for name in names if wanted.casefold() in (name.casefold(), bare[name].casefold())]:
            return found
        hint = suggest(wanted, names, f"It has {', '.join(names[:30])}.")
        raise InputError(f"{path} has no {wanted!r}. {hint}", key=("variable",))
    is_voltage = [_stated_unit(name) in _SIZES[1] or bool(_VOLTAGE.search(name)) for name in names]
    suiting = [name for name, voltage in zip(names, is_voltage, strict=True) if voltage == (unit == "mV")]
    if not (suiting or (names and unit == "mV")):
        raise InputError(f"{path} holds no signal in {unit or 'any unit'}. Name one with `variable`.")
    return suiting or names


def _factor(path: Path, name: str, unit: str, scale: float | None) -> float:
    stated = _stated_unit(name)
    if scale is not None or stated is None:
        return 1.0 if scale is None else scale
    for sizes in _SIZES:
        if stated in sizes and unit in sizes:
            return sizes[stated] / sizes[unit]
    raise InputError(
        f"{path}: {name!r} is in {stated}, and the model's unit is {unit or 'not stated'}. Give the `scale` "
        "that turns one into the other."
    )


def _from_table(path: Path) -> dict[str, FloatArray]:
    table = read_table(path)
    # A column of remarks has no cell that starts as a number does.
    numeric = (name for name in table.names if name and any(map(_NUMBER.match, table.text(name))))
    return {name: table.numbers(name, missing=np.nan) for name in numeric}


def _from_netcdf(path: Path) -> dict[str, FloatArray]:
    with xr.open_dataset(path, engine="netcdf4", decode_times=False, decode_timedelta=False) as dataset:
        return {
            f"{name} ({array.attrs.get('units', '')})": np.squeeze(array.values).astype(float)
            for name, array in dataset.variables.items()
            if array.dtype.kind in "fiu"
            and 1 < array.size <= MAX_SAMPLES
            and (name in dataset.data_vars or is_time(str(name)))
        }


def _from_axon(path: Path) -> dict[str, FloatArray]:
    try:
        import pyabf
    except ImportError:
        raise InputError(f"{path} needs the `abf` extra: pip install 'cardiuq[abf]'.") from None
    try:
        file = pyabf.ABF(path)
        sweeps = file.data.astype(float).reshape(file.channelCount, file.sweepCount, -1)
    except Exception as error:
        raise InputError(f"{path}: cannot read it as an Axon file ({error}). Check the file.") from None
    channels = zip(file.adcNames, file.adcUnits, sweeps, strict=True)
    arrays = {f"{name.strip()} ({unit.strip()})": values for name, unit, values in channels}
    return arrays | {"time (ms)": np.arange(sweeps.shape[2]) * 1000 / file.dataRate}
