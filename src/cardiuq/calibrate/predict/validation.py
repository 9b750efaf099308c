"""Predictions against observations that calibration never saw."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from scipy.special import bdtr

from cardiuq.calibrate.predict.mixture import Weighted, among_successes, log_density
from cardiuq.core.arrays import FloatArray
from cardiuq.core.observations import Observations

STATISTICS = ("rmse", "bias", "efficiency", "correlation")
_UNLIKELY = 0.01


def fit_statistics(predicted: FloatArray, observed: FloatArray) -> dict[str, float]:
    """`bias` is predicted minus observed. `efficiency` is Nash and Sutcliffe's."""
    errors, spread = predicted - observed, observed.var()
    varied = len(observed) > 2 and spread > 0 and predicted.var() > 0
    return {
        "rmse": np.sqrt(np.mean(errors**2)),
        "bias": errors.mean(),
        "efficiency": 1 - np.mean(errors**2) / spread if spread > 0 else np.nan,
        "correlation": np.corrcoef(predicted, observed)[0, 1] if varied else np.nan,
    }


def validate(
    models: Weighted,
    predicted: Mapping[str, Mapping[str, Any]],
    observed: Observations,
    units: Mapping[str, str],
) -> dict[str, Any]:
    """`predicted` has each output's `mean`, and its `measured_low` and `measured_high`.

    Errors in different units cannot be pooled, so the `STATISTICS` are given `by_unit`, and at the top level
    only if there is one unit.
    """
    outputs = {}
    for name, value, sd in zip(observed.outputs, observed.value, observed.sd, strict=True):
        parts = among_successes(models, name)
        below = [w * np.nanmean(each.marginal(name, measured=True).below(value)) for w, each in parts]
        outputs[name] = {
            "observed": value,
            "sd": sd,
            "error": predicted[name]["mean"] - value,
            "covered": predicted[name]["measured_low"] <= value <= predicted[name]["measured_high"],
            "probability_below": sum(below) if below else np.nan,
            "log_score": log_density(models, name, value),
        }
    unit = np.array([units.get(name, "unknown") for name in observed.outputs])
    means = np.array([predicted[name]["mean"] for name in observed.outputs])
    by_unit = {
        each: {"outputs": (unit == each).sum()}
        | fit_statistics(means[unit == each], observed.value[unit == each])
        for each in dict.fromkeys(unit.tolist())
    }
    return {
        "coverage": np.mean([each["covered"] for each in outputs.values()]),
        "log_score": sum(each["log_score"] for each in outputs.values()),
        **{key: by_unit[unit[0]][key] if len(by_unit) == 1 else None for key in STATISTICS},
        "by_unit": by_unit,
        "outputs": outputs,
    }


def complaint(validation: Mapping[str, Any], level: float) -> str | None:
    """Speak up if so few observations are covered, or one is so far out, that chance is an unlikely cause."""
    outputs = validation["outputs"]
    covered = sum(each["covered"] for each in outputs.values())
    tails = {
        name: np.nan_to_num(0.5 - abs(each["probability_below"] - 0.5)) for name, each in outputs.items()
    }
    worst = min(tails, key=lambda name: tails[name])
    if bdtr(covered, len(outputs), level) > _UNLIKELY and 2 * tails[worst] * len(outputs) > _UNLIKELY:
        return None
    return (
        f"The predictions fail validation: their {100 * level:g}% intervals hold {covered} of {len(outputs)} "
        f"observations, and {worst} is missed most. Do not rely on them. Allow for discrepancy, or change "
        "the model."
    )
