"""Finding the beat to measure in a recorded trace, and ridding it of artefacts and noise.

The biomarkers themselves are `cell.biomarkers`. A trace with no noise reaches them unchanged from the foot
of its upstroke onwards.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.optimize import isotonic_regression
from scipy.signal import savgol_coeffs, savgol_filter

from cardiuq.cell.biomarkers import (
    DOME_MS,
    EARLY_AFTERDEPOLARISATION,
    NO_ACTION_POTENTIAL,
    NO_REPOLARISATION,
    Beat,
)
from cardiuq.cell.curves import Curves
from cardiuq.cell.pacing import ALTERNANS
from cardiuq.cell.recordings import Recording
from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import OK

MISSING_SAMPLES = "missing_samples"

_GRID_MS = 0.5
_ARTEFACT_MS = 3.0  # Anything as brief as this is no part of an action potential.
_FOOT_MS = 30.0  # The stimulus comes at most this long before the upstroke.
_SMALLEST_MV = 20.0  # Well below the amplitude of any beat that `Beat` accepts.
_HUM_MS = 20.0  # A period of the mains at 50 Hz. A mean over it also takes five sixths off 60 Hz.
_SILENT_MV = 0.01
_COARSE_STEP = 0.4  # A step of this share of the amplitude can understate dvdt_max by a fifth.


@dataclass(frozen=True)
class Measured:
    """A recording's biomarkers, NaN unless the status is `OK`, and the time of the upstroke they belong to.

    `dvdt_max` is also NaN where the samples are too far apart to show it.
    """

    status: str
    values: Mapping[str, float]
    upstroke_ms: float = np.nan


@dataclass(frozen=True)
class _Outline:
    """A trace on an even grid, without its brief spikes."""

    time_ms: FloatArray
    voltage: FloatArray

    @property
    def threshold(self) -> float:
        return self.voltage.min() + 0.4 * np.ptp(self.voltage)

    def foot(self, crossing: int) -> int:
        """Return the last index before a crossing of the threshold at which the cell is still at rest."""
        first = max(crossing - round(_FOOT_MS / _GRID_MS), 0)
        before = self.voltage[first:crossing]
        return first + np.flatnonzero(before <= before.min() + 1 + 3 * _noise(before))[-1]

    def upstrokes(self) -> list[int]:
        """Return the upward crossings of the threshold that follow a repolarisation by 90%."""
        if np.ptp(self.voltage) < _SMALLEST_MV:
            return []
        above = self.voltage >= self.threshold
        found: list[int] = []
        for crossing in np.flatnonzero(above[1:] & ~above[:-1]) + 1:
            if found:
                rest, since = self.voltage[self.foot(found[-1])], self.voltage[found[-1] : crossing]
                if since.min() > rest + 0.1 * (since.max() - rest):
                    continue
            found.append(int(crossing))
        return found


def measure(recording: Recording, biomarkers: Sequence[str], *, spontaneous: bool = False) -> Measured:
    """Measure the last complete beat. A `spontaneous` one starts at the diastolic minimum."""
    present = np.isfinite(recording.voltage_mv)
    time, voltage = recording.time_ms[present], recording.voltage_mv[present]
    if len(time) < 2:
        return _failed(MISSING_SAMPLES, biomarkers)
    grid = np.arange(time[0], time[-1], _GRID_MS)
    width = 2 * round(_ARTEFACT_MS / _GRID_MS) + 1
    outline = _Outline(grid, median_filter(np.interp(grid, time, voltage), width, mode="nearest"))
    edges = [0, *outline.upstrokes(), len(grid)]
    beats = []
    for i in range(max(len(edges) - 6, 1), len(edges) - 1):
        rest = outline.voltage[edges[i - 1] : edges[i]].min() if spontaneous else None
        beats.append(_measure_beat(recording, outline, edges[i : i + 2], rest, [*biomarkers, "apd90"]))
    if len(beats) > 1 and beats[-1].status != OK and edges[-1] - edges[-2] < edges[-2] - edges[-3]:
        # The recording may just have stopped. An afterdepolarisation is no sign of that.
        beats = beats if beats[-1].status == EARLY_AFTERDEPOLARISATION else beats[:-1]
    if not beats:
        return _failed(NO_ACTION_POTENTIAL, biomarkers)
    if _alternate(np.array([beat.values["apd90"] for beat in beats[-4:]])):
        return _failed(ALTERNANS, biomarkers)
    last = beats[-1]
    return Measured(last.status, {name: last.values[name] for name in biomarkers}, last.upstroke_ms)


def _failed(status: str, biomarkers: Sequence[str]) -> Measured:
    return Measured(status, dict.fromkeys(biomarkers, np.nan))


def _alternate(apd90: FloatArray) -> bool:
    """Say whether four beats are long and short in turn, by more than healthy cells vary."""
    changes = np.diff(apd90)
    large = np.abs(changes) > 0.05 * apd90.mean()
    return bool(len(changes) == 3 and large.all() and (changes[1:] * changes[:-1] < 0).all())


def _measure_beat(
    recording: Recording,
    outline: _Outline,
    span: Sequence[int],
    rest: float | None,
    biomarkers: Sequence[str],
) -> Measured:
    """Measure from the rest before one upstroke to the lowest point before the next."""
    crossing, following = span
    foot_ms, crossing_ms = outline.time_ms[[outline.foot(crossing), crossing]]
    after = outline.voltage[crossing:following]
    top = int(after.argmax())
    end_ms = outline.time_ms[crossing + top + after[top:].argmin()] + _ARTEFACT_MS
    time, voltage = _samples(recording, foot_ms - _HUM_MS, end_ms)
    if np.isnan(voltage).any():
        return _failed(MISSING_SAMPLES, biomarkers)
    noise = _noise(np.interp(np.arange(time[0], time[-1], 1.0), time, voltage))
    rest = _resting_level(time, voltage, foot_ms, noise) if rest is None else rest
    # An artefact may cross the threshold too, but the upstroke is the last to do so.
    above = voltage >= outline.threshold
    rises = np.flatnonzero(~above[:-1] & above[1:] & (time[:-1] <= crossing_ms + _ARTEFACT_MS))
    if not len(rises):
        return _failed(NO_ACTION_POTENTIAL, biomarkers)
    start = _start_of_climb(voltage[: rises[-1] + 1], rest, noise)
    time, voltage = time[start:], np.r_[max(voltage[start], rest), voltage[start + 1 :]]
    coarse = np.diff(voltage).max() > _COARSE_STEP * (voltage.max() - rest)
    if noise > _SILENT_MV:
        voltage = _denoised(time, voltage, noise)
        late = int(np.searchsorted(time, crossing_ms + 0.9 * DOME_MS))
        calm = np.r_[voltage[:late], _mean_over(time, voltage, _HUM_MS)[late:]]
        if _beat(time, calm, rest).status[0] == EARLY_AFTERDEPOLARISATION:
            return _failed(EARLY_AFTERDEPOLARISATION, biomarkers)
        voltage = _without_ripples(voltage, calm, late)
    beat = _beat(time, voltage, rest)
    values = {name: float(beat.measure(name)[0]) for name in biomarkers}
    if np.isnan(list(values.values())).any():
        return _failed(NO_REPOLARISATION if beat.normal[0] else beat.status[0], biomarkers)
    return Measured(OK, values | ({"dvdt_max": np.nan} if coarse else {}), float(beat.upstroke_ms[0]))


def _samples(recording: Recording, start_ms: float, end_ms: float) -> tuple[FloatArray, FloatArray]:
    """Return the samples that cover a window, less any missing at either end."""
    first, last = np.searchsorted(recording.time_ms, [start_ms, end_ms], side="right")
    window = slice(max(first - 1, 0), last + 1)
    time, voltage = recording.time_ms[window], recording.voltage_mv[window]
    present = np.flatnonzero(np.isfinite(voltage))
    kept = slice(present[0], present[-1] + 1) if len(present) else slice(None)
    return time[kept], voltage[kept]


def _resting_level(time: FloatArray, voltage: FloatArray, foot_ms: float, noise: float) -> float:
    """Return the median before the foot: over a period of the mains, unless there is no noise to cancel."""
    last = max(foot_ms - _GRID_MS, time[0])
    first = max(last - (_HUM_MS if noise > _SILENT_MV else 2 * _ARTEFACT_MS + 1), time[0])
    return float(np.median(np.interp(np.linspace(first, last, 1000), time, voltage)))


def _start_of_climb(voltage: FloatArray, rest: float, noise: float) -> int:
    """Go back from the last sample to the resting level, or to the trough behind an artefact."""
    back = voltage[::-1]
    lowest = np.minimum.accumulate(back)
    stops = np.flatnonzero((back <= rest) | (back > lowest + 6 * noise + _SILENT_MV))
    return len(back) - 1 - int(back[: stops[0] + 1 if len(stops) else None].argmin())


def _beat(time: FloatArray, voltage: FloatArray, rest: float) -> Beat:
    # The resting level goes far enough ahead that the line from it is never the steepest.
    time, voltage = np.r_[time[0] - 1000, time], np.r_[rest, voltage]
    return Beat(Curves.through(time, voltage[None]), time[0], time[-1])


def _noise(voltage: FloatArray) -> float:
    """Estimate the noise's standard deviation from the upper quartile of the second differences."""
    if len(voltage) < 10:
        return 0.0
    return float(np.quantile(np.abs(np.diff(voltage, 2)), 0.75) / (1.15 * np.sqrt(6)))


def _mean_over(time: FloatArray, voltage: FloatArray, width_ms: float) -> FloatArray:
    grid = np.arange(time[0], time[-1] + _GRID_MS, _GRID_MS)
    mean = uniform_filter1d(np.interp(grid, time, voltage), round(width_ms / _GRID_MS), mode="nearest")
    return np.interp(time, grid, mean)


def _denoised(time: FloatArray, voltage: FloatArray, noise: float) -> FloatArray:
    """Smooth as little as will keep noise out of the peak and the steepest slope."""
    top = int(np.argmax(voltage >= voltage.max() - 6 * noise))
    widest = _HUM_MS / np.median(np.diff(time))
    joined = np.r_[voltage[:top], _adaptive_mean(voltage, noise, widest)[top:]]
    sample_noise = _noise(voltage)
    smooth, gain, width = joined, np.sqrt(2), 3
    # Widen a local cubic fit until noise is 2.5% of the largest step, or the fit spans the upstroke.
    while True:
        step = np.diff(smooth[: top + 2]).max()
        if gain * sample_noise <= 0.025 * step or width * step >= np.ptp(smooth) or width >= widest:
            return np.minimum(smooth, joined[top:].max())  # The fit overshoots at a sharp corner.
        width = max(width + 2, round(0.6 * width) * 2 + 1)
        smooth = savgol_filter(joined, width, 3, mode="nearest")
        gain = np.linalg.norm(np.diff(savgol_coeffs(width, 3), prepend=0, append=0))


def _adaptive_mean(voltage: FloatArray, noise: float, widest: float) -> FloatArray:
    """At each sample, take the widest mean that agrees with every narrower one.

    This is the intersection of confidence intervals (Goldenshluger and Nemirovski 1997).
    """
    best, low, high = voltage, voltage - 3 * noise, voltage + 3 * noise
    width = 3
    while width <= widest:
        mean, margin = uniform_filter1d(voltage, width, mode="nearest"), 3 * noise / np.sqrt(width)
        low, high = np.maximum(low, mean - margin), np.minimum(high, mean + margin)
        best = np.where(low <= high, mean, best)
        width = 2 * width - 1
    return best


def _without_ripples(voltage: FloatArray, calm: FloatArray, late: int) -> FloatArray:
    """From sample `late` on, fit a curve that rises to the top of the dome, if any, and then only falls."""
    if late >= len(voltage):
        return voltage
    dome = late + int(calm[late:].argmax())
    rising = isotonic_regression(voltage[late:dome]).x if dome > late else []
    return np.r_[voltage[:late], rising, isotonic_regression(voltage[dome:], increasing=False).x]
