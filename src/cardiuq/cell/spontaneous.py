"""Finding the last whole beat of a cell that beats by itself."""

from dataclasses import replace

import numpy as np

from cardiuq.cell.biomarkers import NO_ACTION_POTENTIAL, NO_REPOLARISATION
from cardiuq.cell.pacing import SOLVER_FAILED, Outcome, Pacer
from cardiuq.core.arrays import FloatArray

WINDOW_MS = 10_000.0


def beat_freely(pacer: Pacer, duration_ms: float) -> tuple[Outcome, FloatArray]:
    """Return the last whole beat, from one diastolic minimum to the next, and its cycle length."""
    window = min(duration_ms, max(WINDOW_MS, duration_ms / 10), 6 * WINDOW_MS)
    cells, whole = pacer.record(pacer.rest(pacer.start(), duration_ms - window), window)
    voltage, scale = whole.beat.voltage, whole.beat.scale
    # Levels come from the later half, so that a starting transient does not set them.
    (top, _), (bottom, _) = voltage.highest(window / 2, window), voltage.lowest(window / 2, window)
    size = np.where(top - bottom >= 0.3 * scale.span, top - bottom, np.nan)
    # The last two times of recovery, and of the upstroke that followed each.
    recovered, fired = np.full((2, len(cells)), np.nan), np.full((2, len(cells)), np.nan)
    since = np.zeros(len(cells))
    while np.isfinite(since).any():
        down = voltage.falls_to(bottom + 0.25 * size, since, window)
        since = voltage.rises_to(bottom + 0.6 * size, down, window)
        recovered = np.where(np.isfinite(since), [recovered[1], down], recovered)
        fired = np.where(np.isfinite(since), [fired[1], since], fired)
    start, end = (voltage.lowest(recovered[i], fired[i])[1] for i in range(2))
    beat = replace(whole.beat, start_ms=start, end_ms=end)
    silent = np.where(bottom > scale.resting, NO_REPOLARISATION, NO_ACTION_POTENTIAL).astype(object)
    status = np.where(cells.alive, np.where(np.isnan(start), silent, beat.status), SOLVER_FAILED)
    return replace(whole, beat=beat, status=status), fired[1] - fired[0]
