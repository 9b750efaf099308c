"""Activation maps with uncertainty, from times at a few electrodes (Coveney et al. 2020)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError
from cardiuq.core.seeds import stream
from cardiuq.fields.kriging import Kriging, Readings
from cardiuq.fields.matern import Matern
from cardiuq.fields.settings import MapSettings
from cardiuq.fields.tuning import Tuner
from cardiuq.geometry.locate import Locator
from cardiuq.geometry.mesh import Mesh
from cardiuq.geometry.remesh import Coarsening
from cardiuq.gp.threads import one_thread

FEWEST_SITES, MOST_READINGS, MOST_INTERVALS = 5, 5000, 50
OFF_SURFACE_MM = 10.0
_MOST_NODES, _CANDIDATES, _DRAWS = 10_000, 600, 400


@dataclass(frozen=True, eq=False)
class ActivationMap:
    """A posterior over the surface. `step` counts the `intervals`, from a steady beat's infinite one down.

    Values over nodes are NaN on pieces of the mesh that have no site.
    """

    working: Coarsening
    prior: Matern
    choices: dict[str, Any]
    """The `length` in mm, the `smoothness`, and whether the map may slope across `open_rims`."""
    kriging: Kriging
    sites: Any
    """Each site's weights on the working mesh's nodes."""
    intervals: FloatArray
    order: np.ndarray
    """The given row of each of the kriging's readings."""

    def mean(self, step: int = 0) -> FloatArray:
        return self._on_mesh(self.kriging.mean(self._columns, step))

    def sd(self, step: int = 0) -> FloatArray:
        """Return the standard deviation of the true time. A new measurement adds its own error."""
        variance = self._prior_variance - self.kriging.explained(self._columns, step)
        return self._on_mesh(np.sqrt(np.maximum(variance, 0)))

    @one_thread()
    def predict(self, points: ArrayLike, step: int = 0) -> tuple[FloatArray, FloatArray]:
        """Return the mean and standard deviation of a new reading at (n, 3) points, with its error."""
        places = _places(self.working, np.asarray(points, dtype=float))
        columns, kriging = places @ self._columns, self.kriging
        variance = kriging.variance * self.prior.variance(places) - kriging.explained(columns, step)
        return kriging.mean(columns, step), np.sqrt(np.maximum(variance, 0) + kriging.noise.mean())

    def sample(self, count: int, rng: np.random.Generator, step: int = 0) -> FloatArray:
        """Return (n_nodes, count) maps. They are smooth fields, and need not look like a wave."""
        return self._on_mesh(self._draws(count, rng, step))

    def velocity(self, step: int = 0, *, seed: int = 1) -> FloatArray:
        """Return the 5%, 50% and 95% points of one over the gradient's size, (n_nodes, 3) in mm/ms."""
        mesh, draws = self.working.mesh, self._draws(_DRAWS, stream(seed, "velocity", step), step)
        speeds = 1 / np.maximum([np.linalg.norm(mesh.gradient(each), axis=1) for each in draws.T], 1e-9)
        return self._on_mesh(np.quantile(speeds, [0.05, 0.5, 0.95], axis=0).T)

    def cross_validation(self) -> tuple[FloatArray, FloatArray]:
        """Return each reading's mean and standard deviation as foreseen without its site, in their order."""
        (errors, variances), back = self.kriging.left_out(), np.argsort(self.order)
        return (self.kriging.readings.times - errors)[back], np.sqrt(variances)[back]

    @one_thread()
    def next_sites(self, count: int, step: int = 0) -> FloatArray:
        """Return (count, 3) points, each of which most lowers the map's mean variance after those before."""
        mesh, kriging = self.working.mesh, self.kriging
        areas = np.cumsum(mesh.masses * self._reached)
        nodes = np.unique(np.searchsorted(areas, (np.arange(_CANDIDATES) + 0.5) / _CANDIDATES * areas[-1]))
        covariance = kriging.variance * self.prior.among(self._nodes[nodes])
        covariance -= kriging.explained(self._columns[nodes], step, joint=True)
        chosen = []
        for _ in range(count):
            spread = covariance.diagonal() + kriging.noise.mean()
            chosen.append(best := (np.square(covariance).sum(axis=0) / spread).argmax())
            covariance = covariance - np.outer(covariance[best], covariance[best]) / spread[best]
        return mesh.points[nodes[chosen]]

    @one_thread()
    def _draws(self, count: int, rng: np.random.Generator, step: int) -> FloatArray:
        """Correct draws from the prior by what they would have shown (Matheron's rule)."""
        kriging, readings = self.kriging, self.kriging.readings
        seen = np.sqrt(kriging.noise)[:, None] * rng.normal(size=(len(readings.site), count))
        latest: Any = 0.0
        for index in range(readings.levels.shape[1]):
            kept = kriging.link * bool(index)
            latest = kept * latest + np.sqrt((1 - kept**2) * kriging.variance) * self.prior.sample(count, rng)
            rows = readings.step == index
            seen[rows] += self.sites[readings.site[rows]] @ latest
            if index == step:
                wanted = latest
        return wanted + kriging.mean(self._columns, step, readings.times[:, None] - seen)

    def _on_mesh(self, values: FloatArray) -> FloatArray:
        fine = self.working.to_fine @ values
        fine[self.working.to_fine @ self._reached < 0.5] = np.nan
        return fine

    @cached_property
    def _reached(self) -> FloatArray:
        pieces = self.working.mesh.pieces()
        return np.isin(pieces, pieces[self.sites.indices]).astype(float)

    @cached_property
    def _nodes(self) -> Any:
        return sparse.eye_array(self.working.mesh.n_nodes, format="csr")

    @cached_property
    def _columns(self) -> FloatArray:
        return self.prior.columns(self.sites)

    @cached_property
    def _prior_variance(self) -> FloatArray:
        return self.kriging.variance * self.prior.variance(self._nodes)


@one_thread()
def fit_activation(
    mesh: Mesh,
    points: ArrayLike,
    times: ArrayLike,
    *,
    sd: ArrayLike = 0.0,
    intervals: ArrayLike | None = None,
    settings: MapSettings | None = None,
) -> ActivationMap:
    """Fit (n,) times in ms at (n, 3) points in mm. `sd` is the known timing error; more may be learned.

    `intervals` gives each reading's S1-S2 interval. Neighbouring ones are linked as an AR(1) series.
    """
    settings, points, times = settings or MapSettings(), np.asarray(points, float), np.asarray(times, float)
    intervals = np.full(times.shape, np.inf) if intervals is None else np.asarray(intervals, float)
    check_readings(points, times, intervals)
    pacing, step = np.unique(-intervals, return_inverse=True)
    # In a shuffled order, the first sites are a fair sample on which to tune.
    positions, site = np.unique(points, axis=0, return_inverse=True)
    shuffle = stream(0, "sites").permutation(len(positions))
    site = np.argsort(shuffle)[site.ravel()]
    order = np.lexsort((times, step, site))
    readings = Readings(site[order], step[order], times[order], np.broadcast_to(sd, len(times))[order] ** 2.0)
    working = Coarsening.to_at_most(mesh, _MOST_NODES)
    sites = _places(working, positions[shuffle])
    tuner = Tuner(working.mesh, sites, settings)

    def fitted(readings: Readings) -> ActivationMap:
        return ActivationMap(working, *tuner.best(readings), sites, -pacing, order)

    found = fitted(readings)
    if not settings.position_sd:
        return found
    # To first order, a misplaced electrode errs by the map's slope times its distance.
    means = (found.kriging.mean(found._columns, index) for index in range(len(pacing)))
    slopes = np.array([sites @ np.square(working.mesh.gradient(mean)).sum(axis=1) for mean in means])
    extra = settings.position_sd**2 * slopes[readings.step, readings.site]
    return fitted(replace(readings, known=readings.known + extra))


def check_readings(points: FloatArray, times: FloatArray, intervals: FloatArray) -> None:
    step = np.unique(intervals, return_inverse=True)[1]
    if times.ndim != 1 or points.shape != (len(times), 3) or intervals.shape != times.shape:
        raise InputError("Give three coordinates, a time and any interval for each reading.")
    if not (np.isfinite(points).all() and np.isfinite(times).all() and (intervals > 0).all()):
        raise InputError("Some positions, times or intervals are not numbers. Leave those readings out.")
    if len(times) > MOST_READINGS or step.max(initial=0) >= MOST_INTERVALS:
        raise InputError(f"A map takes at most {MOST_READINGS:,} readings at {MOST_INTERVALS} intervals.")
    counts = [len(np.unique(points[step == each], axis=0)) for each in np.unique(step)]
    if max(counts, default=0) < FEWEST_SITES or min(counts) < 2:
        raise InputError(f"A map needs {FEWEST_SITES} sites, and two at every interval. Add readings.")


def _places(working: Coarsening, points: FloatArray) -> Any:
    fine = working.fine
    weights = Locator(fine.points, fine.triangles).weights(points)
    distances = np.linalg.norm(weights @ fine.points - points, axis=1)
    if distances.max() > OFF_SURFACE_MM:
        place = ", ".join(f"{at:g}" for at in points[distances.argmax()])
        raise InputError(
            f"The site at ({place}) is {distances.max():.3g} mm from the surface. Give positions in mm and "
            f"in the mesh's own frame, and leave out any more than {OFF_SURFACE_MM:g} mm from it."
        )
    return weights @ working.to_fine
