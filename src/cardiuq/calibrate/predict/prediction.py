"""From a calibration to predictions of any outputs, under any protocol."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.calibrate.bayes.emulation import Emulated
from cardiuq.calibrate.bayes.fit import discrepancy_of
from cardiuq.calibrate.bayes.forward import Function, as_simulator
from cardiuq.calibrate.bayes.result import Analysis
from cardiuq.calibrate.bayes.settings import LikelihoodSettings
from cardiuq.calibrate.predict.decisions import describe_action, describe_event
from cardiuq.calibrate.predict.mixture import EMULATED, Predictive, Weighted, moments, quantiles
from cardiuq.calibrate.predict.settings import PredictionSettings
from cardiuq.calibrate.predict.validation import complaint, validate
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.observations import Observations
from cardiuq.core.runs import Runs, Simulator
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.emulate.emulator import FEWEST_RUNS
from cardiuq.gp.threads import one_thread


def predict(
    model: Simulator | Function,
    space: ParameterSpace,
    calibration: Analysis,
    settings: PredictionSettings | None = None,
    *,
    outputs: Sequence[str] = (),
    validation: Observations | None = None,
    seed: int = 1,
) -> Analysis:
    """Run a simulator, or a function that gives `outputs`, at the draws that `calibrate` kept.

    By default a function's outputs are those that `validation` and the settings name. One with the name of a
    calibrated output is taken to be that output.
    """
    settings = settings or PredictionSettings()
    named = [*outputs, *(validation.outputs if validation else ()), *settings.named_outputs()]
    simulator = as_simulator(model, space, list(dict.fromkeys(named)))
    if not simulator.outputs:
        raise InputError("There is nothing to predict. Name the function's `outputs`.")
    runs = simulator.run(prediction_points(calibration, space, seed))
    return analyse(calibration, space, runs, settings, validation, seed=seed)


def prediction_points(calibration: Analysis, space: ParameterSpace, seed: int) -> FloatArray:
    """Return the draws to predict from. Parameters that were not calibrated follow their priors."""
    if "fit" not in calibration.groups:
        raise InputError(
            "A ready likelihood has no observation model to predict with. Calibrate a simulator."
        )
    known = calibration.groups["fit"]["point"]
    points = space.sample(known.sizes["sample"], stream(seed, "prediction"))
    for name in set(space.names) & set(known["parameter"].values):
        points[:, space.names.index(name)] = known.sel(parameter=name).values
    return points


def analyse(
    calibration: Analysis,
    space: ParameterSpace,
    runs: Runs,
    settings: PredictionSettings,
    validation: Observations | None = None,
    *,
    numerical: FloatArray | None = None,
    same_outputs: bool = True,
    seed: int = 1,
) -> Analysis:
    """`runs` are at the first of the `prediction_points`; any others are emulated.

    `numerical` is each output's variance from the solver, or NaN. Without `same_outputs`, one that has an
    observed output's name is another quantity, as under another protocol.
    """
    fit, seen, names = calibration.groups["fit"], calibration.groups["observed_data"], list(runs.outputs)
    shared = seen["output"].values.tolist() if same_outputs else []
    check(settings, names, validation, shared)
    points = prediction_points(calibration, space, seed)
    with one_thread():
        simulated, emulator = _completed(space, runs, points, seed)
    sd, discrepancy_sd = _errors(calibration, names, shared, settings, validation)
    own = np.array([same_outputs or name not in seen["output"].values for name in names])
    gap = {
        part: own * np.nan_to_num(discrepancy_of(fit, part, names)) for part in ("mean", "variance", "draw")
    }
    numerical = np.full(len(names), np.nan) if numerical is None else numerical
    predictive = Predictive(
        simulated=simulated,
        mean=simulated + gap["mean"],
        emulator=emulator,
        discrepancy=gap["variance"] + discrepancy_sd**2,
        numerical=np.zeros_like(simulated) + np.nan_to_num(numerical),
        noise=sd**2,
        outputs=runs.outputs,
        status=np.concatenate([runs.status, np.full(len(points) - len(runs), EMULATED, dtype=object)]),
        errors=LikelihoodSettings(**calibration.summary["likelihood"]),
    )
    summary = summarise([(1.0, predictive)], settings, validation, runs.units)
    for name, column, error in zip(names, simulated.T, numerical, strict=True):
        one, values = summary["outputs"][name], column[~np.isnan(column)]
        one["simulator"] = {"mean": values.mean(), "sd": values.std()} if len(values) else None
        if np.isnan(error):
            one["variance"]["numerical"] = None
    summary["notes"] = [*_inherited_doubts(calibration), *summary["notes"]]
    counts = {"draws": len(points), "runs": len(runs), "failures": Counter(runs.status[~runs.ok].tolist())}

    scatter = np.sqrt(emulator + discrepancy_sd**2 + predictive.numerical)
    reality = simulated + gap["draw"] + scatter * stream(seed, "reality").normal(size=simulated.shape)
    columns = zip((*space.names, *names, "status"), (*points.T, *reality.T, predictive.status), strict=True)
    draws = xr.Dataset({name: ("sample", column) for name, column in columns})
    return Analysis.of({"draws": draws, "mixture": predictive.dataset()}, counts | summary, runs.units)


def check(
    settings: PredictionSettings,
    outputs: Sequence[str],
    validation: Observations | None,
    fitted: Sequence[str],
) -> None:
    """Refuse names that are not predicted, and errors or validation data that calibration already has."""
    held_out = validation.outputs if validation else ()
    for name in (*held_out, *settings.named_outputs()):
        if name not in outputs:
            raise InputError(f"{name!r} is not predicted. {suggest(name, outputs, 'Add it to the outputs.')}")
    for name in held_out:
        if name in fitted:
            raise InputError(
                f"Calibration has seen {name!r}, so it can validate nothing. Keep it in one of the two.",
                key=("validation", name),
            )
    for key in ("measurement_sd", "discrepancy_sd"):
        for name in set(getattr(settings, key)) & {*held_out, *fitted}:
            raise InputError(
                f"The observation of {name!r} gives this already. Remove it here.", key=(key, name)
            )


def summarise(
    models: Weighted, settings: PredictionSettings, validation: Observations | None, units: Mapping[str, str]
) -> dict[str, Any]:
    """Describe the predictions of one model, or of an average of several."""
    levels = np.array([(1 - settings.level) / 2, 0.5, (1 + settings.level) / 2])
    outputs = {name: _describe(models, name, levels) for name in models[0][1].outputs}
    actions = {
        name: describe_action(models, each, settings.events) for name, each in settings.actions.items()
    }
    undefined = [name for name, each in actions.items() if each["undefined"]]
    checked = validate(models, outputs, validation, units) if validation else None
    notes = [note] if checked and (note := complaint(checked, settings.level)) else []
    worst = max(outputs, key=lambda name: outputs[name]["failed"])
    if outputs[worst]["failed"] > 0.01:
        notes.append(
            f"{outputs[worst]['failed']:.0%} of the draws gave no {worst}. An output's figures describe "
            "only the draws that gave it."
        )
    if undefined:
        notes.append(f"Failed runs leave the utility of {', '.join(undefined)} undefined. Give `if_failed`.")
    return {
        "level": settings.level,
        "outputs": outputs,
        "validation": checked,
        "events": {name: describe_event(models, event) for name, event in settings.events.items()},
        "actions": actions,
        "best_action": None
        if undefined
        else max(actions, key=lambda name: actions[name]["expected_utility"], default=None),
        "notes": notes,
    }


def _describe(models: Weighted, name: str, levels: FloatArray) -> dict[str, Any]:
    mean, variance = moments(models, name)
    low, median, high = measured = quantiles(models, name, levels, measured=False)
    if variance["measurement"] > 0:
        measured = quantiles(models, name, levels, measured=True)
    failed = [w * np.isnan(each.mean[each.was_run, each.outputs.index(name)]).mean() for w, each in models]
    return {
        "mean": mean,
        "sd": np.sqrt(sum(part for source, part in variance.items() if source != "measurement")),
        **{
            "low": low,
            "median": median,
            "high": high,
            "measured_low": measured[0],
            "measured_high": measured[2],
        },
        "failed": sum(failed),
        "variance": variance,
    }


def _completed(
    space: ParameterSpace, runs: Runs, points: FloatArray, seed: int
) -> tuple[FloatArray, FloatArray]:
    """Return the outputs at all the points, with their variance: the runs' own, then emulated ones."""
    values, variance = (
        np.full((len(points), len(runs.outputs)), np.nan),
        np.zeros((len(points), len(runs.outputs))),
    )
    values[: len(runs)], rest = runs.values, slice(len(runs), None)
    for index, column in enumerate(runs.values.T if len(runs) < len(points) else ()):
        if np.isfinite(column).sum() >= max(FEWEST_RUNS, len(space) + 3):
            emulated = Emulated.of(space, runs.points, column[:, None], points[:0], seed)
            values[rest, index], variance[rest, index] = (each[:, 0] for each in emulated(points[rest]))
    return values, variance


def _errors(
    calibration: Analysis,
    names: Sequence[str],
    shared: Sequence[str],
    settings: PredictionSettings,
    validation: Observations | None,
) -> tuple[FloatArray, FloatArray]:
    """Return the measurements' sd, (n_draws, n_outputs), and the stated discrepancies', (n_outputs,)."""
    fit, seen = calibration.groups["fit"], calibration.groups["observed_data"]
    noise, gaps = dict(settings.measurement_sd), dict(settings.discrepancy_sd)
    if validation:
        noise |= dict(zip(validation.outputs, validation.sd, strict=True))
        gaps |= dict(zip(validation.outputs, validation.discrepancy_sd, strict=True))
    scale = fit["noise_scale"].values if "noise_scale" in fit else np.ones(fit.sizes["sample"])
    sd = np.outer(scale, [noise.get(name, 0.0) for name in names])
    for name in set(names) & set(shared):
        sd[:, names.index(name)] = fit["measurement_sd"].sel(output=name).values
        gaps[name] = seen["discrepancy_sd"].sel(output=name).item()
    return sd, np.array([gaps.get(name, 0.0) for name in names])


def _inherited_doubts(calibration: Analysis) -> list[str]:
    method = calibration.summary["method"]
    if calibration.summary["converged"] is False:
        return ["The calibration did not converge, so these predictions cannot be trusted."]
    if method == "optimise":
        return [
            "The predictions come from one best fit, so they leave out the uncertainty of the parameters."
        ]
    return [] if method == "mcmc" else [f"The predictions are as approximate as the draws from {method}."]
