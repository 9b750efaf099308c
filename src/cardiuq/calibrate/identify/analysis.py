"""Whether data fix the parameters, by five checks that fail in different ways (Whittaker et al. 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
lazy from scipy.stats import chi2

from cardiuq.calibrate.bayes.driver import Journal, State, once
from cardiuq.calibrate.bayes.result import Analysis
from cardiuq.calibrate.identify.data import Data, Source
from cardiuq.calibrate.identify.fits import fit_from_starts
from cardiuq.calibrate.identify.information import Information, in_words, sizes_of
from cardiuq.calibrate.identify.profiles import DROP_95, interval, profile, reach
from cardiuq.calibrate.identify.settings import IdentifiabilitySettings
from cardiuq.calibrate.identify.traces import set_against
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.gp.threads import one_thread

FITTED = "fitted"
_MOST_SLOPES = 100_000_000
_SOLVER_LIMIT = 0.5
"""The log likelihood by which a finer solver may tilt the region within one sd of the fit."""


def sets_of(
    settings: IdentifiabilitySettings, space: ParameterSpace, sources: Mapping[str, Source]
) -> dict[str, Data]:
    """Return the data that are fitted together, or refuse them. Nothing is simulated."""
    fitted = [name for name, each in sources.items() if each.recorded.fitted]
    if not (len(space) and sources and (fitted or settings.compare)):
        raise InputError("This needs `parameters`, and `observations` or a protocol's `recording`. Add them.")
    for label, names in settings.compare.items():
        for name in sorted(set(names) - set(sources)):
            hint = suggest(name, sources, f"There are {', '.join(sources)}.")
            raise InputError(f"{name!r} is no protocol with a recording. {hint}", key=("compare", label))
    if len(space) * sum(len(each.recorded.values) for each in sources.values()) > _MOST_SLOPES:
        raise InputError(f"Samples times parameters may be {_MOST_SLOPES:,}. Thin the recordings.")
    return {
        label: Data(space, {name: sources[name] for name in names})
        for label, names in (settings.compare or {FITTED: fitted}).items()
    }


@one_thread()
def identify(
    space: ParameterSpace,
    sources: Mapping[str, Source],
    settings: IdentifiabilitySettings | None = None,
    *,
    seed: int = 1,
    journal: Journal | None = None,
) -> Analysis:
    """Each set of data gets a group of its name, and one for each trace that its best fits predict."""
    settings, groups, sets, notes = settings or IdentifiabilitySettings(), {}, {}, []
    for label, data in sets_of(settings, space, sources).items():
        checks = _Checks(label, data, settings, seed, journal or Journal())
        groups[label], sets[label] = checks.dataset(), checks.summary()
        shown, sets[label]["traces"] = set_against(sources, space.from_scaled(checks.good), data.sources)
        groups |= {f"{label}.{name}": dataset for name, dataset in shown.items()}
        notes += [f"With {label}: {note}" if settings.compare else note for note in _notes(sets[label])]
    return Analysis.of(groups, {"sets": sets, "notes": notes}, {})


@dataclass(frozen=True, eq=False)
class _Checks:
    label: str
    data: Data
    settings: IdentifiabilitySettings
    seed: int
    journal: Journal

    def _fit(self, data: Data, name: str) -> State:
        starts, most = self.settings.starts, self.settings.max_runs
        return fit_from_starts(data, starts, most, self.seed, self.journal, f"{self.label}_{name}")

    @cached_property
    def fits(self) -> State:
        return self._fit(self.data, "fit")

    @property
    def best(self) -> FloatArray:
        return self.fits["x"][0]

    @property
    def step(self) -> float:
        return float(self.fits["difference"])

    @property
    def good(self) -> FloatArray:
        """The fits that lie in the 95% confidence region of all parameters together."""
        heights = self.fits["height"]
        return self.fits["x"][heights >= heights[0] - chi2.ppf(0.95, len(self.best)) / 2]

    @cached_property
    def _finer(self) -> Data:
        return self.data.finer()

    @cached_property
    def information(self) -> Information:
        return Information.at(self._finer, self.best, self.step)

    @cached_property
    def profiles(self) -> FloatArray:
        def work(k: int, rng: np.random.Generator) -> State:
            return {"found": profile(self.data, self.best, k, self.information.sd[k], self.step)}

        wanted = range(len(self.best) * self.settings.profiles)
        states = [
            once(f"{self.label}_profile_{k}", partial(work, k), self.seed, self.journal) for k in wanted
        ]
        return np.array([state["found"] for state in states])

    @cached_property
    def intervals(self) -> FloatArray:
        """The 95% intervals, (2, n_parameters). A profile's is widened to hold any other fit as good."""
        if not self.settings.profiles:
            ends, (low, high) = self.best + np.outer([-1.96, 1.96], self.information.sd), self._reach
            return np.where((low <= ends) & (ends <= high), ends, [[-np.inf], [np.inf]])
        ends = np.array([interval(each, np.nanmax(each[1])) for each in self.profiles]).T
        rivals = self.fits["x"][self.fits["height"] > self.fits["height"][0] - DROP_95]
        ends = np.array([np.minimum(ends[0], rivals.min(axis=0)), np.maximum(ends[1], rivals.max(axis=0))])
        # A redundant parameter's profile may end where its partner meets the prior's bound.
        return np.where(np.isfinite(self.information.sd), ends, [[-np.inf], [np.inf]])

    @property
    def _reach(self) -> FloatArray:
        return reach(self.data.space, self.best)

    @cached_property
    def recoveries(self) -> list[dict[str, Any]]:
        """Fit data made from truths within about a fifth of the best fit."""
        found, space, (sizes, relative) = [], self.data.space, sizes_of(self.data.space, self.best)
        for index in range(self.settings.truths):
            rng = stream(self.seed, self.label, "truth", index)
            spread = np.minimum(np.where(relative, 0.2 / sizes, 0.05), 0.1)
            near = np.clip(self.best + spread * rng.uniform(-1, 1, (32, len(space))), *self._reach)
            truth = np.vstack([near[np.isfinite(self.data.log_likelihood(near))], self.best])[0]
            fits = self._fit(self.data.made_up(truth, self.best, rng), f"truth_{index}")
            errors = np.abs(fits["x"][0] - truth)
            found.append(
                {
                    "agreeing": (fits["height"] > fits["height"][0] - 0.5).sum(),
                    "truth": dict(zip(space.names, space.from_scaled(truth[None])[0], strict=True)),
                    "fit": dict(zip(space.names, space.from_scaled(fits["x"][:1])[0], strict=True)),
                    "worst": space.names[errors.argmax()],
                }
            )
        return found

    def _solver_tilt(self) -> float:
        """Return how unevenly a finer solver changes the log likelihood, within one sd of the fit."""
        errors, directions = self.information.axes(np.ones(len(self.best)))
        moves = np.minimum(errors, 0.01)[:, None] * directions
        x = np.clip(np.vstack([self.best, self.best + moves, self.best - moves]), *self._reach)
        points = self.data.space.from_scaled(x)
        change = self._finer.of_points(points) - self.data.of_points(points)
        return float(np.nanmax(np.abs(change - change[0]))) if np.isfinite(change[0]) else np.inf

    def summary(self) -> dict[str, Any]:
        space, information, heights = self.data.space, self.information, self.fits["height"]
        (sizes, relative), bounded = sizes_of(space, self.best), np.isfinite(self.intervals)
        low, high = np.where(bounded, space.from_scaled(np.where(bounded, self.intervals, 0)), np.nan)
        best, verdicts = space.from_scaled(self.best[None])[0], ["neither", "below", "above", "both"]
        redundant = [each * sizes for each in information.redundant]
        tilt = self._solver_tilt()
        return {
            "data": list(self.data.sources),
            "log_likelihood": heights[0],
            "starts": len(heights),
            "agreeing": (heights > heights[0] - 0.5).sum(),
            "as_good": len(self.good),
            "rank": information.rank,
            "redundant": [
                {
                    "parameters": [name for name, part in zip(space.names, each, strict=True) if part],
                    "words": in_words(space, 0.01 * each / np.abs(each).max(), relative),
                }
                for each in redundant
            ],
            "weakest": [
                in_words(space, error * direction, relative, least=0.2)
                for error, direction in list(zip(*information.axes(sizes), strict=True))[:3]
            ],
            "parameters": {
                name: {
                    "best": best[k],
                    "sd": information.sd[k] * sizes[k] * (abs(best[k]) if relative[k] else 1),
                    "low": low[k],
                    "high": high[k],
                    "bounded": verdicts[bounded[0, k] + 2 * bounded[1, k]],
                }
                for k, name in enumerate(space.names)
            },
            "missed": np.nanmax(self.profiles[:, 1]) - heights[0] if self.settings.profiles else 0.0,
            "recoveries": self.recoveries,
            "solver_tilt": tilt,
            "solver_converged": tilt < _SOLVER_LIMIT,
        }

    def dataset(self) -> xr.Dataset:
        space, top, d = self.data.space, self.fits["height"][0], len(self.best)
        grid = np.sort(np.vstack([np.linspace(self._reach[0], self._reach[1], 80), self.best]), axis=0)
        slices = [self.data.log_likelihood(np.where(np.arange(d) == k, grid, self.best)) for k in range(d)]
        variables: dict[str, Any] = {
            "point": (("start", "parameter"), space.from_scaled(self.fits["x"])),
            "log_likelihood": ("start", self.fits["height"], {"units": "1"}),
            "slice_value": (("slice", "parameter"), space.from_scaled(grid)),
            "slice_drop": (("slice", "parameter"), top - np.transpose(slices), {"units": "1"}),
        }
        if self.settings.profiles:
            variables["profile_value"] = ("step", "parameter"), space.from_scaled(self.profiles[:, 0].T)
            variables["profile_drop"] = ("step", "parameter"), top - self.profiles[:, 1].T, {"units": "1"}
        return xr.Dataset(variables, {"parameter": list(space.names)})


def _notes(found: Mapping[str, Any]) -> list[str]:
    notes, redundant = [], found["redundant"]
    if redundant:
        *others, last = [n for n in found["parameters"] if any(n in each["parameters"] for each in redundant)]
        changes = "; nor if ".join(each["words"] for each in redundant[:3])
        notes.append(
            f"{', '.join(others)}{' and ' * bool(others)}{last} cannot be fixed by any amount of such data. "
            f"No output changes if {changes}. Fix {len(redundant)} of the parameters, or add other data."
        )
    if found["missed"] > 0.5:
        notes.append(
            "The search missed the best fit. A profile found a log likelihood higher by "
            f"{found['missed']:.2g}. Use more starts."
        )
    if not found["solver_converged"]:
        notes.append(
            "The objective has not converged in the solver's accuracy. A finer solver tilts the log "
            f"likelihood by {found['solver_tilt']:.2g} within one sd of the fit. Lower the simulator's "
            "`tolerance` or `max_step`."
        )
    return notes
