"""Pacing single cells, for the tissue to start from."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cardiuq.cell.pacing import Pacer
from cardiuq.cell.settings import CellSettings
from cardiuq.cell.solver import Solver
from cardiuq.compiler.equations import TIME, Pulse
from cardiuq.compiler.model import CellModel
from cardiuq.core.errors import InputError
from cardiuq.tissue.constants import Value
from cardiuq.tissue.settings import Prepace

_CHUNK = 4096


class Prepacer:
    """Paces one cell for each different set of constants in the tissue."""

    def __init__(self, model: CellModel, settings: Prepace, baseline: Sequence[Value]) -> None:
        self._model, self._settings, self._n_parameters = model, settings, len(baseline)
        typical = [float(np.max(value)) or 1.0 for value in baseline]
        self._is_own = settings.stimulus is None and model.stimulus_rate(typical) != 0
        self._pulse = Pulse(0.4 * model.range.span, 1.0, None)
        if settings.stimulus:
            self._pulse = Pulse(settings.stimulus.amplitude, settings.stimulus.duration, None)
        elif self._is_own and model.stimulus.pulse:
            self._pulse = model.stimulus.pulse
        if settings.cycle_length <= self._pulse.duration:
            raise InputError(
                f"This is no longer than the stimulus, {self._pulse.duration:g} ms. Give every time in ms.",
                key=("simulator", "prepace", "cycle_length"),
            )

    @cached_property
    def solver(self) -> Solver:
        return Solver(self._model, self._n_parameters, not self._is_own)

    def states(self, parameters: Sequence[Value]) -> dict[str, Value] | None:
        """Return each state one cycle after the last stimulus, or None if a cell could not be solved."""
        columns = np.broadcast_arrays(np.zeros(1), *parameters)
        kinds, kind_of = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
        names, ends = self.solver.states, []
        for first in range(0, len(kinds), _CHUNK):
            tolerance = CellSettings.model_fields["tolerance"].default
            pacer = Pacer(self.solver, kinds[first : first + _CHUNK, 1:], self._pulse, tolerance)
            cells = pacer.pace(pacer.start(), np.full(self._settings.beats, self._settings.cycle_length))
            if not cells.alive.all():
                return None
            ends.append(cells.memory[:, : len(names)])
        return {
            str(name): float(values[0]) if len(values) == 1 else values[kind_of.ravel()]
            for name, values in zip(names, np.concatenate(ends).T, strict=True)
            if name != TIME
        }
