"""One clamp protocol on one current: its traces, their misfit, and their summaries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from cardiuq.cell.chains import keys_of
from cardiuq.cell.drug import Dosing
from cardiuq.cell.recorded_traces import sample_grid
from cardiuq.clamp import summaries
from cardiuq.clamp.command import Command, Steps, commands
from cardiuq.clamp.current import Current
from cardiuq.clamp.kernel import Kernel, table_of
from cardiuq.clamp.noise import Channels
from cardiuq.clamp.settings import ClampProtocol
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.signals import MISFITS, Recorded

AT = "_at_"
_MOST_VALUES = 8_000_000


@dataclass(frozen=True, eq=False)
class Rig:
    """What protocols of different timing share."""

    current: Current
    dosing: Dosing
    baseline: FloatArray
    rate_limits: tuple[float, float] | None
    channels: int | None
    seed: tuple[int, str]

    @cached_property
    def kernel(self) -> Kernel:
        return Kernel.of(self.current)

    @cached_property
    def noise(self) -> Channels | None:
        baseline = self.dosing.extend(self.baseline[None])[0]
        return Channels(self.current, self.channels, baseline) if self.channels else None

    @cached_property
    def _own_rates(self) -> FloatArray:
        return self.current.fastest(self.dosing.extend(self.baseline[None]))[0]

    def allows(self, points: FloatArray) -> BoolArray:
        if self.rate_limits is None:
            return np.ones(len(points), dtype=bool)
        return self.current.within(self.dosing.extend(points), self.rate_limits, self._own_rates)


@dataclass(frozen=True, eq=False)
class Experiment:
    """The `Tracer` of a clamp. The samples of its sweeps lie end to end."""

    rig: Rig
    protocol: ClampProtocol
    commands: Sequence[Command]
    times: Sequence[FloatArray]
    """Each sweep's samples, from its own start."""
    max_step_ms: float
    recorded: Recorded | None = None
    _tables: WeakKeyDictionary = field(default_factory=WeakKeyDictionary, init=False)

    @cached_property
    def steps(self) -> list[Steps]:
        is_linear, pairs = self.rig.current.is_linear, zip(self.commands, self.times, strict=True)
        return [command.steps(times, self.max_step_ms, is_linear=is_linear) for command, times in pairs]

    @cached_property
    def time_ms(self) -> FloatArray:
        starts = np.cumsum([0, *(command.length_ms for command in self.commands)])
        return np.concatenate([start + times for start, times in zip(starts, self.times, strict=False)])

    @property
    def voltage_mv(self) -> FloatArray:
        return np.concatenate([each.start_mv[each.sampled] for each in self.steps])

    @property
    def length_ms(self) -> float:
        return sum(command.length_ms for command in self.commands)

    @property
    def _mask_ms(self) -> float:
        mask, recording = self.protocol.mask, self.protocol.recording
        return (5.0 if recording and recording.file else 0.0) if mask is None else mask

    @cached_property
    def masked(self) -> BoolArray:
        return np.concatenate(
            [each.masked(at, self._mask_ms) for each, at in zip(self.commands, self.times, strict=True)]
        )

    @property
    def unit(self) -> str:
        return self.rig.current.model.equations.variables[self.rig.current.name].unit

    @cached_property
    def _sweeps(self) -> list[slice]:
        cuts = np.cumsum([0, *map(len, self.times)]).tolist()
        return list(map(slice, cuts, cuts[1:], strict=False))

    def signals(self, points: FloatArray) -> FloatArray:
        signals, (allowed, starts) = np.full((len(points), len(self.time_ms)), np.nan), self._starts(points)
        for index, (steps, rows, table) in enumerate(
            zip(self.steps, self._sweeps, self._plain_tables, strict=True)
        ):
            own, n = np.empty((len(starts[index]), len(steps.sampled))), self.rig.current.n_parameters
            if noise := self.rig.noise:
                for k, key in enumerate(keys_of(points[allowed], *self.rig.seed, index)):
                    own[k] = noise.signal(starts[index][k, :n], starts[index][k, n:-1], steps, key)
            else:
                self.rig.kernel.run(starts[index], steps, table, own)
            if allowed.all() and len(self.steps) == 1:
                signals = own
            else:
                signals[allowed, rows] = own
        signals[~np.isfinite(signals.sum(axis=1))] = np.nan
        return signals

    def sums(self, points: FloatArray, recorded: Recorded) -> FloatArray:
        if self.rig.noise:
            return np.vstack([recorded.sums(self.signals(point[None])) for point in points])
        if recorded not in self._tables:
            lags = np.split(
                recorded.lags, np.searchsorted(recorded.kept, [rows.stop for rows in self._sweeps[:-1]])
            )
            parts = zip(self.steps, self._sweeps, lags, strict=True)
            self._tables[recorded] = [
                table_of(steps, recorded.values[rows], own) for steps, rows, own in parts
            ]
        (allowed, starts), sums = self._starts(points), np.zeros((len(points), 2))
        for index, (steps, table) in enumerate(zip(self.steps, self._tables[recorded], strict=True)):
            starts[index][:, -1] = starts[index - 1][:, -1] if index else 0.0
            sums[allowed] += self.rig.kernel.run(starts[index], steps, table, np.empty((0, 0)))
        sums[~(allowed & np.isfinite(sums.sum(axis=1)))] = np.nan
        return sums

    def finer(self) -> Experiment:
        return replace(self, max_step_ms=min(self.max_step_ms, float(np.median(np.diff(self.time_ms)))) / 4)

    @cached_property
    def sampling(self) -> dict[str, Any]:
        dt_ms = float(np.median(np.diff(self.time_ms)).round(9))
        return {"holding": self.commands[0].holding_mv, "dt": dt_ms, "mask": self._mask_ms}

    def redesigned(self, changes: Mapping[str, Any]) -> Experiment:
        protocol = ClampProtocol.model_validate(self.sampling | dict(changes))
        own = commands(protocol, Path())
        times = [sample_grid(command.length_ms, protocol.dt) for command in own]
        return Experiment(self.rig, protocol, own, times, self.max_step_ms)

    @cached_property
    def units(self) -> dict[str, str]:
        """The unit of everything that can be measured."""
        of_sweep = {name: unit.format(I=self.unit) for name, unit in summaries.OF_SWEEP.items()}
        units = dict(zip(MISFITS, (self.unit, "1", "1"), strict=True)) if self.protocol.recording else {}
        if not self.protocol.sweeps:
            return units | of_sweep
        units |= summaries.OF_CURVE if len(self.protocol.sweeps) > 3 else {}
        return units | {
            name + at: unit for name, unit in (of_sweep | {"curve": "1"}).items() for at in self._suffixes
        }

    @property
    def standard(self) -> list[str]:
        if self.protocol.recording:
            return list(MISFITS)
        return [name + at for name in ("peak", "end") for at in self._suffixes]

    def measure(self, points: FloatArray, names: Sequence[str]) -> dict[str, FloatArray]:
        found = {}
        if self.recorded and set(names) & set(MISFITS):
            found = self.recorded.misfits(self.sums(points, self.recorded))
        if others := [name for name in names if name not in MISFITS]:
            size = max(_MOST_VALUES // len(self.time_ms), 8)
            parts = [
                self.summarise(self.signals(points[at : at + size]), others)
                for at in range(0, len(points), size)
            ]
            found |= {name: np.concatenate([part[name] for part in parts]) for name in others}
        return found

    def summarise(self, signals: FloatArray, names: Sequence[str]) -> dict[str, FloatArray]:
        """Return summaries of simulated or recorded traces, from the samples that a recording would keep."""
        usable = np.isfinite(self.recorded.values) if self.recorded else ~self.masked

        def of_sweep(name: str, index: int) -> FloatArray:
            command, rows = self.commands[index], self._sweeps[index]
            own = np.arange(rows.start, rows.stop)[command.rows_of(command.measured, self.times[index])]
            if not len(own := own[usable[own]]):
                return np.full(len(signals), np.nan)
            return summaries.of_sweep(name, self.time_ms[own], signals.take(own, axis=1))

        parts, found = [name.partition(AT) for name in names], {}
        if any(name == "curve" or name in summaries.OF_CURVE for name, _, _ in parts):
            curves = np.column_stack([of_sweep("peak", index) for index in range(len(self.commands))])
            with np.errstate(all="ignore"):
                if self.protocol.reversal is not None:
                    curves /= [each.measured.corners[1, 0] - self.protocol.reversal for each in self.commands]
                curves /= np.take_along_axis(curves, np.abs(curves).argmax(axis=1)[:, None], axis=1)
            found = {f"curve{at}": curve for at, curve in zip(self._suffixes, curves.T, strict=True)}
            if set(names) & set(summaries.OF_CURVE):
                found |= summaries.boltzmann(np.array(self.protocol.sweeps), curves)
        return found | {
            name + at + value: of_sweep(name, self._suffixes.index(at + value))
            for name, at, value in parts
            if name in summaries.OF_SWEEP
        }

    @property
    def _suffixes(self) -> list[str]:
        return [f"{AT}{value + 0.0:.10g}" for value in self.protocol.sweeps] or [""]

    @cached_property
    def _plain_tables(self) -> list[FloatArray]:
        return list(map(table_of, self.steps))

    def _starts(self, points: FloatArray) -> tuple[BoolArray, list[FloatArray]]:
        """Return the points that may be run, and for each sweep what they start from."""
        allowed = self.rig.allows(points)
        own, holding = self.rig.dosing.extend(points[allowed]), [each.holding_mv for each in self.commands]
        gates = {voltage: self.rig.current.steady(own, voltage) for voltage in set(holding)}
        return allowed, [
            np.ascontiguousarray(np.column_stack([own, gates[at], np.zeros(len(own))])) for at in holding
        ]
