"""Pacing a batch of cells, and judging the rhythm with which they answer."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from cardiuq.cell.biomarkers import EARLY_AFTERDEPOLARISATION, NO_ACTION_POTENTIAL, NO_REPOLARISATION, Beat
from cardiuq.cell.probes import Probe, Sweep
from cardiuq.cell.settings import SteadyState
from cardiuq.cell.solver import Cells, Solver
from cardiuq.compiler.equations import Pulse
from cardiuq.compiler.model import VOLTAGE
from cardiuq.core.arrays import BoolArray, FloatArray, TextArray
from cardiuq.core.runs import OK

SOLVER_FAILED = "solver_failed"
NO_STEADY_STATE = "no_steady_state"
BLOCK = "block"
ALTERNANS = "alternans"

JUDGED_BEATS = 3
# Beats that lead up to the measured one pass on only their slow states, so they can take longer steps.
_MEASURED_TOLERANCE = 0.05
_BEATS_BETWEEN_CHECKS = 50


@dataclass(frozen=True)
class Outcome:
    """The beat that a protocol measures, and the status of everything that led up to it."""

    beat: Beat
    sweep: Sweep
    status: TextArray
    after: Cells
    earlier: Beat | None = None
    sensitive: BoolArray | bool = False
    """Where small errors of the solver may have grown into a noticeable one."""

    def measure(self, name: str) -> FloatArray:
        if name == "alternans":
            assert self.earlier is not None
            steady = (self.status == OK) | (self.status == ALTERNANS)
            return np.where(steady, np.abs(self.beat.apd(90) - self.earlier.apd(90)), np.nan)
        return np.where(self.status == OK, self.beat.measure(name), np.nan)


@dataclass(frozen=True)
class Pacer:
    """Drives the cells of a batch of `points`. A measured beat records calcium and the states `watched`."""

    solver: Solver
    points: FloatArray
    pulse: Pulse | None
    tolerance: float
    watched: Sequence[Hashable] = (VOLTAGE,)
    calcium: Probe | None = None

    def start(self) -> Cells:
        return self.solver.start(self.points)

    def rest(self, cells: Cells, length_ms: float) -> Cells:
        return self.solver.advance(cells, [length_ms], [0.0], self.tolerance)[0] if length_ms > 0 else cells

    def pace(self, cells: Cells, intervals_ms: ArrayLike, *, steady: bool = True) -> Cells:
        """Stimulate at the start of each interval. Unless the rhythm is steady, every beat needs care."""
        if np.size(intervals_ms) == 0:
            return cells
        tolerance = self.tolerance * (1 if steady else _MEASURED_TOLERANCE)
        return self.solver.advance(cells, *self._segments(intervals_ms), tolerance)[0]

    def record(self, cells: Cells, length_ms: ArrayLike, *, measured: bool = True) -> tuple[Cells, Outcome]:
        """Stimulate once, if there is a pulse, and record for this long."""
        watched = self.watched if measured else [VOLTAGE]
        tolerance = self.tolerance * (_MEASURED_TOLERANCE if measured else 1)
        watch = [self.solver.states.index(name) for name in watched]
        after, curves = self.solver.advance(
            cells, *self._segments(np.reshape(length_ms, (-1, 1))), tolerance, watch
        )
        length_ms = np.full(len(cells), length_ms, dtype=float)
        sweep = Sweep(dict(zip(watched, curves, strict=True)), cells.time_ms, length_ms, self.pulse)
        calcium = self.calcium.curves(sweep, self.points) if self.calcium and measured else None
        beat = Beat(sweep.voltage, 0.0, length_ms, self.solver.model.range, calcium)
        return after, Outcome(beat, sweep, np.where(after.alive, beat.status, SOLVER_FAILED), after)

    def _segments(self, intervals_ms: ArrayLike) -> tuple[FloatArray, FloatArray]:
        intervals = np.atleast_2d(np.asarray(intervals_ms, dtype=float))
        if self.pulse is None:
            return intervals, np.zeros(intervals.shape[1])
        durations = np.repeat(intervals, 2, axis=1) - self.pulse.duration
        durations[:, ::2] = self.pulse.duration
        return durations, np.tile([self.pulse.level, 0.0], intervals.shape[1])


@dataclass(frozen=True)
class Train:
    """The end of steady pacing: the cells as its last stimulus begins, and as its last cycle ends."""

    before_last: Cells
    after_last: Cells
    outcome: Outcome


def pace_steadily(pacer: Pacer, cells: Cells, cycle_length_ms: float, until: int | SteadyState) -> Train:
    """Pace for a number of beats, or to a steady state."""
    unsteady = np.zeros(len(cells), dtype=bool)
    if isinstance(until, SteadyState):
        cells, unsteady = _settle(pacer, _lead_in(pacer, cells, cycle_length_ms, 6), cycle_length_ms, until)
    elif until > JUDGED_BEATS:
        cells = _lead_in(pacer, cells, cycle_length_ms, until - JUDGED_BEATS)
    judged = JUDGED_BEATS if isinstance(until, SteadyState) else min(until, JUDGED_BEATS)
    beats = []
    for _ in range(judged - 1):
        cells, outcome = pacer.record(cells, cycle_length_ms, measured=until == judged)
        beats.append(outcome.beat)
    after, last = pacer.record(cells, cycle_length_ms)
    status = rhythm([*beats, last.beat], from_start=until == judged)
    status[unsteady & ((status == OK) | (status == ALTERNANS))] = NO_STEADY_STATE
    status[~after.alive] = SOLVER_FAILED
    sensitive = np.zeros(len(cells), dtype=bool)
    if until != judged:
        # An APD that is still on the move after many beats is near an instability, which amplifies errors.
        pace = np.abs(last.beat.apd(90) - beats[-1].apd(90)) - 0.1
        exposure = cells.care / _steepness(last.beat)
        amplified = pace * exposure * after.time_ms / cycle_length_ms > 100
        sensitive = (status == ALTERNANS) | ((status == OK) & (amplified | (exposure > 3)))
    earlier = beats[-1] if beats else None
    return Train(cells, after, replace(last, status=status, earlier=earlier, sensitive=sensitive))


def _steepness(beat: Beat) -> FloatArray:
    """Return the rate at which a beat passes 90% repolarisation, in percent of its amplitude per ms."""
    time = beat.repolarisation_ms(90)
    return 1e4 * (beat.voltage.at(time - 0.01) - beat.voltage.at(time)) / beat.amplitude


def _lead_in(pacer: Pacer, cells: Cells, cycle_length_ms: float, beats: int) -> Cells:
    """Pace, with more care over cells that have a slow tail, where a slight error moves the APD far.

    The tail is looked at in the first beat and, as the initial state may be unlike the rest, in the sixth.
    """
    for stretch in filter(None, (min(beats, 5), max(beats - 5, 0))):
        cells, outcome = pacer.record(cells, cycle_length_ms, measured=False)
        care = np.clip(np.nan_to_num(1.25 * _steepness(outcome.beat), nan=1.0), 0.1, 1.0)
        cells = pacer.pace(replace(cells, care=care), np.full(stretch - 1, cycle_length_ms))
    return cells


def _settle(
    pacer: Pacer, cells: Cells, cycle_length_ms: float, until: SteadyState
) -> tuple[Cells, np.ndarray]:
    """Pace each cell until its own state repeats; also say which never did."""
    unsteady = cells.alive
    for done in range(0, until.max_beats, _BEATS_BETWEEN_CHECKS):
        beats = min(_BEATS_BETWEEN_CHECKS, until.max_beats - done)
        later = pacer.pace(cells.only(unsteady), np.full(beats, cycle_length_ms))
        moving = pacer.solver.drift(cells, later) > beats * until.tolerance
        cells, unsteady = cells.updated(unsteady, later), later.alive & moving
        if not unsteady.any():
            break
    return cells, unsteady


def rhythm(beats: Sequence[Beat], *, from_start: bool) -> TextArray:
    """Name what is abnormal in consecutive beats. The very first beat of a run is excused its own faults."""
    status = beats[-1].status.copy()
    for beat in reversed(beats[from_start:-1]):
        status = np.where(status == OK, beat.status, status)
    answered = np.sum([beat.excited for beat in beats], axis=0)
    recovers = np.any([beat.recovers for beat in beats[-2:]], axis=0)
    missed = (status == NO_ACTION_POTENTIAL) | (status == NO_REPOLARISATION)
    status[missed & recovers & (answered > 0) & (answered < len(beats))] = BLOCK
    oscillates = np.any([beat.afterdepolarises for beat in beats], axis=0)
    status[(status == BLOCK) & oscillates] = EARLY_AFTERDEPOLARISATION
    if len(beats) == JUDGED_BEATS:
        first, second, third = (beat.measure("apd90") for beat in beats)
        swing = np.minimum(np.abs(second - first), np.abs(third - second))
        alternates = ((second - first) * (third - second) < 0) & (swing > np.minimum(5.0, 0.05 * third))
        status[(status == OK) & alternates] = ALTERNANS
    return status
