"""Choosing the Matérn process under which some readings are likeliest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from cardiuq.fields.kriging import Kriging, Readings
from cardiuq.fields.matern import Eigenbasis, Matern, Part, Spde, Spectrum
from cardiuq.fields.settings import MapSettings
from cardiuq.geometry.mesh import Mesh

_TUNING_READINGS, _FEWEST_TUNING_SITES = 400, 30
_COLLAR = np.array([0.03, 0.1])
"""The heights of a collar's rings, over the root of the surface's area."""
_DECISIVE = 3.0
"""The gain in log likelihood for which the rims are opened."""


class Choice(NamedTuple):
    prior: Matern
    settings: dict[str, Any]
    kriging: Kriging


@dataclass(frozen=True, eq=False)
class Tuner:
    """The equation makes a map level towards a rim. A collar beyond the rim lifts that, if the data ask."""

    mesh: Mesh
    sites: Any
    settings: MapSettings

    def best(self, readings: Readings) -> Choice:
        """The length and smoothness come from the first few hundred readings, and the rest from all."""
        count = max(int(readings.site[:_TUNING_READINGS][-1]) + 1, _FEWEST_TUNING_SITES)
        some = readings.of_sites(count)
        best = self._search(some, open_rims=False)
        if self.settings.method == "spde" and self.mesh.on_rim.any():
            needed = best.kriging.log_likelihood + _DECISIVE
            if self._tried(some, **best.settings | {"open_rims": True}).kriging.log_likelihood > needed:
                best = self._search(some, open_rims=True)
        if len(some.site) == len(readings.site):
            return best
        return best._replace(kriging=Kriging.fit(readings, best.prior.among(self.sites), best.kriging))

    def _search(self, readings: Readings, open_rims: bool) -> Choice:
        tried: list[Choice] = []

        def cost(log_length: float, smoothness: int) -> float:
            tried.append(self._tried(readings, float(np.exp(log_length)), smoothness, open_rims))
            return -tried[-1].kriging.log_likelihood

        for smoothness in [self.settings.smoothness] if self.settings.smoothness else [1, 2]:
            if self.settings.length:
                cost(np.log(self.settings.length), smoothness)
            else:
                bounds = np.log([self._size_mm / 40, self._size_mm])
                minimize_scalar(cost, bounds=bounds, args=(smoothness,), options={"xatol": 0.25})
        return _likeliest(tried)

    def _tried(self, readings: Readings, length: float, smoothness: int, open_rims: bool) -> Choice:
        prior: Matern
        if self.settings.method == "eigen":
            prior = Eigenbasis(self._spectrum, length, smoothness)
        elif open_rims:
            n_nodes = self.mesh.n_nodes
            prior = Part(Spde(self._collared, length, smoothness), n_nodes, self._collared.n_nodes - n_nodes)
        else:
            prior = Spde(self.mesh, length, smoothness)
        kriging = Kriging.fit(readings, prior.among(self.sites[: readings.site.max() + 1]))
        return Choice(prior, {"length": length, "smoothness": smoothness, "open_rims": open_rims}, kriging)

    @property
    def _size_mm(self) -> float:
        return float(np.sqrt(self.mesh.areas.sum()))

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum.of(self.mesh, self.settings.modes)

    @cached_property
    def _collared(self) -> Mesh:
        return self.mesh.with_collars(_COLLAR * self._size_mm)


def _likeliest(choices: list[Choice]) -> Choice:
    return max(choices, key=lambda choice: choice.kriging.log_likelihood)
