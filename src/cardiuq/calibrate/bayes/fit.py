"""The outputs at some of the draws: how well they meet the observations, and all that prediction needs."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from cardiuq.calibrate.bayes.driver import Journal, State, once
from cardiuq.calibrate.bayes.likelihood import Likelihood
from cardiuq.calibrate.bayes.target import Target
from cardiuq.core.arrays import FloatArray
from cardiuq.core.observations import Observations

_MOST_VALUES = 5_000_000


def fit_dataset(
    target: Target, likelihood: Likelihood, draws: FloatArray, n: int, seed: int, journal: Journal
) -> dict[str, xr.Dataset]:
    """Return the groups `fit`, for up to `n` of the (n_draws, n_variables) draws, and `observed_data`."""
    observations = likelihood.observations

    def work(rng: np.random.Generator) -> State:
        points = rng.permutation(draws)[: min(n, max(_MOST_VALUES // len(observations), 50))]
        outputs, variance = target.run(points)
        state = {
            "points": points,
            "simulated": outputs,
            "emulator_variance": 0 * outputs if variance is None else variance,
        }
        if likelihood.discrepancy.outputs:
            state["discrepancy"] = likelihood.discrepancy_given(outputs, variance, target.terms(points), rng)
        return state

    state, d, by_output = once("fit", work, seed, journal), target.n_parameters, ("sample", "output")
    sd = likelihood.measurement_sd(target.terms(state["points"]))
    fit = xr.Dataset(
        {
            "point": (("sample", "parameter"), state["points"][:, :d]),
            "simulated": (by_output, state["simulated"]),
            "emulator_variance": (by_output, state["emulator_variance"]),
            "measurement_sd": (by_output, np.broadcast_to(sd, state["simulated"].shape).copy()),
        },
        {"parameter": list(target.space.names[:d]), "output": list(observations.outputs)},
    )
    if likelihood.settings.unknown_noise is True:
        fit["noise_scale"] = ("sample", target.terms(state["points"])["noise_scale"])
    if "discrepancy" in state:
        for name, values in zip(("mean", "variance", "draw"), state["discrepancy"], strict=True):
            fit[f"discrepancy_{name}"] = (("sample", "gap_output"), values)
        fit = fit.assign_coords(gap_output=list(likelihood.discrepancy.outputs))
    observed = {name: ("output", getattr(observations, name)) for name in ("value", "sd", "discrepancy_sd")}
    return {"fit": fit, "observed_data": xr.Dataset(observed, {"output": list(observations.outputs)})}


def discrepancy_of(fit: xr.Dataset, part: str, outputs: list[str]) -> FloatArray:
    """Return the discrepancy's `mean`, `variance` or `draw`, (n_samples, n_outputs); 0 if it has none."""
    if "gap_output" not in fit.coords:
        return np.zeros((fit.sizes["sample"], len(outputs)))
    return fit[f"discrepancy_{part}"].reindex(gap_output=outputs, fill_value=0.0).values


def fit_summary(fit: xr.Dataset, observations: Observations) -> tuple[dict[str, Any], list[str]]:
    """Return, for each output, the fitted reality and its `error` in standard deviations; and notes."""
    names = list(observations.outputs)
    reality = fit["simulated"].values + discrepancy_of(fit, "draw", names)
    reality = reality[~np.isnan(reality[:, 0])]
    if not len(reality):
        return {}, ["The simulator failed at every one of the draws that were tried. Do not use them."]
    mean, (low, high) = reality.mean(axis=0), np.quantile(reality, [0.05, 0.95], axis=0)
    sd = np.sqrt((fit["measurement_sd"].values ** 2).mean(axis=0) + observations.discrepancy_sd**2)
    errors = (mean - observations.value) / np.sqrt(
        sd**2 + np.nanmean(fit["emulator_variance"].values, axis=0)
    )
    columns = {
        "observed": observations.value,
        "sd": sd,
        "mean": mean,
        "q05": low,
        "q95": high,
        "error": errors,
    }
    summary = {
        name: {key: values[index] for key, values in columns.items()} for index, name in enumerate(names)
    }
    worst, notes = int(np.abs(errors).argmax()), []
    if abs(errors[worst]) > -ndtri(0.00135 / len(names)) or np.mean(errors**2) > 1 + 5 * np.sqrt(
        2 / len(names)
    ):
        notes.append(
            f"The model does not fit: it misses {names[worst]} by {abs(errors[worst]):.1f} standard "
            "deviations. The intervals assume that it fits, so they are too narrow. Allow for discrepancy, "
            "or widen the priors."
        )
    if len(reality) < 0.99 * fit.sizes["sample"]:
        notes.append(f"The simulator failed at {1 - len(reality) / fit.sizes['sample']:.0%} of the draws.")
    return summary, notes
