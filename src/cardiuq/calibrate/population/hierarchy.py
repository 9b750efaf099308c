"""The hierarchical model: each cell has its own parameters, from a distribution that is calibrated with them.

    z[cell] ~ N(mean, diag(spread^2)),   mean ~ N(0, 1),   spread ~ |N(0, settings.spread^2)|

z are the priors' normal scores. A sweep moves the cells; redraws the mean and spread given the cells, which
is fast where the data fix each cell; and moves both together (Yu and Meng 2011), which is fast where they do
not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import log_ndtr, ndtri, ndtri_exp

from cardiuq.calibrate.bayes.diagnostics import Diagnostics, grown, settled
from cardiuq.calibrate.bayes.driver import Journal, State, drive
from cardiuq.calibrate.bayes.emulation import Training
from cardiuq.calibrate.bayes.forward import Direct, Forward, Function, as_simulator
from cardiuq.calibrate.bayes.measurements import Columns, require_outputs, table
from cardiuq.calibrate.bayes.result import (
    Analysis,
    chains_dataset,
    describe,
    describe_parameters,
    failure_notes,
)
from cardiuq.calibrate.bayes.settings import emulator_settings
from cardiuq.calibrate.bayes.smc import counted
from cardiuq.calibrate.bayes.target import Target, from_scores
from cardiuq.calibrate.population.cells import (
    Cells,
    Fitting,
    candidates,
    cells_dataset,
    first_state,
    surrounding,
)
from cardiuq.calibrate.population.settings import HierarchicalSettings
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.runs import Runs, Simulator
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.gp.threads import one_thread

_WARM_STEPS, _WARM_SWEEPS, _SWEEPS, _INNER_MOVES = 8, 15, 64, 4
_CELL_SLACK = 5
"""A cell's own R-hat may lie this many times as far above 1: there are hundreds of them."""


def check(settings: HierarchicalSettings, cells: Columns, known: Sequence[str] = ()) -> FloatArray:
    """Return the measurements to be fitted, (n_cells, n_outputs), or refuse them. Nothing is simulated."""
    require_outputs(settings.sd, known, ("sd",))
    return table(cells, list(settings.sd), "cell", (3, 2000), ("sd",))


@one_thread()
def calibrate_cells(
    model: Simulator | Function,
    space: ParameterSpace,
    cells: Columns,
    settings: HierarchicalSettings,
    *,
    seed: int = 1,
    runs: Runs | None = None,
    journal: Journal | None = None,
) -> Analysis:
    """Return the posterior of the cells and their distribution. The options are as in `calibrate`."""
    values, journal = check(settings, cells, getattr(model, "outputs", ())), journal or Journal()
    names, sd = tuple(settings.sd), np.array(list(settings.sd.values()))
    simulator = as_simulator(model, space, names)

    def cover(forward: Forward, seed: int, journal: Journal | None = None) -> State:
        return candidates(surrounding(space, forward, values, sd), 1000, settings.max_runs, seed, journal)

    forward: Forward = (direct := Direct(simulator, names))
    if emulator := emulator_settings(settings.emulator):
        training = Training(direct, space, sd, emulator, seed, journal)
        forward = emulated = training.train(lambda *given: space.from_scaled(cover(*given)["x"]), None, runs)
    sampler = _Sampler(surrounding(space, forward, values, sd), values, sd, settings)
    pool = cover(forward, seed, journal)
    state = drive("hierarchy", lambda rng: sampler.init(pool, rng), sampler.step, seed, journal)
    groups, summary = sampler.outcome(state, stream(seed, "new_cell"))
    if emulator:
        points = np.column_stack([groups["posterior"][name].values[:, -50:].ravel() for name in space.names])
        checked, summary["emulator"], notes = training.check(emulated, points)
        groups, summary["notes"] = groups | checked, summary["notes"] + notes
    units = {name + end: unit for name, unit in simulator.units.items() for end in ("_median", "_sd")}
    return Analysis.of(groups, summary, units | dict(simulator.units))


@dataclass(frozen=True, eq=False)
class _Sampler:
    """`top` is (n_chains, 2 * n_parameters): the means, then the normal scores of the spreads."""

    target: Target
    values: FloatArray
    sd: FloatArray
    settings: HierarchicalSettings

    def _split(self, top: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, score = np.split(top, 2, axis=-1)
        return mean, np.maximum(-self.settings.spread * ndtri_exp(log_ndtr(-score) - np.log(2)), 1e-7)

    def _joined(self, mean: FloatArray, spread: FloatArray) -> FloatArray:
        return np.column_stack([mean, -ndtri_exp(np.log(2) + log_ndtr(-spread / self.settings.spread))])

    def init(self, pool: State, rng: np.random.Generator) -> State:
        state = first_state(counted(self.target), pool, self.values, self.sd, self.settings.chains, rng)
        top = self._joined(state["z"].mean(axis=1), state["z"].std(axis=1) + 0.01)
        guess = {"centre": top.mean(axis=0), "root": 0.3 * np.eye(top.shape[1]), "stride": 0.5}
        return {**state, **guess, "top": top, "thin": 1}

    def step(self, state: State, rng: np.random.Generator) -> State:
        """Lengthen the chains, then tune the moves. Each step of the warm-up forgets the draws before it."""
        fitting = Fitting(counted(self.target), self.values, self.sd, state)
        cells, top, thin, warm = (
            Cells.of(state),
            state["top"],
            int(state["thin"]),
            state["step"] < _WARM_STEPS,
        )
        new: dict[str, list[FloatArray]] = {"tops": [], "draws": [], "misses": []}
        carried = []
        for sweep in range(_WARM_SWEEPS if warm else max(_SWEEPS, thin)):
            cells = fitting.move(cells, fitting.gaussians(*self._split(top)), rng)
            top, cells, accepted = self._carry(fitting, self._redraw(top, cells.z, rng), cells, rng)
            carried.append(accepted)
            if (sweep + 1) % thin == 0:
                for draws, value in zip(new.values(), (top, cells.z, cells.errors), strict=True):
                    draws.append(value)
        most = max(400, 4 * self.settings.ess // self.settings.chains)
        fresh = {name: np.stack(draws, axis=1) for name, draws in new.items()}
        longer: State = fresh if state["step"] <= _WARM_STEPS else grown(state, new, thin, most)
        tops, rate = (
            longer["tops"].reshape(-1, top.shape[1]),
            1 if warm else 2 / (state["step"] - _WARM_STEPS + 2),
        )
        covariance, trust = np.cov(tops.T), len(tops) / (len(tops) + 10 * top.shape[1])
        covariance = trust * covariance + (1 - trust) * np.diag(covariance.diagonal() + 1e-8)
        counts = fitting.target.tally.added_to(state)
        return {
            **cells._asdict(),
            **fitting.learned(0.3 if warm else 1.0, rate),
            **longer,
            **counts,
            "top": top,
            "centre": tops.mean(axis=0),
            "root": 1.1 * np.linalg.cholesky(covariance).T,
            "stride": np.clip(state["stride"] * np.exp(3 * rate * (np.mean(carried) - 0.3)), 0.003, 2),
            "done": counts["runs"] >= self.settings.max_runs or (not warm and self._passes(longer)),
        }

    def _redraw(self, top: FloatArray, z: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Draw the means given the cells. Propose spreads under a flat prior, and accept by the true one."""
        spread, n = self._split(top)[1], z.shape[1]
        mean = rng.normal(z.sum(axis=1) / (n + spread**2), spread / np.sqrt(n + spread**2))
        proposed = np.sqrt(((z - mean[:, None]) ** 2).sum(axis=1) / rng.chisquare(n - 1, mean.shape))
        accepted = rng.exponential(size=mean.shape) > (proposed**2 - spread**2) / (
            2 * self.settings.spread**2
        )
        return self._joined(mean, np.where(accepted, proposed, spread))

    def _carry(
        self, fitting: Fitting, top: FloatArray, cells: Cells, rng: np.random.Generator
    ) -> tuple[FloatArray, Cells, BoolArray]:
        """Move the top under the linear fits, with each cell keeping its place within its own Gaussian."""
        centre, root = fitting.state["centre"], fitting.state["root"]
        length = np.minimum(fitting.state["stride"] * np.exp(rng.normal(0, 0.7, (len(top), 1))), 1)

        def height(white: FloatArray) -> FloatArray:
            at = centre + white @ root
            return fitting.gaussians(*self._split(at)).log_evidence + (white**2 - at**2).sum(axis=1) / 2

        white = np.linalg.solve(root.T, (top - centre).T).T
        level = height(white)
        for _ in range(_INNER_MOVES):
            proposed = np.sqrt(1 - length**2) * white + length * rng.normal(size=white.shape)
            better = -rng.exponential(size=len(top)) < (new_level := height(proposed)) - level
            white, level = np.where(better[:, None], proposed, white), np.where(better, new_level, level)
        end, places = centre + white @ root, fitting.gaussians(*self._split(top)).to_white(cells.z)
        new = fitting.run(fitting.gaussians(*self._split(end)).from_white(places))
        accepted = -rng.exponential(size=len(top)) < (fitting.excess(new) - fitting.excess(cells)).sum(axis=1)
        moved = accepted & (np.abs(end - top).max(axis=1) > 1e-9)
        return np.where(moved[:, None], end, top), cells.where(moved[:, None], new), moved

    def _passes(self, state: State) -> bool:
        rhat, checks = self.settings.rhat, Diagnostics.of(settled(state["tops"]))
        return checks.shortfall(rhat, self.settings.ess) <= 1 and not self._unsettled(state).any()

    def _unsettled(self, state: State) -> BoolArray:
        """Return which cells' own chains disagree."""
        draws = settled(state["draws"])
        rhat = Diagnostics.of(draws.reshape(*draws.shape[:2], -1)).rhat.reshape(draws.shape[2:])
        return rhat.max(axis=1) > 1 + _CELL_SLACK * (self.settings.rhat - 1)

    def outcome(self, state: State, rng: np.random.Generator) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
        space, outputs = self.target.space, list(self.settings.sd)
        mean, spread = self._split(settled(state["tops"]))

        def own(z: FloatArray) -> FloatArray:
            return from_scores(space, z.reshape(-1, len(space))).reshape(z.shape)

        grid = ndtri((np.arange(200) + 0.5) / 200)
        grid = np.column_stack([rng.permutation(grid / grid.std()) for _ in space.names])
        between = np.array(
            [own(m[:, None] + s[:, None] * grid).std(axis=1) for m, s in zip(mean, spread, strict=True)]
        )
        median, points, misses = own(mean), own(settled(state["draws"])), settled(state["misses"])
        tops = [name + end for end in ("_median", "_sd") for name in space.names]
        posterior = chains_dataset(tops, np.concatenate([median, between], axis=2)).assign(
            {name: (("chain", "draw", "cell"), points[..., k]) for k, name in enumerate(space.names)}
        )
        unseen = own(rng.normal(mean, spread, (4, *mean.shape))).reshape(-1, len(space))
        fit = {
            "mean": self.values + misses.mean(axis=(0, 1)),
            "sd": 0 * self.values + misses.std(axis=(0, 1)),
        }
        groups = {
            "posterior": posterior.assign_coords(cell=np.arange(len(self.values))),
            "new_cell": xr.Dataset({name: ("sample", unseen[:, k]) for k, name in enumerate(space.names)}),
            "cells": cells_dataset(outputs, self.values),
            "fit": xr.Dataset(
                {key: (("cell", "output"), part) for key, part in fit.items()}, {"output": outputs}
            ),
        }
        parameters = {
            name: {
                "prior_sd": entry.pop("prior_sd"),
                "median": entry,
                "between_cells": describe(between[..., k]),
                "within_cell": np.sqrt(points[..., k].var(axis=(0, 1)).mean()),
            }
            for k, (name, entry) in enumerate(describe_parameters(space, median).items())
        }
        errors = np.sqrt(np.nanmean((fit["mean"] - self.values) ** 2, axis=0)) / self.sd
        summary = {
            "cells": len(self.values),
            "parameters": parameters,
            "fit": dict(zip(outputs, errors, strict=True)),
        }
        return groups, summary | self._verdict(state, tops, errors)

    def _verdict(self, state: State, tops: list[str], errors: FloatArray) -> dict[str, Any]:
        settings, checks, notes = self.settings, Diagnostics.of(settled(state["tops"])), []
        if checks.shortfall(settings.rhat, settings.ess) > 1:
            notes.append(checks.complaint(tops, settings.rhat, settings.ess, int(state["runs"])))
        elif (unsettled := np.flatnonzero(self._unsettled(state))).size:
            notes.append(
                f"The chains did not converge for {len(unsettled)} of the cells, such as row "
                f"{unsettled[0] + 1}, so do not use these draws as the posterior. Raise max_runs."
            )
        converged = not notes
        if errors.max() > 1 + 3 / np.sqrt(len(self.values)):
            notes.append(
                f"The model does not fit: it misses the cells' {list(settings.sd)[errors.argmax()]} by "
                f"{errors.max():.1f} standard deviations, so the intervals are too narrow. Raise that `sd`, "
                "or widen the priors."
            )
        counts = {name: state[name] for name in ("runs", "failed")}
        notes += failure_notes(**counts)
        return {
            "converged": converged,
            "notes": notes,
            **counts,
            "rhat": checks.rhat.max(),
            "ess": checks.ess.min(),
        }
