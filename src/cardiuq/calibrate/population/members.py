"""Populations of models: within the biomarkers' ranges (Britton et al. 2013), or spread as the cells are.

To match ranges, the members are draws from the prior restricted to them. To match the distribution, each
member is a draw from the posterior of one measured cell, so the outputs' correlations carry over too, and
whatever the outputs leave open stays as the prior has it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
lazy from scipy.stats import ks_2samp

from cardiuq.calibrate.bayes import approximate
from cardiuq.calibrate.bayes.driver import Journal, State, drive, once
from cardiuq.calibrate.bayes.emulation import Training
from cardiuq.calibrate.bayes.forward import Direct, Forward, Function, as_simulator, values_of
from cardiuq.calibrate.bayes.guide import distinct
from cardiuq.calibrate.bayes.measurements import Columns, require_outputs, table
from cardiuq.calibrate.bayes.result import Analysis, describe, describe_parameters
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
from cardiuq.calibrate.population.settings import PopulationSettings
from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.errors import InputError
from cardiuq.core.runs import Runs, Simulator
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.gp.threads import one_thread

_RESOLUTION = 0.1
"""How closely a member follows its cell, in standard deviations between cells."""
_STEPS, _SWEEPS = 8, 10


@dataclass(frozen=True, eq=False)
class Goal:
    """`values` is (n_cells, n_outputs), and NaN where not measured. `ranges` is (2, n_outputs)."""

    outputs: tuple[str, ...]
    values: FloatArray
    ranges: FloatArray


def check(settings: PopulationSettings, cells: Columns | None, known: Sequence[str] = ()) -> Goal:
    """Return what is to be matched, or refuse it. Nothing is simulated."""
    cells = {} if cells is None else cells
    measured = list(cells)
    if settings.match == "distribution" and settings.ranges:
        raise InputError("These need `match: ranges`. Add that, or remove them.", key=("ranges",))
    if not (measured or settings.ranges):
        raise InputError(
            "There is nothing to match. Give the cells' measurements, or `ranges` with `match: ranges`."
        )
    require_outputs(measured, known, ())
    require_outputs(settings.ranges, known, ("ranges",))
    values = table(cells, measured, "cell", (3, 100_000)) if measured else np.empty((0, 0))
    found = {
        name: (np.nanmin(column), np.nanmax(column)) for name, column in zip(measured, values.T, strict=True)
    }
    ranges = found | settings.ranges
    for name, (low, high) in ranges.items():
        if low == high:
            raise InputError(f"Every cell has the same {name!r}, so it has no spread to match. Leave it out.")
    values = np.pad(values, [(0, 0), (0, len(ranges) - len(measured))], constant_values=np.nan)
    return Goal(tuple(ranges), values[np.isfinite(values).any(axis=1)], np.array(list(ranges.values())).T)


@one_thread()
def populate(
    model: Simulator | Function,
    space: ParameterSpace,
    cells: Columns | None = None,
    settings: PopulationSettings | None = None,
    *,
    seed: int = 1,
    runs: Runs | None = None,
    journal: Journal | None = None,
) -> Analysis:
    """Return a population of models. `runs` and `journal` are as in `calibrate`."""
    settings, journal = settings or PopulationSettings(), journal or Journal()
    goal = check(settings, cells, getattr(model, "outputs", ()))
    simulator = as_simulator(model, space, goal.outputs)
    search, summary = _Search(space, goal, settings), dict[str, Any](match=settings.match)
    forward: Forward = (direct := Direct(simulator, goal.outputs))
    if emulator := emulator_settings(settings.emulator):
        training = Training(direct, space, np.ptp(goal.ranges, axis=0) / 10, emulator, seed, journal)
        forward = training.train(search.explore, None, runs)
        summary["emulator"] = {name: journal.states["emulators"][name] for name in ("rounds", "runs")}
    if settings.match == "ranges":
        found = search.within_ranges(forward, seed, journal)
        points = stream(seed, "members").permutation(distinct(space.from_scaled(found["x"])))
        points = points[: settings.size * (2 if emulator or found["tolerance"] > 1 else 1)]
        summary["share"] = found["share"] if found["tolerance"] <= 1 else None
    else:
        found = search.like_cells(forward, seed, journal)
        points = from_scores(space, found["z"][0])

    def simulate(rng: np.random.Generator) -> State:
        made = simulator.run(points)
        return {"values": made.select(simulator.outputs).values, "matched": values_of(made, goal.outputs)}

    made = once("members", simulate, seed, journal)
    kept = search.kept(made["matched"])
    columns = np.column_stack([points, made["values"]])[kept]
    names = (*space.names, *simulator.outputs)
    groups = {
        "population": xr.Dataset(
            {name: ("member", column) for name, column in zip(names, columns.T, strict=True)}
        )
    }
    if len(goal.values):
        groups["cells"] = cells_dataset(goal.outputs, goal.values)
    summary |= {"size": len(kept), "runs": found["runs"] + len(points), "failed": found["failed"]}
    summary |= {"parameters": describe_parameters(space, points[kept])}
    return Analysis.of(
        groups, summary | _judged(goal, settings, made["matched"][kept], found), simulator.units
    )


@dataclass(frozen=True, eq=False)
class _Search:
    space: ParameterSpace
    goal: Goal
    settings: PopulationSettings

    @property
    def _count(self) -> int:
        return self.settings.candidates or max(5 * self.settings.size, 1000)

    def _outside(self, outputs: FloatArray) -> FloatArray:
        """Return each output's distance from the middle of its range, where 1 is at an end."""
        low, high = self.goal.ranges
        return np.abs(2 * outputs - low - high) / (high - low)

    def explore(self, forward: Forward, seed: int) -> FloatArray:
        if self.settings.match == "ranges":
            return self.space.from_scaled(self.within_ranges(forward, seed, None, 1.2)["x"])
        target = surrounding(self.space, forward, self.goal.values, np.zeros(1))
        return self.space.from_scaled(candidates(target, 1000, self.settings.max_runs, seed, None)["x"])

    def within_ranges(self, forward: Forward, seed: int, journal: Journal | None, goal: float = 1.0) -> State:
        target = Target(
            self.space, len(self.space), forward, len(self.goal.outputs),
            lambda outputs, variance, terms: -self._outside(outputs).max(axis=1), smooth=False,
        )  # fmt: skip
        n, most = self._count, self.settings.max_runs
        return drive(
            "ranges",
            lambda rng: approximate.first_state(counted(target), n, rng),
            lambda state, rng: approximate.shrink(counted(target), state, goal, n, most, rng),
            seed,
            journal,
        )

    def like_cells(self, forward: Forward, seed: int, journal: Journal) -> State:
        values, d = self.goal.values, len(self.space)
        target, closest = (
            surrounding(self.space, forward, values, np.zeros(1)),
            _RESOLUTION * np.nanstd(values, axis=0),
        )
        pool = candidates(target, self._count, self.settings.max_runs, seed, journal)
        values = values[np.resize(stream(seed, "cells").permutation(len(values)), self.settings.size)]

        def step(state: State, rng: np.random.Generator) -> State:
            # An output that the model cannot reach is held loosely, or it would spoil all the others.
            cells = Cells.of(state)
            fitting = Fitting(
                counted(target), values, np.maximum(closest, np.abs(cells.errors[0]) / 3), state
            )
            gaussians = fitting.gaussians(np.zeros((1, d)), np.ones((1, d)))
            for _ in range(_SWEEPS):
                cells = fitting.move(cells, gaussians, rng)
            counts = fitting.target.tally.added_to(state)
            done = state["step"] + 1 >= _STEPS or counts["runs"] >= self.settings.max_runs
            return {**cells._asdict(), **fitting.learned(0.5, 1.0), **counts, "done": done}

        return drive(
            "cells", partial(first_state, counted(target), pool, values, closest, 1), step, seed, journal
        )

    def kept(self, outputs: FloatArray) -> IntArray:
        """Return the rows that the simulator itself accepts."""
        outside = self._outside(outputs)
        rows = np.flatnonzero(outside.max(axis=1) <= (1 if self.settings.match == "ranges" else np.inf))
        if len(rows):
            return rows[: self.settings.size]
        if np.isnan(outside).all():
            raise InputError(
                "The simulator failed on every member that the emulators chose. Work without them."
            )
        nearest = np.nanargmin(outside.max(axis=1))
        missed = [
            f"{name} = {outputs[nearest, k]:.4g}, outside {self.goal.ranges[0, k]:.4g} to "
            f"{self.goal.ranges[1, k]:.4g}"
            for k, name in enumerate(self.goal.outputs)
            if outside[nearest, k] > 1
        ]
        raise InputError(
            f"No model was found within all the ranges. The nearest has {'; '.join(missed)}. Widen those "
            "ranges or the priors, or raise max_runs."
        )


def _judged(goal: Goal, settings: PopulationSettings, outputs: FloatArray, found: State) -> dict[str, Any]:
    """Compare the members' outputs with the cells'."""
    described, notes, by_range = {}, [], settings.match == "ranges"
    for name, members, cells, ends in zip(goal.outputs, outputs.T, goal.values.T, goal.ranges.T, strict=True):
        cells = cells[np.isfinite(cells)]
        test = ks_2samp(members, cells, method="asymp") if len(cells) else None
        described[name] = {
            "members": describe(members),
            "cells": describe(cells) if test else None,
            "range": ends if by_range else None,
            "distance": test.statistic if test else None,
        }
        if test and not by_range and test.statistic > 0.1 and test.pvalue < 0.05:
            notes.append(
                f"The members do not match the cells in {name}: {members.mean():.4g} (sd "
                f"{members.std():.3g}) against {cells.mean():.4g} (sd {cells.std():.3g}). Widen the priors, "
                "or vary other parameters."
            )
    own: dict[str, Any] = {"outputs": described}
    if not by_range:
        own["reached"] = np.mean(
            (np.abs(found["errors"][0]) <= 0.5 * np.nanstd(goal.values, axis=0)).all(axis=1)
        )
        if own["reached"] < 0.8:
            notes.append(
                f"Only {own['reached']:.0%} of the members come within half a standard deviation of their "
                "cell in every output, so the model does not reproduce how the cells' outputs vary together."
            )
    if len(outputs) < settings.size:
        notes.append(f"Only {len(outputs)} of the {settings.size} members that were asked for were found.")
    return own | {"converged": not notes, "notes": notes}
