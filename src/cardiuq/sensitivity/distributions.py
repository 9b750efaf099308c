"""The propagated sample and its statistics, gathered in datasets and a summary."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.core.arrays import FloatArray
from cardiuq.core.parallel import shared_map
from cardiuq.core.runs import OK, Runs
from cardiuq.gp.threads import one_thread
from cardiuq.sensitivity.analysis import Analysis, common_unit, number
from cardiuq.sensitivity.screen import Verdict, enough
from cardiuq.sensitivity.settings import PropagationSettings
from cardiuq.sensitivity.statistics import FIELDS, UNDEFINED, Prediction, Sample
lazy from cardiuq.emulate.storage import emulators_to_dataset
lazy from cardiuq.sensitivity.prediction import Predictor

EXPECTED_TO_FAIL, NOT_EMULATED = "expected_to_fail", "not_emulated"


@one_thread()
def describe(settings: PropagationSettings, runs: Runs, predictor: Predictor | None) -> Analysis:
    """Describe the runs themselves or, with a `predictor`, the sample that it draws."""
    emulators = None
    if predictor is None:
        found = {
            name: Prediction(np.where(np.isfinite(runs[name]), runs[name], np.nan)) for name in runs.outputs
        }
        points, status = runs.points, runs.status
    else:
        found = dict(zip(runs.outputs, shared_map(predictor.output, runs.outputs), strict=True))
        points = predictor.points
        failing = np.any([np.isnan(one.values) & one.verdict.ok for one in found.values()], axis=0)
        complete = all(one.verdict.ok for one in found.values())
        status = np.where(failing, EXPECTED_TO_FAIL, OK if complete else NOT_EMULATED).astype(object)
        fitted = {name: one.emulator for name, one in found.items() if one.emulator is not None}
        emulators = emulators_to_dataset(fitted, runs.parameters) if fitted else None
    columns = dict(zip(runs.parameters, points.T, strict=True)) | {
        name: one.values for name, one in found.items()
    }
    dataset = xr.Dataset(
        {name: ("sample", values, _unit(runs, name)) for name, values in columns.items()}
        | {"status": ("sample", status, {})}
    )
    statistics = _statistics(settings, runs, found)
    traces = {
        name: _bands(
            settings, trace.time_ms, predictor.traces(name) if predictor else trace.values, _unit(runs, name)
        )
        for name, trace in runs.traces.items()
    }
    summary = {"samples": len(points), "runs": len(runs), "failed": int((~runs.ok).sum())}
    return Analysis(dataset, summary | _summary(statistics), statistics, emulators, traces)


def _unit(runs: Runs, name: str) -> dict[str, str]:
    return {"units": runs.units.get(name, "unknown")}


def _verdict(one: Prediction, failed: float) -> Verdict:
    """`failed` is the share of the simulator's runs that did."""
    missing = np.isnan(one.values)
    if not one.verdict.ok or not (missing.any() or failed):
        return one.verdict
    if not (verdict := enough(missing, 2)).ok:
        return verdict
    if not missing.any():
        return one.verdict.then(
            Verdict(reason=f"{failed:.1%} of the runs failed, with no pattern, and were left out.")
        )
    fail = "are expected to fail" if one.doubt else "failed"
    return one.verdict.then(
        Verdict(reason=f"{missing.mean():.2%} of the samples {fail}. The figures describe the rest.")
    )


def _statistics(settings: PropagationSettings, runs: Runs, found: Mapping[str, Prediction]) -> xr.Dataset:
    run_failures = dict(zip(runs.outputs, 1 - np.isfinite(runs.values).mean(axis=0), strict=True))
    verdicts = {name: _verdict(one, run_failures[name]) for name, one in found.items()}
    samples = {
        name: Sample(one.values, one.doubt) if verdicts[name].ok else None for name, one in found.items()
    }
    failed = {
        name: (np.isnan(one.values).mean() if one.verdict.ok else 0) or run_failures[name]
        for name, one in found.items()
    }
    unit, levels, events = common_unit(runs, runs.outputs), sorted(set(settings.quantiles)), settings.events
    chances = np.reshape(
        [
            sample.probability(event) if (sample := samples[event.output]) else UNDEFINED
            for event in events.values()
        ],
        (len(events), len(FIELDS)),
    )
    lost, share = np.array([failed[event.output] for event in events.values()]), {"units": "1"}
    variables: dict[str, Any] = {
        "status": ("output", [verdict.status for verdict in verdicts.values()]),
        "reason": ("output", [verdict.reason for verdict in verdicts.values()]),
        "source": ("output", [one.source for one in found.values()]),
        "output_unit": ("output", [_unit(runs, name)["units"] for name in found]),
        "failed": ("output", list(failed.values()), share),
        "unexplained": (
            "output",
            [one.emulator.validation.unexplained if one.emulator else np.nan for one in found.values()],
            share,
        ),
        **_five("mean", ("output",), [s.mean() if s else UNDEFINED for s in samples.values()], unit),
        **_five("sd", ("output",), [s.sd() if s else UNDEFINED for s in samples.values()], unit),
        **_five(
            "quantile",
            ("output", "probability"),
            [[s.quantile(level) if s else UNDEFINED for level in levels] for s in samples.values()],
            unit,
        ),
        **_five("event_probability", ("event",), chances, "1"),
        "event_least": ("event", chances[:, 0] * (1 - lost), share),
        "event_most": ("event", chances[:, 0] * (1 - lost) + lost, share),
        "event_output": ("event", np.array([event.output for event in events.values()], dtype=str)),
    }
    for side in ("above", "below"):
        bounds = np.array([getattr(event, side) for event in events.values()], dtype=float)
        variables[f"event_{side}"] = "event", bounds, {"units": unit}
    if any(one.moments for one in found.values()):
        for name, units in {"mean": unit, "mean_sd": unit, "variance": f"({unit})^2"}.items():
            moments = [getattr(one.moments, name, np.nan) for one in found.values()]
            variables[f"closed_form_{name}"] = "output", moments, {"units": units}
    coordinates = {
        "output": list(found),
        "probability": ("probability", levels, share),
        "event": np.array(list(events), dtype=str),
    }
    return xr.Dataset(variables, coordinates)


def _five(name: str, dimensions: tuple[str, ...], statistics: Any, unit: str) -> dict[str, Any]:
    parts = np.moveaxis(np.asarray(statistics, dtype=float), -1, 0)
    return {
        name + suffix: (dimensions, part, {"units": unit}) for suffix, part in zip(FIELDS, parts, strict=True)
    }


def _bands(
    settings: PropagationSettings, time_ms: FloatArray, values: FloatArray, unit: dict[str, str]
) -> xr.Dataset:
    """Describe (n, n_times) traces at each time, over those that reach it."""
    levels = sorted(set(settings.quantiles))
    bands = np.full((len(levels) + 2, len(time_ms)), np.nan)
    for index, column in enumerate(values.T):
        if len(known := column[np.isfinite(column)]) > 1:
            bands[:, index] = known.mean(), known.std(ddof=1), *np.quantile(known, levels)
    return xr.Dataset(
        {
            "mean": ("time_ms", bands[0], unit),
            "sd": ("time_ms", bands[1], unit),
            "quantile": (("probability", "time_ms"), bands[2:], unit),
        },
        {
            "time_ms": ("time_ms", time_ms, {"units": "ms"}),
            "probability": ("probability", levels, {"units": "1"}),
        },
    )


def _summary(statistics: xr.Dataset) -> dict[str, Any]:
    values = {str(name): variable.values for name, variable in statistics.variables.items()}

    def interval(name: str, index: int) -> list[float | None]:
        return [number(values[name + end][index]) for end in ("_low", "_high")]

    numbers = ["failed", "mean", "sd", *(name for name in values if name.startswith("closed_form"))]
    outputs = {
        str(output): {key: str(values[key][j]) for key in ("status", "reason", "source")}
        | {key: number(values[key][j]) for key in numbers}
        | {
            "mean_interval": interval("mean", j),
            "quantiles": dict(
                zip(map(str, values["probability"]), map(number, values["quantile"][j]), strict=True)
            ),
        }
        for j, output in enumerate(values["output"])
    }
    events = {
        str(event): {
            "probability": number(values["event_probability"][k]),
            "interval": interval("event_probability", k),
        }
        for k, event in enumerate(values["event"])
    }
    return {"outputs": outputs, "events": events}
