"""An emulator of one output that carries its own validation, and its fitting as a Gaussian process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.emulate.expansion import Expansion, ExpansionPredictor
from cardiuq.emulate.jump import Jump
from cardiuq.emulate.local import LOCALITIES, LocalError, Predictor, blended, left_out_factors
from cardiuq.emulate.validation import LEFT_OUT, WIDENED, HeldOut, Validation, judge
from cardiuq.emulate.warp import Warp, candidate_warps
from cardiuq.gp.axes import angles, reduced, turned
from cardiuq.gp.kernels import Kernel
from cardiuq.gp.likelihood import for_runs, maximise_likelihood
from cardiuq.gp.model import Hyperparameters, Trend
from cardiuq.gp.posterior import Posterior
from cardiuq.gp.threads import one_thread

FEWEST_RUNS = 8
_MOST_TUNING_RUNS = 300
"""The search for hyperparameters costs n^3 at every step, so only the last steps use twice this many."""


@dataclass(frozen=True, eq=False)
class Emulator:
    """Predicts one output from (n, n_inputs) `x` and (n,) `y`.

    The `model`, a Gaussian process, a polynomial chaos or two of them across a jump, is of `warp.forward(y)`,
    the *latent* scale. `floor` is a latent variance that is added everywhere, so that errors of rounding size
    fail no check. `locality` is the share of the variance that follows the errors of nearby runs. If it was
    chosen among kinds, `candidates` holds each one's unexplained share of the variance and its `log_density`.
    """

    x: FloatArray
    y: FloatArray
    model: Hyperparameters | Expansion | Jump
    warp: Warp
    floor: float
    locality: float
    validation: Validation
    candidates: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """Either "gp" or "pce"; across a jump, that of the side with more runs."""
        if isinstance(self.model, Jump):
            return max(self.model.sides, key=lambda side: len(side.y)).kind
        return "pce" if isinstance(self.model, Expansion) else "gp"

    @cached_property
    def posterior(self) -> Predictor | Jump:
        if isinstance(self.model, Jump):
            return self.model
        if isinstance(self.model, Expansion):
            return ExpansionPredictor(self.x, self.warp.forward(self.y), self.model)
        return Posterior(self.x, self.warp.forward(self.y), self.model)

    @cached_property
    def local_error(self) -> LocalError:
        assert not isinstance(self.posterior, Jump)
        return LocalError.of(self.posterior, self.floor)

    @property
    def usable(self) -> bool:
        return self.validation.verdict != LEFT_OUT

    def predict(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the widened variance of new runs, each (n_points,)."""
        return self.warp.moments(self.posterior.mean(x), self.latent_variance(x))

    def median(self, x: FloatArray) -> FloatArray:
        """Return the latent mean in the output's unit, which costs far less than `predict`."""
        return self.warp.inverse(self.posterior.mean(x))

    def latent_variance(self, x: FloatArray, *, bound: bool = False) -> FloatArray:
        """Return the widened variance on the latent scale, or with `bound` a quick upper bound on it."""
        variance = self.posterior.variance_bound(x) if bound else self.posterior.variance(x)
        if self.locality:
            variance *= blended(self.local_error.factor(x), self.locality)
        return self.validation.widening**2 * (variance + self.floor)

    def widened(self, factor: float, reason: str) -> Emulator:
        if factor == 1:
            return self
        widening, reason = self.validation.widening * factor, f"{self.validation.reason} {reason}".strip()
        return replace(
            self, validation=replace(self.validation, verdict=WIDENED, reason=reason, widening=widening)
        )


Merit = Callable[[Emulator], float]
"""A logarithmic score of an emulator's predictions of unseen runs; higher is better."""


def require_finite(x: FloatArray, y: FloatArray) -> None:
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise ValueError("An emulator needs finite inputs and values. Leave out the runs that failed.")


def left_out(x: FloatArray, y: FloatArray, checked: BoolArray, kernel: Kernel = "matern52") -> Emulator:
    """Return the emulator that stands where too few runs could check one."""
    reason = f"Only {checked.sum()} runs could check it, and it needs {FEWEST_RUNS}."
    unfitted = Hyperparameters(kernel, "linear", np.ones(x.shape[1]), 1.0)
    return Emulator(x, y, unfitted, Warp(), 0.0, 0.0, Validation.untested(reason))


def with_rounding(resolution: float, y: FloatArray) -> float:
    return resolution + 1e-13 * float(np.abs(y).max())


def latent_floor(y: FloatArray, warp: Warp, resolution: float) -> float:
    return float((resolution / warp.stretch(y).max() + 1e-9 * np.ptp(warp.forward(y)) + 1e-130) ** 2)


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
        return np.split(self.order, [min(max(self.checked.sum() // 5, 2), 100)])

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


def has_long_tails(emulator: Emulator) -> bool:
    """Whether a few values, or a few errors, dwarf the rest: the case in which a warp may help."""
    deviations = np.abs(emulator.y - np.median(emulator.y))
    errors = np.abs(emulator.validation.loo_errors)
    return bool(
        deviations.max() > 12 * np.median(deviations) or errors.max() > max(10 * np.median(errors), 3)
    )


def log_density(emulator: Emulator) -> float:
    """The mean log density of the left-out runs, in the output's own unit, after widening."""
    check, stretch = emulator.validation, emulator.warp.stretch
    sd = check.widening * check.loo_sd / stretch(check.loo_mean) * stretch(check.simulated)
    return float(np.mean(-np.log(sd) - (check.loo_errors / check.widening) ** 2 / 2))


def accuracy(emulator: Emulator) -> float:
    """Minus the log of the root mean square error of the left-out runs: the merit for shares of variance."""
    check = emulator.validation
    return float(-np.log(np.mean((check.simulated - check.loo_mean) ** 2) + 1e-300) / 2)
