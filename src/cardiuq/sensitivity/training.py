"""The runs that train a forward analysis's emulators, and their fitting."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError
from cardiuq.core.runs import Runs
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.design.cube import FILLS, sobol
from cardiuq.design.sequential import least_sure
from cardiuq.design.subset import spread_subset
from cardiuq.sensitivity.screen import FAILED_RUNS, Verdict, is_constant
from cardiuq.sensitivity.settings import MOST_CHAOS_RUNS, MOST_GP_RUNS, EmulatedSettings
lazy from cardiuq.emulate.binary import is_binary, unwarped
lazy from cardiuq.emulate.choice import fit_best
lazy from cardiuq.emulate.emulator import FEWEST_RUNS, Emulator, accuracy
lazy from cardiuq.emulate.polynomials import Polynomials
lazy from cardiuq.emulate.process import fit_untested
lazy from cardiuq.emulate.quadrature import Quadrature, require_few_nodes
lazy from cardiuq.emulate.selection import require_runs_for_all_terms
lazy from cardiuq.emulate.splitting import across_jump, splits

_MOST_FOR_BOTH = 2000
"""A process costs the cube of its runs, so beyond this many only one that is asked for is fitted."""
CHECKS = 64
"""Runs that validate a quadrature, whose own nodes cannot."""
_CANDIDATES_PER_RUN = 3
_CANDIDATES_PER_LATER_RUN = 40


@dataclass(frozen=True, eq=False)
class Training:
    """Emulators over the prior or, if they are given, over (m, n_parameters) `samples`."""

    space: ParameterSpace
    settings: EmulatedSettings
    seed: int
    samples: FloatArray | None = None

    def check(self, fewest: int) -> None:
        """Refuse settings that cannot work, where the analysis needs the `fewest` runs."""
        chaos = self.settings.chaos
        if chaos.quadrature:
            if self.space.dependent or self.samples is not None:
                raise InputError(
                    "Quadrature needs independent priors, and these inputs are correlated or given as "
                    "samples. Use the sparse fit.",
                    key=("chaos", "fit"),
                )
            require_few_nodes(len(self.space), chaos.degree or 1, sparse=chaos.fit == "smolyak")
            return
        if self.count < fewest:
            raise InputError(
                f"An emulator of {len(self.space)} parameters needs at least {fewest} different runs here, "
                f"not {self.count}. Raise `runs`, or set `emulator: none`.",
                key=("runs",),
            )
        if self.settings.rounds > 1 and min(self.sizes[0] // 8, *self.sizes) < 1:
            raise InputError(f"{self.count} runs are too few for so many rounds. Lower it.", key=("rounds",))
        if chaos.fit == "least_squares" and self.settings.emulator != "gp":
            require_runs_for_all_terms(self.sizes[0], len(self.space), chaos.degree)

    @cached_property
    def count(self) -> int:
        if self.settings.chaos.quadrature:
            return len(self.quadrature.nodes) + CHECKS
        most = MOST_GP_RUNS if self.settings.emulator == "gp" else MOST_CHAOS_RUNS
        wanted = self.settings.runs or min(max(400, 20 * len(self.space)), most)
        return wanted if self.samples is None else min(wanted, len(self._distinct))

    @property
    def sizes(self) -> list[int]:
        """The runs of each round."""
        later = self.settings.rounds - 1
        each = self.count // 2 // later if later else 0
        return [self.count - later * each] + [each] * later

    @property
    def filled(self) -> slice:
        """The runs that are spread as the inputs are."""
        return slice(-CHECKS, None) if self.settings.chaos.quadrature else slice(self.sizes[0])

    @cached_property
    def polynomials(self) -> Polynomials:
        return Polynomials.of(self.space)

    @cached_property
    def quadrature(self) -> Quadrature:
        chaos = self.settings.chaos
        return Quadrature(self.polynomials, chaos.degree or 1, sparse=chaos.fit == "smolyak")

    @cached_property
    def _distinct(self) -> FloatArray:
        """The different samples, in random order."""
        assert self.samples is not None
        return stream(self.seed, "training samples").permutation(np.unique(self.samples, axis=0))

    def design(self, runs: Runs | None) -> FloatArray:
        """Return the first round's points or, after some `runs`, the next round's."""
        space, rng = self.space, stream(self.seed, "training", len(runs or ()))
        if runs is not None and len(runs):
            return self._refined(runs, rng)
        if self.settings.chaos.quadrature:
            checks = space.from_unit(sobol(CHECKS, len(space), rng))
            return np.vstack([space.from_scaled(self.quadrature.nodes), checks])
        if self.samples is None:
            return space.from_unit(
                FILLS[self.settings.design or "latin_hypercube"](self.sizes[0], len(space), rng)
            )
        candidates = self._distinct[: _CANDIDATES_PER_RUN * self.sizes[0]]
        return candidates[spread_subset(space.to_scaled(candidates), self.sizes[0])]

    def _refined(self, runs: Runs, rng: np.random.Generator) -> FloatArray:
        if len(runs) not in np.cumsum(self.sizes)[:-1]:
            raise ValueError(f"No round follows {len(runs)} runs; the rounds have {self.sizes}.")
        space, n = self.space, self.sizes[1]
        if self.samples is None:
            candidates = space.from_unit(sobol(_CANDIDATES_PER_LATER_RUN * n, len(space), rng))
        else:
            done = set(map(bytes, runs.points))
            candidates = np.array(
                [
                    row
                    for row in self._distinct[: len(runs) + _CANDIDATES_PER_LATER_RUN * n]
                    if bytes(row) not in done
                ]
            )
        x, doubt = space.to_scaled(candidates), np.zeros(len(candidates))
        for name, y in zip(runs.outputs, runs.values.T, strict=True):
            y = y[np.isfinite(y)]
            if len(y) >= FEWEST_RUNS and not is_constant(y):
                doubt += np.minimum(self.fit(runs, name, quick=True).predict(x)[1] / y.var(), 1)
        return candidates[least_sure(x, doubt, space.to_scaled(runs.points), n)]

    def options(self, n: int) -> dict[str, Any]:
        """Return the arguments of `fit_best` for `n` runs."""
        settings = self.settings
        kind = "pce" if settings.emulator == "auto" and n > _MOST_FOR_BOTH else settings.emulator
        return {
            "kind": kind,
            "kernel": settings.kernel or ("matern52" if n > _MOST_FOR_BOTH // 2 else None),
            "polynomials": None if kind == "gp" or self.samples is not None else self.polynomials,
            "sparse": settings.chaos.fit != "least_squares",
            "degree": settings.chaos.degree,
        }

    def judge_nodes(self, values: FloatArray) -> Verdict:
        """A quadrature needs every node."""
        if self.settings.chaos.quadrature and not np.isfinite(values[:-CHECKS]).all():
            return Verdict(
                FAILED_RUNS, "A run failed at a node, and quadrature needs all. Use the sparse fit."
            )
        return Verdict()

    def fit(self, runs: Runs, output: str, *, plain: bool = False, quick: bool = False) -> Emulator:
        """Return the emulator, of the runs that gave the output, with the least error on unseen ones.

        A `plain` one has no warp and no jump. A `quick` one is of a single kind.
        """
        x, y = self.space.to_scaled(runs.points), runs[output]
        usable = np.isfinite(y)
        if self.settings.chaos.quadrature:
            usable[:-CHECKS] = False
            return self.quadrature.emulator(y[:-CHECKS], x[usable], y[usable])
        # Later rounds go where errors are largest, so only the first shows what errors are typical.
        x, y, checked = x[usable], y[usable], np.flatnonzero(usable) < self.sizes[0]
        if len(y) < FEWEST_RUNS:
            return fit_untested(x, y, self.settings.kernel or "matern52")
        checked[:FEWEST_RUNS] = True
        rng, options = stream(self.seed, "emulator", output), self.options(len(y))
        if quick:
            options |= {
                "kernel": options["kernel"] or "matern52",
                "kind": options["kind"].replace("auto", "pce"),
            }
        options["merit"] = unwarped if plain or is_binary(y) else accuracy
        smooth = fit_best(x, y, rng, checked=checked, **options)
        if plain or not options["sparse"]:
            return smooth
        return across_jump(smooth, partial(fit_best, rng=rng, **options), rng, splits(runs.values[usable]))


def require_design(runs: Runs, space: ParameterSpace, count: int) -> None:
    if runs.parameters != space.names or len(runs) != count:
        raise ValueError(
            f"Need the design's {count} runs of {space.names}, not {len(runs)} runs of {runs.parameters}."
        )
