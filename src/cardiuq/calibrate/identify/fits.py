"""Fits of the same data from many starts."""

import numpy as np

from cardiuq.calibrate.bayes import optimise
from cardiuq.calibrate.bayes.driver import Journal, State, once
from cardiuq.calibrate.bayes.methods import OptimiseSettings
from cardiuq.calibrate.bayes.target import Target
from cardiuq.calibrate.identify.data import Data
from cardiuq.calibrate.identify.descent import descend
from cardiuq.calibrate.identify.information import best_step
from cardiuq.core.seeds import stream

_ROUGHLY = 0.3
"""The search ends once log likelihoods differ by less. Along a narrow valley, least squares is far faster."""


def fit_from_starts(data: Data, starts: int, max_runs: int, seed: int, journal: Journal, phase: str) -> State:
    """Return each start's end `x` and its `height`, best first, and the `difference` step that suits them."""
    target = Target.of_likelihood(data.space, data.of_points)
    settings = OptimiseSettings(starts=starts, objective="likelihood", tolerance=_ROUGHLY)
    own = int(stream(seed, phase).integers(2**31))
    found = optimise.search(target, settings, max_runs, None, own, journal, f"{phase}_search")

    def polish(rng: np.random.Generator) -> State:
        ends = data.space.to_scaled(found.groups["optima"]["point"].values)
        step = best_step(data, ends[0])
        x, height = map(np.array, zip(*(descend(data, each, step) for each in ends), strict=True))
        order = np.argsort(-height, kind="stable")
        return {"x": x[order], "height": height[order], "difference": step}

    return once(f"{phase}_polish", polish, seed, journal)
