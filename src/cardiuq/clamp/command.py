"""The command voltage of one sweep, and the steps that follow it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cardiuq.cell.recorded_traces import CLOSE_MS
from cardiuq.cell.signal_files import read_signal
from cardiuq.clamp.settings import SWEEP, ActionPotential, ClampProtocol, Segment, Sine
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.errors import InputError, under
lazy from cardiuq.cell.library import load_model
lazy from cardiuq.cell.settings import CellSettings
lazy from cardiuq.cell.simulator import CellSimulator

MAX_STEPS = 20_000_000
_JUMP_MV = 1.0
_UPSTROKE_MV, _UPSTROKE_MS = 5.0, 0.5
"""A waveform counts as jumping wherever it is about to move so far in so short a time."""


@dataclass(frozen=True, eq=False)
class Piece:
    """Straight lines between `corners`, (2, n) times from its start and voltages, plus any sines."""

    start_ms: float
    end_ms: float
    corners: FloatArray
    sines: tuple[Sine, ...] = ()
    measured: bool = False

    @property
    def is_constant(self) -> bool:
        return not self.sines and np.ptp(self.corners[1]) == 0

    def at(self, time_ms: FloatArray) -> FloatArray:
        since = time_ms - self.start_ms
        waves = (sine.amplitude * np.sin(sine.omega * since + sine.phase) for sine in self.sines)
        return sum(waves, np.interp(since, *self.corners))


@dataclass(frozen=True, eq=False)
class Steps:
    """Step i begins at the voltage `start_mv[i]`, and has `middle_mv[i]` half-way through."""

    length_ms: FloatArray
    start_mv: FloatArray
    middle_mv: FloatArray
    exact: BoolArray
    sampled: IntArray
    """The step that begins at each sample."""

    @cached_property
    def stretches(self) -> IntArray:
        """Rows of a first step, a last, and whether they are equal steps at one voltage."""
        same = (np.diff(self.length_ms) == 0) & (np.diff(self.start_mv) == 0)
        firsts = np.flatnonzero(np.r_[True, np.diff(self.exact) | (self.exact[1:] & ~same)])
        return np.column_stack([firsts, np.r_[firsts[1:], len(self.exact)], self.exact[firsts]])


@dataclass(frozen=True, eq=False)
class Command:
    """Each piece begins as the last ends, and owns the instant at which it begins."""

    holding_mv: float
    pieces: list[Piece]

    @property
    def length_ms(self) -> float:
        return self.pieces[-1].end_ms

    @property
    def measured(self) -> Piece:
        return next((piece for piece in self.pieces if piece.measured), self.pieces[-1])

    def _cuts(self, time_ms: FloatArray) -> Iterator[tuple[Piece, slice]]:
        cuts = [
            0,
            *np.searchsorted(time_ms, [piece.end_ms - CLOSE_MS for piece in self.pieces[:-1]]),
            len(time_ms),
        ]
        return zip(self.pieces, map(slice, cuts, cuts[1:], strict=False), strict=True)

    def rows_of(self, wanted: Piece, time_ms: FloatArray) -> slice:
        return next(rows for piece, rows in self._cuts(time_ms) if piece is wanted)

    def at(self, time_ms: FloatArray) -> FloatArray:
        return np.concatenate([piece.at(time_ms[rows]) for piece, rows in self._cuts(time_ms)])

    def masked(self, time_ms: FloatArray, mask_ms: float) -> BoolArray:
        """Say which samples lie within so long after a jump."""
        jumps, before = [-np.inf], self.holding_mv
        for piece in self.pieces:
            first, last = piece.at(np.array([piece.start_ms, piece.end_ms]))
            jumps += [piece.start_ms] * bool(abs(first - before) >= _JUMP_MV)
            times, voltages = piece.corners[:, piece.corners[0] < piece.end_ms - piece.start_ms]
            moves = np.abs(np.interp(times + _UPSTROKE_MS, *piece.corners) - voltages)
            jumps, before = jumps + (piece.start_ms + times[moves >= _UPSTROKE_MV]).tolist(), last
        latest = np.array(jumps)[np.searchsorted(jumps, time_ms + CLOSE_MS) - 1]
        return time_ms < latest + mask_ms - CLOSE_MS

    def steps(self, time_ms: FloatArray, max_step_ms: float, *, is_linear: bool) -> Steps:
        """Stop at every sample and corner. Only a linear model at a constant voltage takes long steps."""
        columns, sampled, n_steps = [], [], 0
        for piece, rows in self._cuts(time_ms):
            exact, samples = is_linear and piece.is_constant, np.maximum(time_ms[rows], piece.start_ms)
            stops = np.sort(np.r_[samples, piece.start_ms + piece.corners[0, :-1]])
            stops = stops[
                (np.diff(stops, prepend=-np.inf) > CLOSE_MS) & (stops < piece.end_ms - CLOSE_MS / 2)
            ]
            gaps = np.diff(stops, append=piece.end_ms)
            parts = (
                np.ones(len(gaps), int) if exact else np.ceil(gaps / max_step_ms - 1e-6).astype(int).clip(1)
            )
            if n_steps + parts.sum() > MAX_STEPS:
                raise InputError(f"A sweep may take {MAX_STEPS:,} steps. Raise `max_step` or `dt`.")
            firsts = np.cumsum(parts) - parts
            length = np.repeat(np.round(gaps / parts, 9), parts)
            starts = np.repeat(stops, parts) + (np.arange(len(length)) - np.repeat(firsts, parts)) * length
            sampled.append(n_steps + firsts[np.searchsorted(stops, samples + CLOSE_MS) - 1])
            columns.append(
                (length, piece.at(starts), piece.at(starts + length / 2), np.full(len(length), exact))
            )
            n_steps += len(length)
        length, start, middle, exact_steps = map(np.concatenate, zip(*columns, strict=True))
        return Steps(length, start, middle, exact_steps, np.concatenate(sampled))


def commands(protocol: ClampProtocol, folder: Path) -> list[Command]:
    """Return the command of each sweep."""
    segments, shapes = protocol.segments or PRESETS[str(protocol.preset)](), {}
    for index, segment in enumerate(segments):
        with under("segments", index):
            if segment.waveform:
                signal = read_signal(segment.waveform, folder, "mV")
                if not np.isfinite(signal.values).all() or not 1 < np.abs(signal.values).max() <= 1000:
                    raise InputError(
                        "A waveform needs every sample, in mV. Fill any gaps, or give a `scale`."
                    )
                times = signal.time_ms - signal.time_ms[0]
                shapes[index] = np.array(
                    [np.r_[times, 2 * times[-1] - times[-2]], np.pad(signal.values[0], (0, 1), "edge")]
                )
            elif segment.action_potential:
                shapes[index] = _action_potential(segment.action_potential, folder)
    return [_command(protocol, segments, shapes, value) for value in protocol.sweeps or [0.0]]


def _command(
    protocol: ClampProtocol, segments: list[Segment], shapes: dict[int, FloatArray], swept: float
) -> Command:
    pieces, now, holding = [], 0.0, protocol.holding
    for index, segment in enumerate(segments):
        duration, voltage = (swept if each == SWEEP else each for each in (segment.duration, segment.voltage))
        corners = shapes.get(index)
        if corners is None:
            corners = np.array(
                [[0, duration], [voltage, voltage if segment.to is None else segment.to]], float
            )
        length = float(corners[0, -1] if duration is None else duration)
        holding = float(corners[1, 0]) if holding is None else holding
        start = now if segment.start is None or abs(segment.start - now) < 100 * CLOSE_MS else segment.start
        if start < now or length < 100 * CLOSE_MS:
            problem = f"begins before the last has ended, at {now:g} ms" if start < now else "has no duration"
            raise InputError(f"This segment {problem}. Correct its timing.", key=("segments", index))
        if start > now:
            pieces.append(Piece(now, start, np.array([[0, start - now], [holding, holding]])))
        corners = corners[:, : np.searchsorted(corners[0], length) + 1]
        pieces.append(
            Piece(start, now := round(start + length, 9), corners, tuple(segment.sines), segment.measure)
        )
    assert holding is not None
    return Command(holding, pieces)


def _action_potential(settings: ActionPotential, folder: Path) -> FloatArray:
    try:
        model = load_model(settings.model, folder)
        traces = {"variables": [model.voltage.variable], "dt": 0.1}
        paced = {"cycle_length": settings.cycle_length, "beats": settings.beats, "traces": traces}
        cell = CellSettings.model_validate({"model": settings.model, "protocols": {"paced": paced}})
        runs = CellSimulator(cell, {}, ["apd90"], folder).run(np.empty((1, 0)))
    except InputError as error:
        raise InputError(str(error), key=("action_potential",)) from None
    if not runs.ok[0] or model.range.unit != "mV":
        problem = "its voltage is not in mV" if runs.ok[0] else runs.status[0]
        raise InputError(f"This cell gives no action potential to use: {problem}.", key=("action_potential",))
    [trace] = runs.traces.values()
    return np.array([trace.time_ms, trace.values[0]])


def _steps(*pairs: tuple[float, float]) -> list[Segment]:
    return [Segment(voltage=voltage, duration=duration) for voltage, duration in pairs]


def _sine_wave() -> list[Segment]:
    """Beattie et al. (2018), doi:10.1113/JP275733."""
    waves = ((54, 0.007), (26, 0.037), (10, 0.19))
    sines = [Sine(amplitude=size, omega=omega, phase=500 * omega) for size, omega in waves]
    before = _steps((-80, 250.1), (-120, 50), (-80, 200), (40, 1000), (-120, 500), (-80, 1000))
    return [*before, Segment(voltage=-30, duration=3500, sines=sines), *_steps((-120, 500), (-80, 999.9))]


def _staircase() -> list[Segment]:
    """Lei et al. (2019), doi:10.1016/j.bpj.2019.07.029."""
    up = [top - drop for top in range(-40, 41, 20) for drop in (0, 20)]
    return [
        *_steps((-80, 250), (-120, 50)),
        Segment(voltage=-120, to=-80, duration=400),
        *_steps((-80, 200), (40, 1000), (-120, 500), (-80, 1000)),
        *_steps(*((voltage, 500) for voltage in [*up, *up[-2::-1]])),
        *_steps((-80, 1000), (40, 500), (-70, 10)),
        Segment(voltage=-70, to=-110, duration=100),
        *_steps((-120, 390), (-80, 500)),
    ]


PRESETS: dict[str, Callable[[], list[Segment]]] = {"sine_wave": _sine_wave, "staircase": _staircase}
