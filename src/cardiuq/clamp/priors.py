"""The prior that a constant of a current gets by default, from the part that it plays."""

from typing import Any

import numpy as np

from cardiuq.clamp.current import Current
from cardiuq.compiler.graph import evaluate
from cardiuq.compiler.model import VOLTAGE, CellModel, Change

_VOLTAGES_MV = np.array([-61.3, -17.9, 23.7])
# Clerx et al. (2019), doi:10.1016/j.bpj.2019.08.001, per ms and per mV.
_RATE, _STEEPNESS = (1e-7, 1e3), (1e-7, 0.4)


def default_prior(model: CellModel, current: str, name: str) -> dict[str, Any] | None:
    """Return a prior for A or B in a rate A exp(B V), or for a conductance; None for anything else."""
    value = model.values.get(name, 0.0)
    clamped = Current(model.changed([Change(name, "scales", parameter=0)]), current, 1)
    inputs: dict = {state.name: 0.3 for state in clamped.gating.states} | {VOLTAGE: _VOLTAGES_MV}
    rates = [rate for block in clamped.gating.blocks for rate in block.transitions().values()]
    with np.errstate(all="ignore"):
        once, twice = (
            evaluate([clamped.gating.current, *rates], inputs | {0: factor}) for factor in (1.0, 2.0)
        )
        changes = [
            np.log(np.broadcast_to(b / a, _VOLTAGES_MV.shape)) for a, b in zip(once, twice, strict=True)
        ]
    of_current, *of_rates = (None if np.allclose(each, 0) else each for each in changes)
    altered = [each for each in of_rates if each is not None and np.isfinite(each).all()]
    if value <= 0:
        return None
    if not altered and of_current is not None and np.allclose(of_current, np.log(2)):
        return {"prior": "loguniform", "low": value / 100, "high": value * 100}
    if altered and all(np.allclose(np.abs(each), np.log(2)) for each in altered):
        # A constant that divides a rate is a time, and the file's unit of time may not be ms.
        low, high = np.sort(np.multiply(_RATE, model.time_unit_ms) ** np.sign(altered[0][0]))
        return {"prior": "loguniform", "low": min(low, value / 100), "high": max(high, value * 100)}
    steepness = [each / _VOLTAGES_MV for each in altered]
    if altered and all(np.allclose(each, each[0]) for each in steepness):
        per_mv = abs(steepness[0][0]) / value
        if np.isclose(per_mv, 1 / model.voltage_factor):
            return {
                "prior": "uniform",
                "low": _STEEPNESS[0] / per_mv,
                "high": max(_STEEPNESS[1] / per_mv, 2 * value),
            }
    return None
