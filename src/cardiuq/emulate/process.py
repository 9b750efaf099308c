"""Fitting and validating an emulator that is a Gaussian process."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.emulate.emulator import (
    FEWEST_RUNS,
    Emulator,
    Merit,
    has_long_tails,
    latent_floor,
    left_out,
    log_density,
    require_finite,
    with_rounding,
)
from cardiuq.emulate.kinds import Kind, Options
from cardiuq.emulate.local import LOCALITIES, LocalError, blended, left_out_factors
from cardiuq.emulate.validation import UNTESTED, HeldOut, Validation, judge
from cardiuq.emulate.warp import Warp, candidate_warps
from cardiuq.gp.axes import angles, reduced, turned
from cardiuq.gp.kernels import Kernel
from cardiuq.gp.likelihood import for_runs, maximise_likelihood
from cardiuq.gp.model import Hyperparameters, Trend
from cardiuq.gp.posterior import Posterior
from cardiuq.gp.threads import one_thread

_MOST_TUNING_RUNS = 300
"""The search for hyperparameters costs n^3 at every step, so only the last steps use twice this many."""


@one_thread()
def fit_emulator(
    x: FloatArray,
    y: FloatArray,
    rng: np.random.Generator,
    *,
    kernel: Kernel = "matern52",
    checked: BoolArray | None = None,
    focus: float | None = None,
    resolution: float = 0.0,
    rarity: float = 0.05,
    merit: Merit | None = None,
) -> Emulator:
    """Fit, validate and, if need be, widen an emulator of finite values `y`.

    `checked` marks the runs that lie where it will be used; by default all do. `focus` is the value near
    which accuracy matters most; by default the median. Errors below `resolution`, in the output's unit, are
    ignored. Intervals are made to hold out to a tail probability of `rarity`; the default suits 95%
    intervals. `merit` decides between scales; by default it is `log_density`.
    """
    require_finite(x, y)
    merit = merit or log_density
    checked = np.ones(len(y), dtype=bool) if checked is None else checked
    if checked.sum() < FEWEST_RUNS:
        return left_out(x, y, checked, kernel)

    order = np.concatenate([rng.permutation(np.flatnonzero(rows)) for rows in (checked, ~checked)])
    task = _Task(x, y, kernel, checked, order, with_rounding(resolution, y), rarity)
    blind = task.blind(Warp())
    best = task.validated(blind, Warp())
    if has_long_tails(best):
        for warp in candidate_warps(y, float(np.median(y)) if focus is None else focus):
            warped_blind = task.blind(warp)
            warped = task.validated(warped_blind, warp)
            if merit(warped) > merit(best) + 0.1:
                blind, best = warped_blind, warped
    if np.std(best.validation.simulated - best.validation.loo_mean) > 10 * task.resolution:
        best = task.validated(task.sharpened(blind, best.warp), best.warp)
    return best


@dataclass(frozen=True, eq=False)
class _Task:
    """One output's runs. `order` is random, with the checked runs first; its head is held out."""

    x: FloatArray
    y: FloatArray
    kernel: Kernel
    checked: BoolArray
    order: IntArray
    resolution: float
    rarity: float

    @property
    def parts(self) -> list[IntArray]:
        """The runs that are held out, and the rest."""
        return np.split(self.order, [min(max(int(self.checked.sum()) // 5, 2), 100)])

    def blind(self, warp: Warp) -> Posterior:
        """Fit a process to the runs that are not held out."""
        x, latent = self.x[self.parts[1]], warp.forward(self.y[self.parts[1]])
        found = maximise_likelihood(x[:_MOST_TUNING_RUNS], latent[:_MOST_TUNING_RUNS], kernel=self.kernel)
        return Posterior(x, latent, for_runs(found, len(x)))

    def sharpened(self, blind: Posterior, warp: Warp) -> Posterior:
        """Turn or reduce a `blind` process's axes if that helps the held-out runs, and polish it."""
        x, latent = self.x[self.parts[0]], warp.forward(self.y[self.parts[0]])
        best = min(
            blind, turned(blind, _MOST_TUNING_RUNS), reduced(blind), key=lambda p: _surprise(p, x, latent)
        )
        if len(best.x) <= _MOST_TUNING_RUNS:
            return best
        rows = slice(2 * _MOST_TUNING_RUNS)
        found = maximise_likelihood(
            best.x[rows], best.y[rows], kernel=self.kernel, start=best.hyperparameters
        )
        return Posterior(best.x, best.y, for_runs(found, len(best.x)))

    def validated(self, blind: Posterior, warp: Warp) -> Emulator:
        """Test a `blind` process on the held-out runs, and then let it learn from them too."""
        x, latent = self.x, warp.forward(self.y)
        floor = latent_floor(self.y, warp, self.resolution)
        (held, rest), hyperparameters = self.parts, for_runs(blind.hyperparameters, len(x))
        residuals = latent[held] - blind.mean(x[held])
        covariance = blind.covariance(x[held]) + floor * np.eye(len(held))
        held_out = HeldOut.of(residuals, covariance, len(rest) - len(Trend.of(x[rest], "linear").offset))

        if len(rest) < _MOST_TUNING_RUNS:
            hyperparameters = maximise_likelihood(x, latent, kernel=self.kernel, start=hyperparameters)
        posterior = Posterior(x, latent, hyperparameters)
        (mean, variance), factors = posterior.leave_one_out(), left_out_factors(posterior, floor)
        blind_factors = LocalError.of(blind, floor).factor(x[held])
        # Axes that were turned to suit these runs flatter their leave-one-out errors (Akaike's correction).
        optimism = np.sqrt(1 + 2 * angles(hyperparameters) / len(x))
        predicted, emulators = warp.inverse(mean[self.checked]), []
        for locality in LOCALITIES:
            sd = np.sqrt(blended(factors, locality) * variance + floor)
            errors = ((latent - mean) / sd)[self.checked]
            blind_sd = np.sqrt(blended(blind_factors, locality) * covariance.diagonal())
            # A surprise among the held-out runs has already raised the final fit's variance; count it once.
            surprise = residuals / np.maximum(blind_sd, sd[held])
            validation = Validation(
                *judge(optimism * errors, surprise, held_out.p_value, self.rarity),
                simulated=self.y[self.checked],
                loo_mean=predicted,
                loo_sd=sd[self.checked] * warp.stretch(predicted),
                loo_errors=errors,
                held_out=held_out,
            )
            emulators.append(Emulator(x, self.y, hyperparameters, warp, float(floor), locality, validation))
        return max(emulators, key=log_density)


def _surprise(posterior: Posterior, x: FloatArray, y: FloatArray) -> float:
    """Return minus the mean log density of new runs under Laplace errors, which forgive a stray one."""
    scale = np.sqrt(posterior.variance(x) / 2)
    return float(np.mean(np.log(scale) + np.abs(y - posterior.mean(x)) / scale))


def fit_untested(x: FloatArray, y: FloatArray, kernel: Kernel = "matern52") -> Emulator:
    """Return a Gaussian process through runs that are too few to validate it. It takes them to be exact."""
    found = maximise_likelihood(x, y, kernel=kernel, nugget=1e-10)
    reason = f"{len(y)} runs are too few to test the emulator, so its errors are its own estimates."
    floor = latent_floor(y, Warp(), with_rounding(0, y))
    return Emulator(x, y, found, Warp(), floor, 0.0, replace(Validation.untested(reason), verdict=UNTESTED))


def _fit_kind(
    x: FloatArray, y: FloatArray, rng: np.random.Generator, options: Options, *, merit: Merit, **checks: Any
) -> Emulator:
    """With no kernel given, a rough and a smooth one are tried."""
    kernels: list[Kernel] = [options.kernel] if options.kernel else ["matern52", "squared_exponential"]
    rough, *smooth = (fit_emulator(x, y, rng, kernel=each, merit=merit, **checks) for each in kernels)
    # The smooth kernel is the surer of itself between runs, so it must be clearly better.
    return next((each for each in smooth if each.usable and merit(each) > merit(rough) + 0.2), rough)


def _to_variables(model: Hyperparameters) -> dict[str, Any]:
    return {
        "kernel": model.kernel,
        "axes": (("parameter", "axis"), model.turning),
        "turned": int(model.axes is not None),
        "reduced_to": model.reduced_to or 0,
        "length_scale": ("axis", model.length_scales),
        "nugget": model.nugget,
    }


def _from_variables(stored: Mapping[str, Any]) -> Hyperparameters:
    axes, reduced_to = stored["axes"] if stored["turned"] else None, int(stored["reduced_to"]) or None
    return Hyperparameters(
        stored["kernel"], "linear", stored["length_scale"], stored["nugget"], axes, reduced_to
    )


KIND = Kind("Gaussian process", Hyperparameters, _fit_kind, Posterior, _to_variables, _from_variables)
