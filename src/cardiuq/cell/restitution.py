"""Premature beats: restitution and the refractory period."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cardiuq.cell.biomarkers import NO_ACTION_POTENTIAL
from cardiuq.cell.pacing import Outcome, Pacer, Train
from cardiuq.cell.solver import Cells
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.runs import OK

NO_CAPTURE = "no_capture"
_RESOLUTION_MS = 0.01
_RESPONSE_MS = 100.0


def premature_beat(pacer: Pacer, train: Train, interval_ms: float, length_ms: float) -> Outcome:
    """Stimulate this long after the train's last stimulus."""
    cells = pacer.pace(train.before_last.only(train.outcome.status == OK), [interval_ms], steady=False)
    _, outcome = pacer.record(cells, length_ms)
    status = outcome.status.copy()
    status[(status == NO_ACTION_POTENTIAL) | (cells.alive & ~_captured(outcome, train))] = NO_CAPTURE
    return replace(outcome, status=np.where(train.outcome.status == OK, status, train.outcome.status))


def refractory_period(pacer: Pacer, train: Train, cycle_length_ms: float) -> FloatArray:
    """Bisect for the shortest coupling interval that captures, between APD50 and the cycle length."""
    assert pacer.pulse is not None
    cells = train.before_last.only(train.outcome.status == OK)
    low = np.fmax(train.outcome.beat.repolarisation_ms(50), 2 * pacer.pulse.duration)
    high = np.full(len(cells), cycle_length_ms)
    known = cells.alive & _captures(pacer, train, cells, high)[1]
    for _ in range(math.ceil(math.log2(max(cycle_length_ms / _RESOLUTION_MS, 2)))):
        middle = (low + high) / 2
        alive, captured = _captures(pacer, train, cells, middle)
        low, high, known = np.where(captured, low, middle), np.where(captured, middle, high), known & alive
    return np.where(known, high, np.nan)


def _captures(
    pacer: Pacer, train: Train, cells: Cells, interval_ms: ArrayLike
) -> tuple[BoolArray, BoolArray]:
    assert pacer.pulse is not None
    cells, _ = pacer.record(cells, interval_ms)
    cells, outcome = pacer.record(cells, pacer.pulse.duration + _RESPONSE_MS)
    return cells.alive, _captured(outcome, train)


def _captured(premature: Outcome, train: Train) -> BoolArray:
    """Say where a response is an action potential, and not just the charge of the stimulus.

    It must start from rest, and the cell's own currents must lift it by a tenth of the steady amplitude.
    """
    beat, pulse = premature.beat, premature.sweep.pulse
    assert pulse is not None
    early = np.linspace(0, pulse.duration, 21)
    during = beat.voltage.sample(0.0, early)
    # Take away the ramp that the stimulus alone would give, known from the first instant of a steady beat.
    instant = 1e-3 * pulse.duration
    steady = train.outcome.beat
    own = during - np.outer((steady.voltage.at(instant) - steady.v_rest) / instant, early)
    lowest = np.minimum.accumulate(own, axis=1)
    peak_after, _ = beat.voltage.highest(pulse.duration, pulse.duration + _RESPONSE_MS)
    lift = np.maximum((own - lowest).max(axis=1), own[:, -1] - lowest[:, -1] + peak_after - during[:, -1])
    return beat.excited & (lift >= 0.1 * steady.amplitude)


def steepest_slope(diastolic_ms: Sequence[FloatArray], apd_ms: Sequence[FloatArray]) -> FloatArray:
    """Return the greatest slope between neighbouring points of each cell's curve, skipping missing points."""
    x, y = np.column_stack(diastolic_ms), np.column_stack(apd_ms)
    order = np.argsort(np.where(np.isnan(y), np.nan, x), axis=1)
    x, y = np.take_along_axis(x, order, axis=1), np.take_along_axis(y, order, axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax.reduce(np.diff(y, axis=1) / np.diff(x, axis=1), axis=1, initial=np.nan)
