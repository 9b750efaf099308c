"""Reading any variable off the states' dense output."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cardiuq.cell.curves import Curves
from cardiuq.compiler.equations import PACE, TIME, Pulse
from cardiuq.compiler.graph import Node, evaluate, reachable
from cardiuq.compiler.model import VOLTAGE, System
from cardiuq.compiler.singularities import remove_singularities
from cardiuq.core.arrays import FloatArray


@dataclass(frozen=True)
class Sweep:
    """A recorded stretch, which began `start_ms` into the protocol with `pulse`, if there is one."""

    curves: Mapping[Hashable, Curves]
    start_ms: FloatArray
    length_ms: FloatArray
    pulse: Pulse | None

    @property
    def voltage(self) -> Curves:
        return self.curves[VOLTAGE]


@dataclass(frozen=True)
class Probe:
    """One variable of a model."""

    node: Node

    @classmethod
    def of(cls, system: System, name: str) -> Probe:
        return cls(*remove_singularities([system.variables[name]]))

    @property
    def states(self) -> Sequence[Hashable]:
        """The states that must be recorded."""
        inputs = (node for node in reachable([self.node]) if node.op == "input" and not node.static)
        return [node.name for node in inputs if node.name not in (TIME, PACE)]

    def sample(
        self, sweep: Sweep, points: FloatArray, start_ms: ArrayLike, after_ms: FloatArray
    ) -> FloatArray:
        """Return (n_cells, n_times) values, with NaN where nothing was recorded."""
        voltage = sweep.voltage.sample(start_ms, after_ms)
        time = np.reshape(start_ms, (-1, 1)) + after_ms
        inputs: dict[Hashable, ArrayLike] = {i: column[:, None] for i, column in enumerate(points.T)}
        inputs |= {
            name: sweep.curves[name].sample(start_ms, after_ms) for name in self.states if name != VOLTAGE
        }
        inputs[VOLTAGE], inputs[TIME] = voltage, sweep.start_ms[:, None] + time
        inputs[PACE] = sweep.pulse.level * (time < sweep.pulse.duration) if sweep.pulse else 0.0
        return np.where(np.isnan(voltage), np.nan, evaluate([self.node], inputs)[0])

    def curves(self, sweep: Sweep, points: FloatArray) -> Curves:
        """Return the variable's own curve if it is a state, and otherwise samples 0.25 ms apart."""
        if self.node.name in sweep.curves:
            return sweep.curves[self.node.name]
        time_ms = np.arange(0, min(sweep.length_ms.max(), 10_000), 0.25)
        return Curves.through(time_ms, self.sample(sweep, points, 0.0, time_ms))
