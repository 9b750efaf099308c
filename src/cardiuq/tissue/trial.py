"""Small trial runs with a tissue's own compiled step, and the proof of its steps against the cell engine."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.runs import OK
from cardiuq.tissue.domain import Values
from cardiuq.tissue.layout import lay_out
from cardiuq.tissue.membrane import Membrane
from cardiuq.tissue.ranks import Ranks
from cardiuq.tissue.recording import Recording
from cardiuq.tissue.run import Run, Stimulus
from cardiuq.tissue.stepping import Tempo, choose_steps
from cardiuq.tissue.survey import KICK, KICK_MS, Survey, survey

# The area between the two voltages of a beat, in spans times ms, is about the error of its APD. Steps are
# halved until it is below the first figure plus a share of the beat. The shortest may be some times worse.
_ERROR_MS, _ERROR_SHARE, _MOST_HALVINGS, _LENIENCE = 0.1, 3e-4, 6, 10.0
_SHORTEST_STEP_MS = 1e-4


class _Line:
    """The `Operator` of a cable, in the form that a membrane was compiled for. `coupling` is D / dx^2."""

    reach = 1

    def __init__(self, n_nodes: int, coupling: float, n_offsets: int | None) -> None:
        self.nodes, self.offsets = np.arange(n_nodes, dtype=np.int32), np.resize([-1, 1], n_offsets or 2)
        self.fixed_offsets = self.offsets if n_offsets else None
        self.weights = np.zeros((len(self.offsets), n_nodes))
        self.weights[0, 1:] = self.weights[1, :-1] = coupling

    def rows(self, start: int, stop: int) -> tuple[FloatArray, IntArray, float]:
        weights = self.weights[:, start:stop]
        return weights, np.broadcast_to(self.offsets[:, None], weights.shape), 4 * float(self.weights.max())


def cable(
    membrane: Membrane, tempo: Tempo, parameters: FloatArray, coupling: float, initial: Mapping[str, Values]
) -> Run:
    """Return a cable with a node for each row of parameters. Without coupling, every node is a probe."""
    n_nodes, scale = len(parameters), membrane.cell.model.range
    line = _Line(n_nodes, coupling, membrane.n_offsets)
    layout = lay_out(line, n_nodes, membrane.lanes, membrane.dtype, 0, 1, even=True)
    values = [each if field else each[0] for each, field in zip(parameters.T, membrane.is_field, strict=True)]
    recording = Recording(scale.excited, scale.resting, () if coupling else line.nodes)
    steps = choose_steps(tempo, layout.fastest_per_ms)
    return Run(membrane, layout, steps, values, initial, recording, Ranks(None))


def proven_tempo(membrane: Membrane, parameters: Sequence[Values]) -> tuple[Tempo, bool]:
    """Return a tempo at which lone cells beat as they do in the cell engine, and whether one was found.

    The cells are those of the nodes at which any field is least or greatest.
    """
    fields = [values for values in parameters if np.ndim(values)]
    nodes = {int(find(values)) for values in fields for find in (np.argmin, np.argmax)} or {0}
    sets = {tuple(float(np.asarray(p)[node] if np.ndim(p) else p) for p in parameters) for node in nodes}
    return _prove(membrane, tuple(sorted(sets)))


@lru_cache(maxsize=64)
def _prove(membrane: Membrane, sets: tuple[tuple[float, ...], ...]) -> tuple[Tempo, bool]:
    beats = [survey(membrane.cell, np.array(values)) for values in sets]
    tempo = membrane.tempo(beats)
    if tempo.step_ms < _SHORTEST_STEP_MS or not all(len(beat.voltage.pieces) for beat in beats):
        return tempo, False
    error = _error(membrane, tempo, beats)
    for _ in range(_MOST_HALVINGS):
        if error <= 1:
            break
        errors = {shorter: _error(membrane, shorter, beats) for shorter in tempo.shorter()}
        tempo, error = min(errors.items(), key=lambda pair: max(pair[1], 1))
    return tempo, error <= _LENIENCE


def _error(membrane: Membrane, tempo: Tempo, beats: Sequence[Survey]) -> float:
    """Return the worst cell's error, as a multiple of what is allowed."""
    cells = cable(membrane, tempo, np.array([beat.parameters for beat in beats]), 0.0, {})
    cells.stimulate(Stimulus(np.arange(len(beats)), 0.0, KICK_MS, KICK * membrane.span))
    ends_ms = [_end_ms(beat) for beat in beats]
    if cells.run(max(ends_ms)) != OK:
        return np.inf
    found, errors = cells.probes(), []
    for beat, end_ms, voltage in zip(beats, ends_ms, found.values.T, strict=True):
        times, _, exact = beat.voltage.pieces[beat.voltage.pieces[:, 0] <= end_ms, :3].T
        area = np.trapezoid(np.abs(np.interp(times, found.time_ms, voltage) - exact), times) / membrane.span
        errors.append(area / (_ERROR_MS + _ERROR_SHARE * end_ms))
    return float(np.max(errors))


def _end_ms(beat: Survey) -> float:
    """Return a time by which the first action potential is well over, or else the end of the survey."""
    times, _, voltage = beat.voltage.pieces[:, :3].T
    peak = np.maximum.accumulate(voltage)
    fallen = times[(times > KICK_MS) & (voltage < peak - 0.9 * (peak - voltage.min()))]
    return float(np.min(1.2 * fallen + 10.0, initial=times[-1]))
