"""One protocol on one model: what it can measure, and measuring it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cardiuq.cell.biomarkers import (
    CALCIUM_UNITS,
    EARLY_AFTERDEPOLARISATION,
    NO_ACTION_POTENTIAL,
    NO_REPOLARISATION,
    SPONTANEOUS_ACTIVITY,
    STANDARD,
    VOLTAGE_UNITS,
    family,
)
from cardiuq.cell.drug import Dosing
from cardiuq.cell.pacing import (
    ALTERNANS,
    BLOCK,
    NO_STEADY_STATE,
    SOLVER_FAILED,
    Outcome,
    Pacer,
    pace_steadily,
)
from cardiuq.cell.probes import Probe
from cardiuq.cell.restitution import NO_CAPTURE, premature_beat, refractory_period, steepest_slope
from cardiuq.cell.settings import Protocol, SteadyState
from cardiuq.cell.solver import Cells, Solver
from cardiuq.cell.spontaneous import beat_freely
from cardiuq.compiler.equations import Pulse
from cardiuq.compiler.model import VOLTAGE
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray, TextArray
from cardiuq.core.runs import OK, Trace
from cardiuq.core.signals import MISFITS

NO_CALCIUM_TRANSIENT = "no_calcium_transient"
IRREPRODUCIBLE = "irreproducible"
FAILURES = (
    *(NO_ACTION_POTENTIAL, NO_REPOLARISATION, EARLY_AFTERDEPOLARISATION, SPONTANEOUS_ACTIVITY, ALTERNANS),
    *(BLOCK, NO_CAPTURE, NO_CALCIUM_TRANSIENT, NO_STEADY_STATE, SOLVER_FAILED, IRREPRODUCIBLE),
)
"""Every status of a run but `OK`."""
_AT = "_at_"
_REFINEMENTS = 1 / 30, 1 / 1000, 1 / 30_000  # Factors on the tolerance, for sensitive runs.
# A refinement that moves APD90 and every state by less than these leaves little error. A chaotic cell's
# APD90 alone would often agree by chance.
_CONFIRMED_MS, _CONFIRMED_SHARE = 0.3, 0.005
# Why a biomarker can be missing from a run that is otherwise normal.
_REASONS = {"cadNN": NO_CALCIUM_TRANSIENT, "restitution_slope": NO_CAPTURE, "refractory_period": NO_CAPTURE}

Measured = tuple[FloatArray, TextArray]


@dataclass(frozen=True)
class _Attempt:
    """Results at one tolerance. `apd` has each measured beat's APD90, or 0 where it is abnormal."""

    measured: dict[str, Measured]
    traces: dict[str, Trace]
    sensitive: BoolArray
    apd: FloatArray
    end: Cells

    def overwrite(self, rows: IntArray, other: _Attempt) -> None:
        for name, (values, status) in self.measured.items():
            values[rows], status[rows] = other.measured[name]
        for name, trace in self.traces.items():
            trace.values[rows] = other.traces[name].values


@dataclass(frozen=True)
class Experiment:
    """A protocol that has been checked against its model. `pulse` is None for spontaneous beating."""

    protocol: Protocol
    solver: Solver
    pulse: Pulse | None
    tolerance: float
    dosing: Dosing = field(default_factory=Dosing)

    @cached_property
    def units(self) -> dict[str, str]:
        """The unit of everything that can be measured, by `family`."""
        model, protocol = self.solver.model, self.protocol
        calcium = model.equations.variables[model.calcium].unit if model.calcium else ""
        known = VOLTAGE_UNITS | (CALCIUM_UNITS if model.calcium else {})
        of_beat = {name: unit.format(V=model.range.unit, Ca=calcium) for name, unit in known.items()}
        if protocol.spontaneous:
            return of_beat | {"cycle_length": "ms"}
        alternans = {"alternans": "ms"} if not protocol.times and protocol.beats != 1 else {}
        if protocol.cycle_lengths:
            of_beat |= alternans
        misfits = dict(zip(MISFITS, (model.range.unit, "1", "1"), strict=True)) if protocol.recording else {}
        units = misfits | of_beat | alternans | ({"refractory_period": "ms"} if protocol.cycle_length else {})
        units |= {
            name + _suffix(interval): unit for interval in self._intervals for name, unit in of_beat.items()
        }
        return units | ({"restitution_slope": "1"} if len(self._intervals) > 1 else {})

    def unit(self, biomarker: str) -> str | None:
        name, at, interval = biomarker.partition(_AT)
        return self.units.get(family(name) + at + interval)

    @property
    def standard(self) -> list[str]:
        """What is measured when nothing is named. It costs no further simulation."""
        if self.protocol.recording:
            return list(MISFITS)
        special = [name for name in ("cycle_length", "restitution_slope") if name in self.units]
        return [*STANDARD, *special, *(f"apd90{_suffix(interval)}" for interval in self._intervals)]

    @property
    def last_beat_ms(self) -> float:
        """How long the measured beat is followed; for a spontaneous one, in traces."""
        protocol = self.protocol
        if protocol.times:
            return protocol.duration - protocol.times[-1] if protocol.duration else 1000.0
        return protocol.cycle_lengths[-1] if protocol.cycle_lengths else protocol.cycle_length or 3000.0

    def run(
        self, points: FloatArray, biomarkers: Sequence[str], traces: Mapping[str, FloatArray]
    ) -> tuple[dict[str, Measured], dict[str, Trace]]:
        """Return each biomarker's values and statuses, and each variable at given times of the last beat.

        A run that may have amplified the solver's errors is done again, more finely, until it is confirmed.
        """
        extended = self.dosing.extend(points)
        acting = extended[
            :, [each.parameter for each in self.solver.model.changes if each.parameter is not None]
        ]
        if len(points) > 1 and (acting == acting[0]).all():  # Such as the control among doses of a drug.
            one, trace = self.run(points[:1], biomarkers, traces)
            rows = np.zeros(len(points), dtype=int)
            return (
                {name: (values[rows], status[rows]) for name, (values, status) in one.items()},
                {name: Trace(each.time_ms, each.values[rows]) for name, each in trace.items()},
            )
        points = extended
        result = self._attempt(points, biomarkers, traces, self.tolerance)
        rows = np.flatnonzero(result.sensitive)
        apd, end = result.apd[rows], result.end[rows]
        for finer in _REFINEMENTS:
            if len(rows) == 0:
                break
            again = self._attempt(points[rows], biomarkers, traces, max(self.tolerance * finer, 1e-11))
            result.overwrite(rows, again)
            moved = (np.abs(again.apd - apd) > _CONFIRMED_MS).any(axis=1)
            moved |= again.apd.all(axis=1) & (self.solver.drift(end, again.end) > _CONFIRMED_SHARE)
            rows, apd, end = rows[moved], again.apd[moved], again.end[moved]
        for values, status in result.measured.values():
            values[rows], status[rows] = np.nan, IRREPRODUCIBLE
        return result.measured, result.traces

    def pacer(
        self, points: FloatArray, biomarkers: Sequence[str], traces: Sequence[str], tolerance: float
    ) -> Pacer:
        """Return a pacer that records what these biomarkers and traces need."""
        needs_calcium = any(family(name.partition(_AT)[0]) in CALCIUM_UNITS for name in biomarkers)
        calcium = self._probe(self.solver.model.calcium or "") if needs_calcium else None
        probes = [*map(self._probe, traces), *filter(None, [calcium])]
        watched = list(dict.fromkeys([VOLTAGE, *(state for probe in probes for state in probe.states)]))
        return Pacer(self.solver, points, self.pulse, tolerance, watched, calcium)

    def _attempt(
        self,
        points: FloatArray,
        biomarkers: Sequence[str],
        traces: Mapping[str, FloatArray],
        tolerance: float,
    ) -> _Attempt:
        pacer = self.pacer(points, biomarkers, list(traces), tolerance)
        outcomes, derived = self._perform(pacer, biomarkers)
        measured = {}
        for biomarker in biomarkers:
            name, at, interval = biomarker.partition(_AT)
            outcome = outcomes[at + interval]
            values = derived[name] if name in derived else outcome.measure(name)
            reason = np.where(
                outcome.status == OK, _REASONS.get(family(name), NO_REPOLARISATION), outcome.status
            )
            measured[biomarker] = values, np.where(np.isfinite(values), OK, reason)
        last = outcomes[""]
        start, length = last.beat.start_ms, np.subtract(last.beat.end_ms, last.beat.start_ms)
        sampled = {
            name: self._probe(name).sample(last.sweep, points, start, time) for name, time in traces.items()
        }
        within = {
            name: np.where(time <= length[:, None] + 1e-9, sampled[name], np.nan)
            for name, time in traces.items()
        }
        return _Attempt(
            measured,
            {name: Trace(time, within[name]) for name, time in traces.items()},
            np.any(
                [np.broadcast_to(outcome.sensitive, len(points)) for outcome in outcomes.values()], axis=0
            ),
            np.nan_to_num(np.column_stack([outcome.measure("apd90") for outcome in outcomes.values()])),
            last.after,
        )

    def _perform(
        self, pacer: Pacer, biomarkers: Sequence[str]
    ) -> tuple[dict[str, Outcome], dict[str, FloatArray]]:
        """Return the outcomes by their suffix, and the biomarkers that are not of one beat."""
        protocol = self.protocol
        if protocol.spontaneous:
            outcome, cycle_length = beat_freely(pacer, protocol.duration or 20_000.0)
            return {"": outcome}, {"cycle_length": np.where(outcome.status == OK, cycle_length, np.nan)}
        if protocol.times:
            cells = pacer.pace(
                pacer.rest(pacer.start(), protocol.times[0]), np.diff(protocol.times), steady=False
            )
            return {"": pacer.record(cells, self.last_beat_ms)[1]}, {}
        return self._dynamic(pacer) if protocol.cycle_lengths else self._steady(pacer, biomarkers)

    def _dynamic(self, pacer: Pacer) -> tuple[dict[str, Outcome], dict[str, FloatArray]]:
        cells, outcomes = pacer.start(), {}
        for cycle_length in self._intervals:
            train = pace_steadily(pacer, cells, cycle_length, self.until)
            cells, outcomes[_suffix(cycle_length)] = train.after_last, train.outcome
        apd = [outcome.measure("apd90") for outcome in outcomes.values()]
        diastolic = [
            cycle_length - duration for cycle_length, duration in zip(self._intervals, apd, strict=True)
        ]
        slope = np.where(cells.alive, steepest_slope(diastolic, apd), np.nan)
        return outcomes | {"": train.outcome}, {"restitution_slope": slope}

    def _steady(
        self, pacer: Pacer, biomarkers: Sequence[str]
    ) -> tuple[dict[str, Outcome], dict[str, FloatArray]]:
        cycle_length = self.last_beat_ms
        train = pace_steadily(pacer, pacer.start(), cycle_length, self.until)
        length = max(cycle_length, 1000.0)
        premature = [premature_beat(pacer, train, interval, length) for interval in self._intervals]
        derived = {}
        if len(premature) > 1:
            repolarised = train.outcome.beat.repolarisation_ms(90)
            diastolic = [
                s2 + o.beat.upstroke_ms - repolarised
                for s2, o in zip(self._intervals, premature, strict=True)
            ]
            derived["restitution_slope"] = steepest_slope(diastolic, [o.measure("apd90") for o in premature])
        if "refractory_period" in biomarkers:
            derived["refractory_period"] = refractory_period(pacer, train, cycle_length)
        return dict(zip(map(_suffix, self._intervals), premature, strict=True)) | {"": train.outcome}, derived

    @property
    def _intervals(self) -> Sequence[float]:
        return self.protocol.cycle_lengths or self.protocol.s2 or ()

    @property
    def until(self) -> int | SteadyState:
        steady = self.protocol.steady_state
        return SteadyState() if steady is True else steady or self.protocol.beats or 50

    def _probe(self, name: str) -> Probe:
        return Probe.of(self.solver.system, name)


def sample_times(length_ms: float, dt_ms: float) -> FloatArray:
    """Return i * dt, up to and including the end."""
    return dt_ms * np.arange(math.floor(length_ms / dt_ms + 1e-9) + 1, dtype=float)


def _suffix(interval_ms: float) -> str:
    return f"{_AT}{interval_ms:.10g}"
