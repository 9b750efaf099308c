"""Whether a spacing can carry a front, found by running short cables of a typical node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cardiuq.tissue.domain import Diffusivity, Domain, Grid, Values
from cardiuq.tissue.membrane import Membrane
from cardiuq.tissue.run import Stimulus
from cardiuq.tissue.stepping import Tempo
from cardiuq.tissue.survey import KICK
from cardiuq.tissue.trial import cable

# The coupling of neighbours, D / dx^2, in units of the upstroke's rate. Above the first, no front is held
# back by the grid; the second is fine enough to give the speed within about 2%.
_SAFE, _FINE = 1.0, 16.0


@dataclass(frozen=True, eq=False)
class Spacing:
    membrane: Membrane
    domain: Domain
    diffusivity: Diffusivity
    parameters: Sequence[Values]
    initial: Mapping[str, Values]
    tempo: Tempo

    def blocks(self) -> bool:
        """Say whether the spacing stops a front that finer ones carry."""
        coupling = self._coupling()
        return coupling < _SAFE and self._speed(coupling) == 0 and self._speed(_FINE) > 0

    def speed_ratio(self) -> float:
        """Return NaN if no spacing carries a front."""
        coupling = self._coupling()
        if coupling >= _FINE:
            return 1.0
        fine = self._speed(_FINE)
        return self._speed(coupling) / fine if fine else np.nan

    def _coupling(self) -> float:
        """Return the least over the directions. Where nothing conducts, there is nothing to resolve."""
        along, across = (
            _typical(values[values > 0]) if values.any() else np.inf for values in self.diffusivity.pair
        )
        spacings = self.domain.discretisation.spacings_mm()
        least = min(along, across)
        if len(spacings) == 1 and isinstance(self.domain, Grid):
            fibres = np.atleast_2d(self.diffusivity.directions)
            share = fibres[:, self.domain.discretisation.axes[0]] ** 2 / np.maximum(
                (fibres**2).sum(axis=1), 1e-300
            )
            least = along if _typical(share) > 0.5 else across
        if self.tempo.upstroke == 0 or self.domain.n_nodes == 1:
            return np.inf
        return least / float(spacings.max()) ** 2 / self.tempo.upstroke

    def _speed(self, coupling: float) -> float:
        """Return the speed for a diffusivity of 1, or 0 if the front dies."""
        rate, n_nodes = self.tempo.upstroke, 8 * int(np.ceil(max(2, 6 * coupling**0.5)))
        parameters = np.tile([_typical(values) for values in self.parameters], (n_nodes, 1))
        initial = {name: _typical(values) for name, values in self.initial.items()}
        run = cable(self.membrane, self.tempo, parameters, coupling * rate, initial)
        run.stimulate(Stimulus(np.arange(n_nodes // 4), 0.0, 1.5, KICK * self.membrane.span))
        marks, dx_mm = np.array([5 * n_nodes // 8, 7 * n_nodes // 8]), (coupling * rate) ** -0.5
        run.run(n_nodes * 100 / rate, stop_when_quiet=True, stop_when_activated=marks)
        near, far = run.beats(marks).activation_ms[:, 0]
        return float((marks[1] - marks[0]) * dx_mm / (far - near)) if far > near else 0.0


def _typical(values: Values) -> float:
    return float(np.median(values))
