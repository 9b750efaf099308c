"""Each output's sensitivity to the inputs, gathered in a dataset and a summary."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.parallel import shared_map
from cardiuq.core.runs import Runs
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.emulate.emulator import Emulator
from cardiuq.emulate.jump import Jump
from cardiuq.emulate.storage import emulators_to_dataset
from cardiuq.gp.threads import one_thread
from cardiuq.sensitivity.analysis import Analysis, Estimate, common_unit, number
from cardiuq.sensitivity.coefficients import (
    MORRIS,
    REGRESSION,
    elementary_effects,
    morris_measures,
    regression_coefficients,
)
from cardiuq.sensitivity.direct import LEVELS, Indices, sampled_indices, sampled_main_effects, width
from cardiuq.sensitivity.emulated import emulated_indices
from cardiuq.sensitivity.over_time import indices_over_time
from cardiuq.sensitivity.screen import CONSTANT, FAILED_RUNS, JUMPS, Verdict, judge_emulator, screen
from cardiuq.sensitivity.settings import SensitivitySettings
from cardiuq.sensitivity.training import Training

_SOBOL = ("first_order", "total", "second_order", "main_effect")
_MEASURES = {"sobol": _SOBOL + REGRESSION, "morris": MORRIS, "regression": REGRESSION}
_NUMBERS = {
    "sobol": ("mean", "variance", "unexplained", "r_squared"),
    "morris": (),
    "regression": ("r_squared",),
}
_SUMMARISED = {"sobol": _SOBOL[:2], "morris": MORRIS, "regression": REGRESSION}
_FURTHER_DIMENSIONS = {"second_order": ("partner",), "main_effect": ("level",)}
_IN_OUTPUT_UNITS = ("main_effect", *MORRIS)
_GAPS = Verdict(FAILED_RUNS, "Too few of the runs that must be compared both succeeded. Add runs.")


@dataclass
class _Finding:
    """What is known of one output. Whatever is missing is undefined."""

    verdict: Verdict
    source: str = "simulator"
    measures: dict[str, Estimate] = field(default_factory=dict)
    numbers: dict[str, float] = field(default_factory=dict)
    negligible: BoolArray | bool = False
    emulator: Emulator | None = None


@dataclass(frozen=True, eq=False)
class Attribution:
    """The runs of a sensitivity analysis. `fewest` of them must give an output for it to be analysed."""

    space: ParameterSpace
    settings: SensitivitySettings
    runs: Runs
    seed: int
    fewest: int

    @cached_property
    def training(self) -> Training | None:
        return Training(self.space, self.settings, self.seed) if self.settings.emulated else None

    @cached_property
    def independent(self) -> Any:
        """The rows that are separate draws from the prior."""
        rows = np.arange(len(self.runs))
        if self.training is not None:
            return rows[self.training.filled]
        if self.settings.method == "morris":
            return rows[:: len(self.space) + 1]
        return rows[rows % width(len(self.space)) < 2] if self.settings.method == "sobol" else rows

    @cached_property
    def x(self) -> FloatArray:
        return self.space.to_scaled(self.runs.points[self.independent])

    @one_thread()
    def analysis(self) -> Analysis:
        found = dict(zip(self.runs.outputs, shared_map(self._find, self.runs.outputs), strict=True))
        dataset = self._dataset(list(found.values()))
        emulators = {name: one.emulator for name, one in found.items() if one.emulator is not None}
        return Analysis(
            dataset,
            self._summary(dataset),
            emulators=emulators_to_dataset(emulators, self.space.names) if emulators else None,
            traces={
                name: self._over_time(name) for name in self.runs.traces if self.settings.method == "sobol"
            },
        )

    def _screen(self, name: str, y: FloatArray) -> Verdict:
        rng = stream(self.seed, "screen", name)
        # Morris's trajectories are few, so a region shows itself only in all their runs together.
        if self.settings.method == "morris":
            return screen(self.space.names, self.runs.points, y, 4, rng)
        fewest = min(self.fewest, len(self.x) // 2)
        verdict = screen(self.space.names, self.x, y[self.independent], fewest, rng)
        if verdict.status == CONSTANT and len(self.x) < len(y):
            verdict = screen(self.space.names, self.runs.points[np.isfinite(y)], y[np.isfinite(y)], 1, rng)
        return (
            verdict if self.training is None or not verdict.ok else verdict.then(self.training.judge_nodes(y))
        )

    def _find(self, name: str) -> _Finding:
        y = self.runs[name]
        found = _Finding(self._screen(name, y))
        if found.verdict.status == CONSTANT:
            found.numbers, found.negligible = {"mean": np.median(y[np.isfinite(y)]), "variance": 0.0}, True
        if not found.verdict.ok:
            return found
        if self.settings.method == "morris":
            return self._morris(found, y)
        if self.settings.method == "sobol":
            self._sobol(found, name)
        sample = y[self.independent]
        known = np.isfinite(sample)
        if found.verdict.ok and known.sum() > len(self.space) + 3 and np.ptp(sample[known]):
            measures, found.numbers["r_squared"] = regression_coefficients(self.x[known], sample[known])
            found.measures |= measures
        return found

    def _morris(self, found: _Finding, y: FloatArray) -> _Finding:
        effects = elementary_effects(self.space.to_unit(self.runs.points), y)
        if np.isfinite(effects).sum(axis=0).min() < 3:
            return _Finding(_GAPS)
        found.measures = morris_measures(effects)
        # Half the mean square change over a step is near the total variance that involves the input.
        size = np.hypot(found.measures["mu_star"].high, found.measures["sigma"].high) / 2
        found.negligible = size**2 / 2 < self.settings.negligible * y[np.isfinite(y)].var()
        return found

    def _sobol(self, found: _Finding, name: str) -> None:
        d, y = len(self.space), self.runs[name]
        if self.training is None:
            values, base = y.reshape(-1, width(d)), self.space.to_unit(self.runs.points[self.independent])
            indices, curves = sampled_indices(values), sampled_main_effects(values, base.reshape(-1, 2 * d))
            if np.isnan(indices.total.value).any():
                found.verdict = _GAPS
        else:
            found.emulator = self.training.fit(self.runs, name)
            indices, curves = emulated_indices(found.emulator, self.space, stream(self.seed, "indices", name))
            found.source = found.emulator.kind
            found.numbers["unexplained"] = max(indices.unexplained, found.emulator.validation.unexplained)
            if isinstance(found.emulator.model, Jump):
                advice = " Set `rounds: 5` to place runs along it." if self.settings.rounds == 1 else ""
                found.verdict = found.verdict.then(Verdict(reason=JUMPS + advice))
            found.verdict = found.verdict.then(judge_emulator(found.numbers["unexplained"]))
        if found.verdict.ok:
            found.measures = dict(zip(_SOBOL, [*_bounded(indices), curves], strict=True))
            found.numbers |= {"mean": indices.mean, "variance": indices.variance}
            found.negligible = found.measures["total"].high < self.settings.negligible

    def _over_time(self, name: str) -> xr.Dataset:
        trace = self.runs.traces[name]
        # One number for each run, which fails if any of its trace does, and varies if any does.
        verdict = self._screen(name, trace.values @ np.linspace(1, 2, len(trace.time_ms)))
        dataset = indices_over_time(
            trace, self.runs.points, self.training, verdict, stream(self.seed, "trace", name)
        )
        unit = self.runs.units.get(name, "unknown")
        for variable, units in {"mean": unit, "variance": f"({unit})^2", "unexplained": "1"}.items():
            dataset[variable].attrs["units"] = units
        return dataset.assign_coords(parameter=list(self.space.names))

    def _dataset(self, found: list[_Finding]) -> xr.Dataset:
        method, d, names = self.settings.method, len(self.space), list(self.space.names)
        sizes, unit = {"partner": d, "level": len(LEVELS)}, common_unit(self.runs, self.runs.outputs)
        variables: dict[str, Any] = {
            "status": ("output", [one.verdict.status for one in found]),
            "reason": ("output", [one.verdict.reason for one in found]),
            "source": ("output", [one.source for one in found]),
            "output_unit": ("output", [self.runs.units.get(name, "unknown") for name in self.runs.outputs]),
            "failed": ("output", 1 - np.isfinite(self.runs.values).mean(axis=0), {"units": "1"}),
        }
        for name in _MEASURES[method]:
            further = _FURTHER_DIMENSIONS.get(name, ())
            undefined = Estimate.undefined(d, *(sizes[dimension] for dimension in further))
            variables |= Estimate.stacked([one.measures.get(name, undefined) for one in found]).variables(
                name, ("output", "parameter", *further), unit if name in _IN_OUTPUT_UNITS else "1"
            )
        for name in _NUMBERS[method]:
            units = {"mean": unit, "variance": f"({unit})^2"}.get(name, "1")
            variables[name] = "output", [one.numbers.get(name, np.nan) for one in found], {"units": units}
        coordinates: dict[str, Any] = {"output": list(self.runs.outputs), "parameter": names}
        if method != "regression":
            negligible = np.array([np.broadcast_to(one.negligible, d) for one in found])
            fixable = negligible.all(axis=0) & any(one.verdict.ok for one in found)
            variables["negligible"] = ("output", "parameter"), negligible.astype(np.int8), {"units": "1"}
            variables["fixable"] = "parameter", fixable.astype(np.int8), {"units": "1"}
        if method == "sobol":
            at = self.space.quantiles(np.outer(LEVELS, np.ones(d))).T
            variables["main_effect_at"] = (
                ("parameter", "level"),
                at,
                {"units": common_unit(self.runs, self.space.names)},
            )
            coordinates |= {"partner": names, "level": ("level", LEVELS, {"units": "1"})}
        return xr.Dataset(variables, coordinates, {"method": method, "runs": len(self.runs)})

    def _summary(self, dataset: xr.Dataset) -> dict[str, Any]:
        method, names, outputs = self.settings.method, self.space.names, {}
        for j, output in enumerate(self.runs.outputs):
            entry: dict[str, Any] = {
                key: str(dataset[key].values[j]) for key in ("status", "reason", "source")
            }
            entry |= {key: number(dataset[key].values[j]) for key in _NUMBERS[method]}
            for key in _SUMMARISED[method]:
                entry[key] = dict(zip(names, map(number, dataset[key].values[j]), strict=True))
            outputs[output] = entry
        fixable = np.flatnonzero(dataset["fixable"].values) if "fixable" in dataset else ()
        return {
            "method": method,
            "runs": len(self.runs),
            "failed": int((~self.runs.ok).sum()),
            "fixable": [names[index] for index in fixable],
            "outputs": outputs,
        }


def _bounded(indices: Indices) -> list[Estimate]:
    return [each.clipped(0, 1) for each in (indices.first, indices.total, indices.second)]
