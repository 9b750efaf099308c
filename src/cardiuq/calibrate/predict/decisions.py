"""The probabilities of events and the expected utilities of actions: in reality, not in a measurement."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cardiuq.calibrate.predict.mixture import Predictive, Weighted
from cardiuq.calibrate.predict.settings import Action, Event
from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import OK

ANY_FAILURE = "failed"


def chances(predictive: Predictive, event: Event) -> FloatArray:
    """Return the event's probability given each draw; NaN where a failed run leaves it undecided."""
    chance = np.zeros(len(predictive.status))
    if event.output:
        marginal = predictive.marginal(event.output, measured=False)
        chance = marginal.below(np.inf if event.below is None else np.nextafter(event.below, -np.inf))
        chance -= 0 if event.above is None else marginal.below(event.above)
    named = (
        predictive.status != OK if ANY_FAILURE in event.status else np.isin(predictive.status, event.status)
    )
    return np.where(named & predictive.was_run, 1.0, chance)


def utilities(predictive: Predictive, action: Action, events: Mapping[str, Event]) -> FloatArray:
    """Return the action's expected utility given each draw."""
    total = np.full(len(predictive.status), action.utility)
    for name, utility in action.events.items():
        total += utility * chances(predictive, events[name])
    for name, weight in action.outputs.items():
        total += weight * predictive.mean[:, predictive.outputs.index(name)]
    return total if action.if_failed is None else np.where(np.isnan(total), action.if_failed, total)


def describe_event(models: Weighted, event: Event) -> dict[str, float]:
    """`probability` is among the draws that decide it. `least` and `most` count the rest as no and yes."""
    weights, values = _pooled(models, lambda each: chances(each, event), bool(event.status))
    decided = ~np.isnan(values)
    mean, error = _mean(weights[decided], values[decided])
    least = float(weights[decided] @ values[decided])
    return {"probability": mean, "se": error, "least": least, "most": least + weights[~decided].sum()}


def describe_action(models: Weighted, action: Action, events: Mapping[str, Event]) -> dict[str, Any]:
    """The expected utility is NaN if any draw leaves it undefined: leaving those out would favour risk."""
    by_status = any(events[name].status for name in action.events)
    weights, values = _pooled(models, lambda each: utilities(each, action, events), by_status)
    mean, error = _mean(weights, values)
    return {"expected_utility": mean, "se": error, "undefined": weights[np.isnan(values)].sum()}


def _pooled(
    models: Weighted, of: Callable[[Predictive], FloatArray], by_status: bool
) -> tuple[FloatArray, FloatArray]:
    """Return a weight and a value for each draw. Only those that were simulated can tell of a status."""
    parts = [(weight, of(each)[each.was_run | (not by_status)]) for weight, each in models if weight > 0]
    weights = np.concatenate([np.full(len(values), weight / len(values)) for weight, values in parts])
    return weights, np.concatenate([values for _, values in parts])


def _mean(weights: FloatArray, values: FloatArray) -> tuple[float, float]:
    """Return the weighted mean, and its standard error for independent draws."""
    if not len(values):
        return np.nan, np.nan
    weights = weights / weights.sum()
    mean = float(weights @ values)
    return mean, float(np.linalg.norm(weights * (values - mean)))
