"""Reading waves from the times at which nodes activate and repolarise, and from signals.

Times are (n_nodes, n_beats), padded with NaN; column k is a node's own k-th activation.
"""

import numpy as np
lazy from scipy.cluster.hierarchy import fclusterdata

from cardiuq.cell.pacing import JUDGED_BEATS
from cardiuq.core.arrays import FloatArray, IntArray

FRONT_MS = 15.0
"""A node belongs to the front for this long after it activates."""
_BAND_HZ = (0.5, 30.0)


def counts(activation_ms: FloatArray) -> IntArray:
    return np.isfinite(activation_ms).sum(axis=1)


def pick(times_ms: FloatArray, columns: IntArray) -> FloatArray:
    """Return one column of each row, or NaN where it has no such column."""
    exists = (columns >= 0) & (columns < times_ms.shape[1])
    return np.where(exists, times_ms[np.arange(len(columns)), np.where(exists, columns, 0)], np.nan)


def paced_wave(activation_ms: FloatArray, stimuli_ms: FloatArray, *, steady: bool) -> IntArray:
    """Return the column of the last stimulus's wave at each node, or -1 if it is blocked.

    Waves are counted, since one may still be on its way when the next sets out. Where early ones were lost,
    each is expected about as late as the very first was. Steady pacing must conduct its last three beats.
    """
    last = np.full(len(activation_ms), len(stimuli_ms) - 1)
    delay = 0.8 * (activation_ms[:, :1] - stimuli_ms[0])
    judged = stimuli_ms[-JUDGED_BEATS if steady else -1 :]
    before = np.column_stack([(activation_ms < start + delay).sum(axis=1) for start in judged])
    answered = (np.diff(before, axis=1) == 1).all(axis=1) & (counts(activation_ms) > before[:, -1])
    return np.where(pick(activation_ms, last) >= stimuli_ms[-1], last, np.where(answered, before[:, -1], -1))


def phase(activation_ms: FloatArray, repolarisation_ms: FloatArray, time_ms: float) -> IntArray:
    """Return 0 where recovered, 1 in a front and 2 behind it. All three meet only at a wave's free end."""
    latest = (activation_ms <= time_ms).sum(axis=1) - 1
    is_excited = (latest >= 0) & ~(pick(repolarisation_ms, latest) <= time_ms)
    return (is_excited * (1 + (time_ms - pick(activation_ms, latest) > FRONT_MS))).astype(np.int8)


def turns(corners: IntArray) -> IntArray:
    """Return the turns, +1, -1 or 0, that the phases at each face's corners make around it."""
    return ((np.roll(corners, -1, axis=1) - corners + 1) % 3 - 1).sum(axis=1) // 3


def cores(places_mm: FloatArray, within_mm: float) -> IntArray:
    """Return which of the singularities at (n, 3) places stand. Those close together cancel in pairs.

    Along a line of block the three phases touch, and nodes a step apart in time would make false pairs.
    """
    if len(places_mm) < 2:
        return np.arange(len(places_mm))
    groups = fclusterdata(places_mm, within_mm, "distance")
    _, first, sizes = np.unique(groups, return_index=True, return_counts=True)
    return first[sizes % 2 == 1]


def dominant_frequency(time_ms: FloatArray, signals: FloatArray) -> FloatArray:
    """Return the highest peak of each signal's spectrum from 0.5 to 30 Hz. `signals` is (n, n_times)."""
    even = np.arange(time_ms[0], time_ms[-1], 1.0)
    sampled = np.array([np.interp(even, time_ms, signal) for signal in signals])
    tapered = (sampled - sampled.mean(axis=1, keepdims=True)) * np.hanning(len(even))
    size = max(2**17, 4 * len(even))  # Padding places the peak to 0.01 Hz.
    frequencies = np.fft.rfftfreq(size, 1e-3)
    band = (frequencies >= _BAND_HZ[0]) & (frequencies <= _BAND_HZ[1])
    return np.array([frequencies[band][np.abs(np.fft.rfft(row, size)[band]).argmax()] for row in tapered])
