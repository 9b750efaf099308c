"""Advancing cells one beat at a time, with parameters that may change between beats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cardiuq.cell.biomarkers import CALCIUM_UNITS, VOLTAGE_UNITS, family
from cardiuq.cell.experiment import Experiment
from cardiuq.cell.pacing import pace_steadily
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Beating:
    """Beat 0 is the last of the protocol's own. `lengths_ms` has the time from each stimulus to the next."""

    experiment: Experiment
    biomarkers: Sequence[str]
    lengths_ms: FloatArray | None = None

    def __post_init__(self) -> None:
        pulse = self.experiment.pulse
        if not (self.experiment.protocol.cycle_length and pulse):
            raise InputError("Beats follow on from steady pacing. Give their protocol a `cycle_length`.")
        for name in self.biomarkers:
            if family(name) not in VOLTAGE_UNITS | CALCIUM_UNITS:
                raise InputError(f"{name} is not a measure of one beat. Use one such as apd90.", key=("sd",))
        if self.lengths_ms is not None and not (self.lengths_ms > pulse.duration).all():
            raise InputError(
                f"Every beat needs a cycle_length, in ms, above the stimulus's {pulse.duration:g}.",
                key=("beats",),
            )

    def advance(
        self, beat: int, points: FloatArray, states: FloatArray | None, rng: object = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the states as the next stimulus begins, and this beat's biomarkers; a row for each point."""
        experiment, cycle_length = self.experiment, self.experiment.last_beat_ms
        pacer = experiment.pacer(experiment.dosing.extend(points), self.biomarkers, (), experiment.tolerance)
        cells, carried = pacer.start(), 2 * len(experiment.solver.states)
        if states is None:
            cells = pace_steadily(pacer, cells, cycle_length, experiment.until).before_last
        else:
            cells.memory[:, :carried] = states[:, :-1]
            cells = replace(cells, alive=cells.alive & np.isfinite(states).all(axis=1), time_ms=states[:, -1])
        cells, outcome = pacer.record(
            cells, cycle_length if self.lengths_ms is None else self.lengths_ms[beat]
        )
        states = np.where(
            cells.alive[:, None], np.column_stack([cells.memory[:, :carried], cells.time_ms]), np.nan
        )
        return states, np.column_stack([outcome.measure(name) for name in self.biomarkers])
