"""A protocol's recording: read from its file, or made up from the model."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from cardiuq.cell.signal_files import MAX_SAMPLES, read_signal
from cardiuq.cell.signal_settings import Recording
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.seeds import stream
from cardiuq.core.signals import Recorded

CLOSE_MS = 1e-6
"""Times as close as this are the same."""


def sample_grid(length_ms: float, dt_ms: float) -> FloatArray:
    """Return i * dt, short of the end."""
    if length_ms / dt_ms > MAX_SAMPLES:
        raise InputError(f"A trace may have {MAX_SAMPLES:,} samples. Raise `dt`.")
    return dt_ms * np.arange(np.ceil((length_ms - CLOSE_MS) / dt_ms), dtype=np.float64)


def read_samples(
    settings: Recording, folder: Path, unit: str, lengths_ms: list[float]
) -> list[tuple[FloatArray, FloatArray]]:
    """Return each sweep's times and values, within the protocol's lengths."""
    signal = read_signal(settings, folder, unit, len(lengths_ms))
    times, longest = signal.time_ms, max(lengths_ms)
    if times[0] < -CLOSE_MS or not longest / 100 < times[-1] <= longest + 1.01 * np.diff(times).max():
        raise InputError(
            f"The recording runs from {times[0]:g} to {times[-1]:g} ms, and the protocol from 0 to "
            f"{longest:g}. Check its `dt` or the unit of its times, as in the heading `time (s)`."
        )
    inside = [times < length - CLOSE_MS for length in lengths_ms]
    return [(times[rows], values[rows]) for rows, values in zip(inside, signal.values, strict=True)]


def recorded_from(
    settings: Recording,
    values: FloatArray | None,
    masked: BoolArray,
    simulate: Callable[[FloatArray], FloatArray],
    baseline: Mapping[str, float],
    seed: tuple[int, str],
) -> Recorded:
    """With no `values`, add noise to what `simulate` gives at the truth."""
    recorded = Recorded(
        np.where(masked, np.nan, 0.0 if values is None else values),
        settings.sd,
        settings.correlation,
        settings.fit,
    )
    if len(recorded.kept) < 2:
        raise InputError("No samples are left to compare. Shorten the mask.")
    if values is not None:
        return recorded
    for name in set(settings.truth) - set(baseline):
        hint = suggest(name, baseline, "Add it to `parameters`.")
        raise InputError(f"There is no parameter {name!r}. {hint}", key=("truth", name))
    [signal] = simulate(np.array([list({**baseline, **settings.truth}.values())]))
    if not np.isfinite(signal).all():
        raise InputError("The model fails at the truth, so no recording can be made. Give another `truth`.")
    return recorded.like(signal, settings.sd or 0.0, stream(seed[0], "recording", seed[1]))
