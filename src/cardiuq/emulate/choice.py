"""Fitting an emulator of one kind, or the best of all."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.emulate.emulator import Emulator, Merit, log_density
from cardiuq.emulate.kinds import AUTO, MODULES, Options, find_kind


def fit_best(
    x: FloatArray,
    y: FloatArray,
    rng: np.random.Generator,
    *,
    kind: str = AUTO,
    merit: Merit = log_density,
    **keys: Any,
) -> Emulator:
    """Return an emulator of the `kind` or, with `auto`, the usable one of greatest `merit`.

    The other `keys` are the fields of `Options`, and the checks of `fit_emulator`.
    """
    options = Options(**{each.name: keys.pop(each.name) for each in fields(Options) if each.name in keys})
    kinds = map(find_kind, MODULES if kind == AUTO else [kind])
    fitted = [each.fit(x, y, rng, options, merit=merit, **keys) for each in kinds]
    if not len(fitted[0].validation.simulated):
        return fitted[0]
    scores = {each.kind: (each.validation.unexplained, log_density(each)) for each in fitted}
    return replace(max(fitted, key=lambda each: (each.usable, merit(each))), candidates=scores)
