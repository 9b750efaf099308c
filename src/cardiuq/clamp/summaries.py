"""Peaks, time constants and Boltzmann curves, as they are read off simulated and recorded currents alike."""

import numpy as np
from scipy.special import expit

from cardiuq.core.arrays import FloatArray

OF_SWEEP = {"peak": "{I}", "end": "{I}", "tau": "ms", "tau_rise": "ms"}
OF_CURVE = {"v_half": "mV", "slope": "mV"}
_FITTED_SAMPLES, _LEAST_SAMPLES, _LEAST_CHANGE = 200, 5, 1e-4


def of_sweep(name: str, time_ms: FloatArray, currents: FloatArray) -> FloatArray:
    """Return one of `OF_SWEEP` for each row of a segment's (n, n_samples) currents."""
    top, rows = np.abs(currents).argmax(axis=1), np.arange(len(currents))
    if name == "peak":
        return currents[rows, top]
    if name == "end":
        return currents[:, -1]
    first, last = (top, 0 * top + len(time_ms) - 1) if name == "tau" else (0 * top, top)
    # Samples crowd towards the start, so that a fast decay in a long segment is still seen.
    picks = first[:, None] + (
        (last - first)[:, None] * np.linspace(0, 1, _FITTED_SAMPLES) ** 2
    ).round().astype(int)
    values = np.take_along_axis(currents, picks, axis=1)
    enough = (last - first >= _LEAST_SAMPLES) & (
        np.ptp(values, axis=1) > _LEAST_CHANGE * np.abs(values).max(axis=1)
    )
    with np.errstate(all="ignore"):
        return np.where(enough, _time_constant(time_ms[picks] - time_ms[first, None], values), np.nan)


def _time_constant(time_ms: FloatArray, values: FloatArray) -> FloatArray:
    """Fit a + b exp(-t / tau) by least squares. It is NaN if the best tau is over ten times the window."""
    values = values - values.mean(axis=1, keepdims=True)

    def explained(log_tau: FloatArray) -> FloatArray:
        decay = np.exp(-time_ms / np.exp(log_tau)[:, None])
        decay -= decay.mean(axis=1, keepdims=True)
        return (decay * values).sum(axis=1) ** 2 / (decay * decay).sum(axis=1)

    grid = np.log(time_ms[:, -1]) + np.linspace(-10, 3, 14)[:, None]
    best, width = grid[np.argmax([explained(each) for each in grid], axis=0), np.arange(len(values))], 1.0
    for _ in range(20):
        best = best + width / 2 * np.sign(explained(best + 1e-7) - explained(best - 1e-7))
        width /= 2
    return np.where(best < np.log(10 * time_ms[:, -1]), np.exp(best), np.nan)


def boltzmann(voltages: FloatArray, curves: FloatArray) -> dict[str, FloatArray]:
    """Fit top / (1 + exp((v_half - V) / slope)) to each row, which has a largest value of 1."""
    v = (voltages - voltages.mean()) / np.ptp(voltages)
    rising = np.sign((curves * v).sum(axis=1))
    fit = np.column_stack([8 * curves.mean(axis=1) - 4, 8 * rising, np.ones(len(curves))])
    step = np.zeros_like(fit)
    for _ in range(60):
        share = expit(fit[:, :1] + fit[:, 1:2] * v)
        bend = fit[:, 2:] * share * (1 - share)
        slopes = np.nan_to_num(np.stack([bend, bend * v, share], axis=2))
        normal = np.einsum("nki,nkj->nij", slopes, slopes) + 1e-12 * np.eye(3)
        step = np.linalg.solve(
            normal, np.einsum("nki,nk->ni", slopes, curves - fit[:, 2:] * share)[..., None]
        )[..., 0]
        fit += step / np.maximum(np.abs(step / [2, 4, 0.3]).max(axis=1, keepdims=True), 1)
    settled = np.where(np.abs(step).max(axis=1) < 1e-3, np.ptp(voltages), np.nan)
    with np.errstate(all="ignore"):
        return {"v_half": voltages.mean() - settled * fit[:, 0] / fit[:, 1], "slope": settled / fit[:, 1]}
