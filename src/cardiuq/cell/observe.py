"""From many recordings to one observations table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cardiuq.cell.biomarkers import STANDARD, VOLTAGE_UNITS, family
from cardiuq.cell.recorded_beats import measure
from cardiuq.cell.recordings import Recording
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.runs import OK

_DIGITS = 6


@dataclass(frozen=True)
class Summary:
    """Two tables, as columns by name, and what their reader should know."""

    observations: Mapping[str, Sequence[object]]
    each: Mapping[str, Sequence[object]]
    notes: Sequence[str]


def summarise(
    recordings: Sequence[Recording],
    biomarkers: Sequence[str] = (),
    discrepancies: Mapping[str, float] | None = None,
    *,
    protocol: str | None = None,
    spontaneous: bool = False,
) -> Summary:
    """Return the mean and standard error of each biomarker, over the recordings whose beat is normal."""
    names, discrepancies = list(dict.fromkeys(biomarkers or STANDARD)), discrepancies or {}
    _check(names, discrepancies)
    measured = [measure(recording, names, spontaneous=spontaneous) for recording in recordings]
    each: dict[str, Sequence[object]] = {
        "recording": [recording.name for recording in recordings],
        "status": [beat.status for beat in measured],
        "upstroke_ms": [beat.upstroke_ms for beat in measured],
        **{name: [beat.values[name] for beat in measured] for name in names},
    }
    left_out = _left_out(each["recording"], each["status"])
    normal = [beat for beat in measured if beat.status == OK]
    if not normal:
        raise InputError(
            f"No recording has a normal beat. Check the traces and their units. {' '.join(left_out)}"
        )
    notes = [f"Averaged {len(normal)} of {len(measured)} recordings.", *left_out]
    values = {name: np.array([beat.values[name] for beat in normal]) for name in names}
    # Averaging only the upstrokes slow enough to be resolved would bias the mean.
    if np.isnan(values.get("dvdt_max", 0)).any():
        reason = "The samples are too far apart to show dvdt_max"
        if biomarkers:
            raise InputError(f"{reason}. Leave it out, or record at 10 kHz or more.")
        del values["dvdt_max"]
        notes.append(f"{reason}, so it is left out.")
    errors = [_standard_error(sample) for sample in values.values()]
    if unknown := [name for name, error in zip(values, errors, strict=True) if not error > 0]:
        notes.append(
            f"No spread to take an sd from for {', '.join(unknown)}. Fill it in before a study uses it."
        )
    observations: dict[str, Sequence[object]] = {
        "output": [f"{protocol}.{name}" if protocol else name for name in values],
        "value": [_rounded(sample.mean()) for sample in values.values()],
        "sd": [_rounded(error) for error in errors],
        "discrepancy_sd": [discrepancies.get(name, 0.0) for name in values],
    }
    return Summary(observations, each, notes)


def _check(names: Sequence[str], discrepancies: Mapping[str, float]) -> None:
    for name in names:
        if family(name) not in VOLTAGE_UNITS:
            known = f"Choose from {', '.join(VOLTAGE_UNITS)}, where NN is from 1 to 99."
            raise InputError(f"{name!r} is no biomarker of a voltage trace. {suggest(name, STANDARD, known)}")
    for name, sd in discrepancies.items():
        if name not in names:
            hint = suggest(name, names, "Add it with --biomarker.")
            raise InputError(f"{name!r} has a discrepancy but is not measured. {hint}")
        if not 0 <= sd < np.inf:
            raise InputError(f"The discrepancy of {name!r} must be 0 or more, not {sd:g}.")


def _left_out(names: Sequence[object], statuses: Sequence[object]) -> list[str]:
    groups: dict[object, list[str]] = {}
    for name, status in zip(names, statuses, strict=True):
        groups.setdefault(status, []).append(repr(name))
    return [f"Left out for {status}: {', '.join(group)}." for status, group in groups.items() if status != OK]


def _standard_error(sample: np.ndarray) -> float:
    """Return NaN for one value, or for values that differ by round-off alone."""
    if np.allclose(sample, sample[0], rtol=1e-9, atol=1e-9):
        return np.nan
    return float(sample.std(ddof=1) / np.sqrt(len(sample)))


def _rounded(number: float) -> float:
    return float(f"{number:.{_DIGITS}g}")
