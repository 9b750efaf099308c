"""Fitting an emulator of either kind, or the better of the two."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.emulate.chaos import fit_chaos
from cardiuq.emulate.emulator import Emulator, Merit, fit_emulator, latent_floor, log_density, with_rounding
from cardiuq.emulate.polynomials import Polynomials
from cardiuq.emulate.validation import UNTESTED, Validation
from cardiuq.emulate.warp import Warp
from cardiuq.gp.kernels import Kernel
from cardiuq.gp.likelihood import maximise_likelihood

Kind = Literal["gp", "pce", "auto"]


def fit_best(
    x: FloatArray,
    y: FloatArray,
    rng: np.random.Generator,
    *,
    kind: Kind = "auto",
    kernel: Kernel | None = None,
    polynomials: Polynomials | None = None,
    sparse: bool = True,
    degree: int | None = None,
    merit: Merit = log_density,
    **checks: Any,
) -> Emulator:
    """Return an emulator of the `kind` or, with `auto`, the usable one of greater `merit`.

    With no `kernel`, a rough and a smooth one are tried. The other arguments are those of `fit_emulator` and
    `fit_chaos`.
    """
    fitted = []
    if kind != "pce":
        kernels: list[Kernel] = [kernel] if kernel else ["matern52", "squared_exponential"]
        rough, *smooth = (fit_emulator(x, y, rng, kernel=each, merit=merit, **checks) for each in kernels)
        # The smooth kernel is the surer of itself between runs, so it must be clearly better.
        better = [each for each in smooth if each.usable and merit(each) > merit(rough) + 0.2]
        fitted.append(better[0] if better else rough)
    if kind != "gp":
        fitted.append(
            fit_chaos(x, y, rng, polynomials=polynomials, sparse=sparse, degree=degree, merit=merit, **checks)
        )
    if not len(fitted[0].validation.simulated):
        return fitted[0]
    scores = {each.kind: (each.validation.unexplained, log_density(each)) for each in fitted}
    return replace(max(fitted, key=lambda each: (each.usable, merit(each))), candidates=scores)


def fit_untested(x: FloatArray, y: FloatArray, kernel: Kernel = "matern52") -> Emulator:
    """Return a Gaussian process through runs that are too few to validate it. It takes them to be exact."""
    found = maximise_likelihood(x, y, kernel=kernel, nugget=1e-10)
    reason = f"{len(y)} runs are too few to test the emulator, so its errors are its own estimates."
    floor = latent_floor(y, Warp(), with_rounding(0, y))
    return Emulator(x, y, found, Warp(), floor, 0.0, replace(Validation.untested(reason), verdict=UNTESTED))
