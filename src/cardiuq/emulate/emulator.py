"""An emulator of one output that carries its own validation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.emulate.jump import Jump
from cardiuq.emulate.kinds import find_kind, kind_of
from cardiuq.emulate.local import LocalError, Predictor, blended
from cardiuq.emulate.validation import LEFT_OUT, WIDENED, Validation
from cardiuq.emulate.warp import Warp
from cardiuq.gp.kernels import Kernel
from cardiuq.gp.model import Hyperparameters

FEWEST_RUNS = 8


@dataclass(frozen=True, eq=False)
class Emulator:
    """Predicts one output from (n, n_inputs) `x` and (n,) `y`.

    The `model`, which belongs to some `Kind` or is two emulators across a `Jump`, is of `warp.forward(y)`,
    the *latent* scale. `floor` is a latent variance that is added everywhere, so that errors of rounding size
    fail no check. `locality` is the share of the variance that follows the errors of nearby runs. If it was
    chosen among kinds, `candidates` holds each one's unexplained share of the variance and its `log_density`.
    """

    x: FloatArray
    y: FloatArray
    model: Any
    warp: Warp
    floor: float
    locality: float
    validation: Validation
    candidates: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """Such as "gp" or "pce"; across a jump, that of the side with more runs."""
        if isinstance(self.model, Jump):
            return max(self.model.sides, key=lambda side: len(side.y)).kind
        return kind_of(self.model)

    @cached_property
    def posterior(self) -> Predictor | Jump:
        if isinstance(self.model, Jump):
            return self.model
        return find_kind(self.kind).predictor(self.x, self.warp.forward(self.y), self.model)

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
