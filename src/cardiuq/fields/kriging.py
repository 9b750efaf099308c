"""Conditioning a process on noisy times, with a level of its own for each pacing interval.

    time(place, i) = level_i + f(place, i) + error,   cov f = variance * Matérn(places) * link^|i - j|

The levels have flat priors. The error's variance is what is known of it, plus a learned `nugget`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
lazy from scipy.sparse import csr_array

from cardiuq.core.arrays import FloatArray, IntArray

_LOG_BOUNDS = [(-12.0, 20.0), (-14.0, 2.0)]
"""Of the variance and the nugget, over the variance of the times."""
_MOST_LINK = 6.0


@dataclass(frozen=True, eq=False)
class Readings:
    """For each time: its `site`, the `step` of its interval from 0 up, and its `known` error variance."""

    site: IntArray
    step: IntArray
    times: FloatArray
    known: FloatArray

    @cached_property
    def levels(self) -> FloatArray:
        return (self.step[:, None] == np.unique(self.step)).astype(float)

    def of_sites(self, count: int) -> Readings:
        rows = self.site < count
        return Readings(self.site[rows], self.step[rows], self.times[rows], self.known[rows])


@dataclass(frozen=True, eq=False)
class Kriging:
    """`among` is the Matérn covariance of the sites."""

    readings: Readings
    among: FloatArray
    variance: float
    nugget: float
    link: float

    @classmethod
    def fit(cls, readings: Readings, among: FloatArray, start: Kriging | None = None) -> Kriging:
        """Maximise the restricted likelihood."""
        scale, linked = readings.times.var() or 1.0, readings.levels.shape[1] > 1

        def at(theta: FloatArray) -> Kriging:
            return cls(readings, among, scale * np.exp(theta[0]), scale * np.exp(theta[1]), np.tanh(theta[2]))

        guess = np.array([-np.log(np.mean(among.diagonal()) - np.mean(among) + 1e-8), -4, 2.0 * linked])
        if start:
            guess[1:] = max(np.log(start.nugget / scale), -7), np.arctanh(start.link)
        bounds = np.array([*_LOG_BOUNDS, (0, _MOST_LINK * linked)])
        options = {"ftol": 1e-7, "maxiter": 50}
        found = minimize(
            lambda theta: at(theta)._cost(),
            np.clip(guess, *bounds.T),
            jac=True,
            bounds=bounds,
            options=options,
        )
        return at(found.x)

    @property
    def log_likelihood(self) -> float:
        return -float(self._solved[2] + self.readings.times @ self._weights) / 2

    @property
    def noise(self) -> FloatArray:
        """The variance of each reading's error."""
        return self.readings.known + self.nugget

    def mean(self, columns: FloatArray, step: int, times: FloatArray | None = None) -> FloatArray:
        """`columns` is the Matérn covariance of some places with the sites.

        Other `times`, (n_readings, k), give a column each.
        """
        times = self.readings.times if times is None else times
        return columns @ (self._by_site(step) @ (self._solved[0] @ times)) + self._solved[1][step] @ times

    def explained(self, columns: FloatArray, step: int, *, joint: bool = False) -> FloatArray:
        """Return what the readings take off the places' prior variance, or if `joint` their covariance."""
        (projector, estimator, _), by_site = self._solved, self._by_site(step)
        half = columns @ (by_site @ (by_site @ projector).T)
        cross = columns @ (by_site @ estimator[step]) - estimator[step] @ self._total @ estimator[step] / 2
        if joint:
            return half @ columns.T + cross + cross[:, None]
        return np.einsum("ps,ps->p", half, columns) + 2 * cross

    def left_out(self) -> tuple[FloatArray, FloatArray]:
        """Return the error and variance of each reading, as foreseen with none from its site."""
        errors, variances = np.empty((2, len(self._weights)))
        for site in np.unique(self.readings.site):
            rows = np.flatnonzero(self.readings.site == site)
            covariance = np.linalg.inv(self._solved[0][np.ix_(rows, rows)])
            errors[rows], variances[rows] = covariance @ self._weights[rows], covariance.diagonal()
        return errors, variances

    def links(self, steps: IntArray, others: IntArray | int) -> FloatArray:
        return self.link ** np.abs(np.subtract.outer(steps, others))

    def _by_site(self, step: int) -> FloatArray:
        site, weights = self.readings.site, self.variance * self.links(self.readings.step, step)
        return csr_array((weights, (site, np.arange(len(site)))), shape=(len(self.among), len(site)))

    @cached_property
    def _in_space(self) -> FloatArray:
        return self.variance * self.among[np.ix_(self.readings.site, self.readings.site)]

    @cached_property
    def _total(self) -> FloatArray:
        total = self._in_space * self.links(self.readings.step, self.readings.step)
        return total + np.diag(self.noise + 1e-11 * total.diagonal())

    @cached_property
    def _solved(self) -> tuple[FloatArray, FloatArray, float]:
        """The inverse with the levels projected out, the levels' estimator, and the log determinants."""
        upper = np.linalg.cholesky(self._total).T
        inverse, levels = lapack.dpotri(upper)[0], self.readings.levels
        inverse += np.triu(inverse, 1).T
        information = levels.T @ inverse @ levels
        estimator = np.linalg.solve(information, levels.T @ inverse)
        determinants = 2 * np.log(upper.diagonal()).sum() + np.linalg.slogdet(information)[1]
        return inverse - inverse @ levels @ estimator, estimator, determinants

    @cached_property
    def _weights(self) -> FloatArray:
        return self._solved[0] @ self.readings.times

    def _cost(self) -> tuple[float, FloatArray]:
        """Return minus the log likelihood, and its slopes in log variance, log nugget and artanh link."""
        half, step = (self._solved[0] - np.outer(self._weights, self._weights)) / 2, self.readings.step
        signal, lags = half * (self._total - np.diag(self.noise)), np.abs(step - step[:, None])
        by_link = (signal * lags).sum() / max(self.link, 1e-12) * (1 - self.link**2)
        return -self.log_likelihood, np.array([signal.sum(), self.nugget * half.trace(), by_link])
