"""Emulators of whole traces and maps, through their principal components."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import xarray as xr

from cardiuq.core.arrays import FloatArray
from cardiuq.emulate.binary import unwarped
from cardiuq.emulate.choice import fit_best
from cardiuq.emulate.emulator import FEWEST_RUNS, Emulator, require_finite
from cardiuq.gp.threads import one_thread
lazy from cardiuq.emulate.storage import emulators_from_dataset, emulators_to_dataset


@dataclass(frozen=True, eq=False)
class Components:
    """A field of m values as `level` (m,) plus scores times `patterns` (n_components, m)."""

    level: FloatArray
    patterns: FloatArray

    @classmethod
    @one_thread()
    def of(cls, fields: FloatArray, *, lost: float = 1e-4, most: int = 20) -> Components:
        """Keep components of (n, m) fields until only the share `lost` of the variance is left, or `most`."""
        level = fields.mean(axis=0)
        _, singular, patterns = np.linalg.svd(fields - level, full_matrices=False)
        remaining = np.cumsum(singular[::-1] ** 2)[::-1]
        count = np.clip((remaining > lost * remaining[0]).sum(), 1, min(most, max(len(fields) // 4, 1)))
        return cls(level, patterns[:count])

    @one_thread()
    def scores(self, fields: FloatArray) -> FloatArray:
        return (fields - self.level) @ self.patterns.T

    @one_thread()
    def fields(self, scores: FloatArray) -> FloatArray:
        return self.level + scores @ self.patterns


@dataclass(frozen=True, eq=False)
class FieldEmulator:
    """An emulator for each component's score.

    `truncation` (m,) is the variance that the components leave out, measured on fields that had no part in
    them. `errors` (n, m) are those of the whole emulator on each run, as predicted without it.
    """

    components: Components
    emulators: Sequence[Emulator]
    truncation: FloatArray
    errors: FloatArray

    def mean(self, x: FloatArray) -> FloatArray:
        return self.components.fields(np.column_stack([each.posterior.mean(x) for each in self.emulators]))

    @one_thread()
    def predict(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance of new runs, each (n_points, m)."""
        scores = np.column_stack([each.latent_variance(x) for each in self.emulators])
        return self.mean(x), self._scale * (scores @ self.components.patterns**2 + self.truncation)

    @cached_property
    @one_thread()
    def _scale(self) -> FloatArray:
        """The scores' errors are not independent, so each place's variance is scaled until 95% lie within."""
        sd = np.column_stack([each.validation.widening * each.validation.loo_sd for each in self.emulators])
        variance = sd**2 @ self.components.patterns**2 + self.truncation + 1e-300
        return np.quantile(self.errors**2 / variance, 0.95, axis=0, method="higher") / 1.96**2

    def to_dataset(self, parameters: Sequence[str]) -> xr.Dataset:
        """Return the scores' emulators over `output`, and the rest over `place`."""
        named = {f"component_{index + 1}": each for index, each in enumerate(self.emulators)}
        return emulators_to_dataset(named, parameters).assign(
            level=("place", self.components.level),
            pattern=(("output", "place"), self.components.patterns),
            truncation=("place", self.truncation),
            error=(("checked", "place"), self.errors),
        )

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> FieldEmulator:
        return cls(
            Components(dataset["level"].values, dataset["pattern"].values),
            list(emulators_from_dataset(dataset).values()),
            dataset["truncation"].values,
            dataset["error"].values,
        )


def fit_field(
    x: FloatArray,
    fields: FloatArray,
    rng: np.random.Generator,
    *,
    lost: float = 1e-4,
    most: int = 20,
    **options: Any,
) -> FieldEmulator:
    """Fit (n, m) traces or maps at (n, n_inputs) points. The options are those of `fit_best`."""
    require_finite(x, fields)
    if len(x) < FEWEST_RUNS:
        raise ValueError(f"An emulator of a field needs at least {FEWEST_RUNS} runs, not {len(x)}.")
    components = Components.of(fields, lost=lost, most=most)
    scores = components.scores(fields)
    emulators = [fit_best(x, column, rng, merit=unwarped, **options) for column in scores.T]
    missed = scores - np.column_stack([each.validation.loo_mean for each in emulators])
    beyond = _unseen_remainders(fields, len(emulators), rng)
    errors = beyond + components.fields(missed) - components.level
    return FieldEmulator(components, emulators, np.mean(beyond**2, axis=0), errors)


def _unseen_remainders(fields: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    """Return what is left of each field by components that were found without its fifth of the runs."""
    fold, remainders = rng.permutation(len(fields)) % 5, np.empty(fields.shape)
    for rows in fold == np.arange(5)[:, None]:
        others = Components.of(fields[~rows], lost=0, most=count)
        remainders[rows] = fields[rows] - others.fields(others.scores(fields[rows]))
    return remainders
