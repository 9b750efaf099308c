"""Weighing models that were calibrated to the same observations, and averaging their predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from cardiuq.calibrate.bayes.result import Analysis
from cardiuq.calibrate.predict.mixture import Predictive
from cardiuq.calibrate.predict.prediction import summarise
from cardiuq.calibrate.predict.settings import ComparisonSettings, PredictionSettings
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.observations import Observations
from cardiuq.core.seeds import stream


def compare(
    calibrations: Mapping[str, Analysis],
    settings: ComparisonSettings | None = None,
    *,
    predictions: Mapping[str, Analysis] | None = None,
    prediction: PredictionSettings | None = None,
    validation: Observations | None = None,
    seed: int = 1,
) -> Analysis:
    """`predictions` has what `predict` gave for each model, with the settings `prediction` and `validation`.

    Weights by evidence are posterior probabilities, if one of the models is true. Weights by validation put
    the sum of the held-out observations' log predictive densities in the evidence's place.
    """
    settings, names = settings or ComparisonSettings(), list(calibrations)
    check(settings, names, validated=bool(predictions and validation))
    _require_same_data(calibrations, predictions)
    evidence = [calibrations[name].summary["log_evidence"] for name in names]
    checks = [predictions[name].summary["validation"] if predictions else None for name in names]
    odds = np.log([settings.prior.get(name, 1.0) for name in names])
    weights = {
        "evidence": None if None in evidence else _weights(odds, evidence),
        "validation": None
        if None in checks
        else _weights(odds, [each and each["log_score"] for each in checks]),
        "equal": softmax(odds),
    }
    models = {
        name: {
            key: calibrations[name].summary[key] for key in ("log_evidence", "log_evidence_se", "converged")
        }
        | {"validation": checked and {key: value for key, value in checked.items() if key != "outputs"}}
        | {"weight": {kind: None if each is None else each[index] for kind, each in weights.items()}}
        for index, (name, checked) in enumerate(zip(names, checks, strict=True))
    }
    used, groups = weights[settings.weights], {}
    summary: dict[str, Any] = {"weights": settings.weights, "best": None, "models": models, "average": None}
    summary["notes"] = _notes(names, weights, settings)
    units: dict[str, str] = {}
    if used is not None:
        summary["best"] = None if settings.weights == "equal" else _favourite(names, used)
        groups["weights"] = xr.Dataset({"weight": ("model", used, {"units": "1"})}, {"model": names})
    if used is not None and predictions:
        parts = [Predictive.from_dataset(predictions[name].groups["mixture"]) for name in names]
        draws = [predictions[name].groups["draws"][list(parts[0].outputs)] for name in names]
        units = {name: draws[0][name].attrs["units"] for name in parts[0].outputs}
        weighted = list(zip(used.tolist(), parts, strict=True))
        summary["average"] = summarise(weighted, prediction or PredictionSettings(), validation, units)
        for output, each in summary["average"]["outputs"].items():
            if any(
                predictions[name].summary["outputs"][output]["variance"]["numerical"] is None
                for name in names
            ):
                each["variance"]["numerical"] = None
        groups["draws"] = _mixed(names, draws, used, stream(seed, "average"))
    return Analysis.of(groups, summary, units)


def check(settings: ComparisonSettings, names: Sequence[str], *, validated: bool) -> None:
    for name in settings.prior:
        if name not in names:
            hint = suggest(name, names, f"The models are {', '.join(names)}.")
            raise InputError(f"There is no model {name!r}. {hint}", key=("prior", name))
    if settings.weights == "validation" and not validated:
        raise InputError(
            "These weights need predictions with `validation` observations. Add some.", key=("weights",)
        )


def _require_same_data(
    calibrations: Mapping[str, Analysis], predictions: Mapping[str, Analysis] | None
) -> None:
    if len(calibrations) < 2 or (predictions and set(predictions) != set(calibrations)):
        raise InputError("Give at least two models, and predictions for all of them or none.")
    seen = [each.groups["observed_data"]["value"].sortby("output") for each in calibrations.values()]
    if not all(seen[0].equals(each) for each in seen):
        raise InputError("The models were calibrated to different observations, so they cannot be compared.")
    if len({frozenset(each.summary["outputs"]) for each in (predictions or {}).values()}) > 1:
        raise InputError("The models predict different outputs. Ask each for the same.")


def _weights(log_odds: FloatArray, scores: Sequence[float | None]) -> FloatArray | None:
    """A summary holds None for a score of minus infinity."""
    total = log_odds + np.array([-np.inf if score is None else score for score in scores])
    return softmax(total) if np.isfinite(total).any() else None


def _favourite(names: Sequence[str], weights: FloatArray | None) -> str | None:
    """Odds of under 3 to 1 on the runner-up are barely worth a mention (Kass and Raftery 1995)."""
    if weights is None or weights.max() < 3 * np.sort(weights)[-2]:
        return None
    return names[int(weights.argmax())]


def _notes(
    names: Sequence[str], weights: Mapping[str, FloatArray | None], settings: ComparisonSettings
) -> list[str]:
    if weights[settings.weights] is None:
        cause = (
            "mcmc must converge for every model" if settings.weights == "evidence" else "every model failed"
        )
        return [f"The models could not be weighed by {settings.weights}: {cause}. Nothing was averaged."]
    evidence, validation, notes = (
        _favourite(names, weights["evidence"]),
        _favourite(names, weights["validation"]),
        [],
    )
    if evidence and validation and evidence != validation:
        notes.append(f"The evidence favours {evidence}, but validation favours {validation}.")
    if settings.weights == "validation":
        notes.append("The validation data chose the weights, so they are no fair test of the average.")
    return notes


def _mixed(
    names: Sequence[str], draws: Sequence[xr.Dataset], weights: FloatArray, rng: np.random.Generator
) -> xr.Dataset:
    """Return draws of the outputs, each with the `model` that it came from."""
    counts = rng.multinomial(max(each.sizes["sample"] for each in draws), weights)
    parts = [
        each.isel(sample=np.arange(count) % each.sizes["sample"]).assign_coords(
            model=("sample", np.full(count, name))
        )
        for name, each, count in zip(names, draws, counts, strict=True)
        if count
    ]
    return xr.concat(parts, "sample").isel(sample=rng.permutation(counts.sum())).drop_encoding()
