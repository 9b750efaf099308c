"""The best-fitting point, by CMA-ES (Hansen 2006) from many starts that advance together in one batch."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.calibrate.bayes.driver import Journal, State, drive
from cardiuq.calibrate.bayes.methods import OptimiseSettings
from cardiuq.calibrate.bayes.result import Draws
from cardiuq.calibrate.bayes.smc import Reference, counted, first_particles
from cardiuq.calibrate.bayes.target import Target
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace

_GENERATIONS_PER_STEP = 10
_SPREAD = 0.3
"""The first generation's sd, as a share of the prior's range: Hansen's advice for a global search."""
_AS_GOOD = 0.1
"""Starts that end within this log density of the best fit the data equally well."""


def bounds(space: ParameterSpace) -> FloatArray:
    """Return the least and greatest scaled coordinates, (2, n_parameters), just inside the prior."""
    return space.to_scaled(space.quantiles(np.outer([1e-12, 1 - 1e-12], np.ones(len(space))))) + _room(space)


def _room(space: ParameterSpace) -> FloatArray:
    """Leave unbounded priors unbounded, in effect."""
    ends = space.to_scaled(
        space.quantiles(np.outer([1e-15, 1e-12, 1 - 1e-12, 1 - 1e-15], np.ones(len(space))))
    )
    return np.where(np.abs(ends[[0, 3]] - ends[[1, 2]]) > 0.01, [[-20.0], [20.0]], 0.0)


class _Searches:
    """The library's strategies. They hold nothing that the starts and the costs told so far do not decide.

    So the state keeps only those, and a resumed run replays them without simulating.
    """

    def __init__(self, state: State, settings: OptimiseSettings, seed: int) -> None:
        with warnings.catch_warnings(action="ignore"):
            import cma

        self.strategies = []
        for index, x in enumerate(state["starts"]):
            rng = stream(seed, "cma", index)
            options = {
                "randn": lambda *shape, rng=rng: rng.normal(size=shape),
                "seed": np.nan,
                "verbose": -9,
                "tolfun": settings.tolerance,
                "tolx": 1e-9,
                "popsize": state["costs"].shape[2],
                "signals_filename": "",
            }
            # The library needs two coordinates at least.
            self.strategies.append(cma.CMAEvolutionStrategy(np.resize(x, max(len(x), 2)), _SPREAD, options))
        self.active = list(range(len(self.strategies)))
        for costs in state["costs"]:
            self.tell(self.ask(), costs[self.active])

    def ask(self) -> list[Any]:
        return [self.strategies[index].ask() for index in self.active]

    def tell(self, asked: list[Any], costs: FloatArray) -> None:
        for index, points, own in zip(self.active, asked, costs, strict=True):
            # Failed runs rank last; among them, those nearer the last mean rank first.
            distance = np.linalg.norm(np.array(points) - self.strategies[index].mean, axis=1)
            worst = own[np.isfinite(own)].max(initial=0.0)
            ranked = np.where(np.isfinite(own), own, worst + (1 + abs(worst)) * (1 + distance))
            self.strategies[index].tell(points, ranked.tolist())
        self.active = [index for index in self.active if not self.strategies[index].stop()]


def search(
    target: Target,
    settings: OptimiseSettings,
    max_runs: int,
    start: FloatArray | None,
    seed: int,
    journal: Journal,
    phase: str = "optimise",
) -> Draws:
    """Maximise the likelihood, or the posterior density of the scaled coordinates.

    A start that ends on a bound has often been trapped there. It begins once more, and keeps the better end.
    """
    state = dict(_climb(target, settings, max_runs, start, seed, journal, phase))
    trapped = np.flatnonzero(_on_bound(target.space, state["best"]).any(axis=1))
    if len(trapped) and not state["active"]:
        fewer, other = (
            settings.model_copy(update={"starts": len(trapped)}),
            stream(seed, "again").integers(2**31),
        )
        again = _climb(target, fewer, max_runs - state["runs"], start, int(other), journal, f"{phase}_again")
        better = again["least"] < state["least"][trapped]
        for key in ("best", "least"):
            state[key] = state[key].copy()
            state[key][trapped[better]] = again[key][better]
        state |= {key: state[key] + again[key] for key in ("runs", "failed", "active")}
    return _outcome(target.space, settings, state)


def _on_bound(space: ParameterSpace, x: FloatArray) -> BoolArray:
    low, high = bounds(space)
    return np.minimum(x - low, high - x) < 1e-3


def _climb(
    target: Target,
    settings: OptimiseSettings,
    max_runs: int,
    start: FloatArray | None,
    seed: int,
    journal: Journal,
    phase: str,
) -> State:
    space, d, (low, high) = target.space, len(target.space), bounds(target.space)
    size, live = settings.population or 8 + 2 * int(3 * np.log(max(d, 2))), list[_Searches]()

    def init(rng: np.random.Generator) -> State:
        own, reference = counted(target), Reference.of(space, start, rng)
        tried = first_particles(own, reference.sample, max(8 * d + 32, 2 * settings.starts), rng)
        starts = np.resize(tried.x[np.isfinite(tried.log_likelihood)], (settings.starts, d))
        found = {"best": starts, "least": np.full(len(starts), np.inf), "active": len(starts)}
        return {
            "starts": starts,
            "costs": np.empty((0, len(starts), size)),
            **found,
            **own.tally.added_to({}),
        }

    def step(state: State, rng: np.random.Generator) -> State:
        if not live:
            live.append(_Searches(state, settings, seed))
        own, searches, best, least = counted(target), live[0], state["best"].copy(), state["least"].copy()
        history = [state["costs"]]
        while searches.active and len(history) <= _GENERATIONS_PER_STEP:
            asked, rows = searches.ask(), np.array(searches.active)
            # Mirrors at the bounds fold the whole search space into the prior.
            x = np.array(asked)[:, :, :d]
            x = np.where(
                (low <= x) & (x <= high), x, high - np.abs((x - low) % (2 * (high - low)) - (high - low))
            )
            tried = own.evaluate(x.reshape(-1, d))
            costs = np.full((1, len(best), size), np.inf)
            density = tried.log_likelihood + (tried.log_prior if settings.objective == "posterior" else 0)
            costs[0, rows] = -density.reshape(-1, size)
            for row, points in zip(rows, x, strict=True):
                if costs[0, row].min() < least[row]:
                    best[row], least[row] = points[costs[0, row].argmin()], costs[0, row].min()
            searches.tell(asked, costs[0, rows])
            history.append(costs)
        counts, active = own.tally.added_to(state), len(searches.active)
        new = {"costs": np.concatenate(history), "best": best, "least": least, "active": active}
        return {**new, **counts, "done": not active or counts["runs"] >= max_runs}

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="cma")
        return drive(phase, init, step, seed, journal)


def _outcome(space: ParameterSpace, settings: OptimiseSettings, state: State) -> Draws:
    order = np.argsort(state["least"], kind="stable")
    x, least = state["best"][order], state["least"][order]
    points, good = space.from_scaled(x), least <= least[0] + _AS_GOOD
    names, spread = np.array(space.names), np.ptp(x[good], axis=0)
    notes = ["This is one best-fitting point. It says nothing of uncertainty: for that, use mcmc."]
    if state["active"]:
        notes.append(
            f"{state['active']} of {len(x)} starts had not converged when the runs ran out. Raise max_runs."
        )
    if good.sum() == 1 < len(x):
        notes.append("Only one start reached the best fit, so a better one may exist. Use more starts.")
    if (spread > 0.1).any():
        notes.append(
            f"Equally good fits differ in {', '.join(names[spread > 0.1])}: the data do not fix them."
        )
    if (edge := _on_bound(space, x[0]) & (spread <= 0.1)).any():
        notes.append(f"The best fit lies on the prior's bound in {', '.join(names[edge])}.")
    optima = xr.Dataset(
        {"point": (("start", "parameter"), points), "log_density": ("start", -least, {"units": "1"})},
        {"parameter": list(space.names)},
    )
    own = {
        "objective": settings.objective,
        "log_density": -least[0],
        "starts": len(x),
        "agreeing": good.sum(),
    }
    summary = {
        "converged": not state["active"],
        "runs": state["runs"],
        "failed": state["failed"],
        "optimise": own,
    }
    return Draws(points[None, :1], summary, notes, {"optima": optima})
