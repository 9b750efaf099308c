"""Generalised likelihood uncertainty estimation (Beven and Binley 1992): prior runs, weighed informally."""

from dataclasses import replace

import numpy as np

from cardiuq.calibrate.bayes.discrepancy import Terms
from cardiuq.calibrate.bayes.driver import Journal, State, drive
from cardiuq.calibrate.bayes.likelihood import Likelihood
from cardiuq.calibrate.bayes.methods import GlueSettings
from cardiuq.calibrate.bayes.result import Draws
from cardiuq.calibrate.bayes.smc import counted, effective_size, resample
from cardiuq.calibrate.bayes.target import Target, require_some
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError
from cardiuq.core.seeds import stream
from cardiuq.design.cube import sobol

_BATCH, _DRAWS = 4096, 4000


def sample(
    target: Target, likelihood: Likelihood, settings: GlueSettings, seed: int, journal: Journal
) -> Draws:
    space, observations = target.space, likelihood.observations
    level = np.average(observations.value, weights=1 / observations.variance)
    spread = np.mean(likelihood.innovations(observations.value[None] - level, None, {})[0] ** 2)
    if settings.measure == "efficiency" and not spread > 1e-12:
        raise InputError(
            "Efficiency needs observations that differ. Choose another.", key=("glue", "measure")
        )
    x = space.to_scaled(space.from_unit(sobol(settings.runs, len(space), stream(seed, "glue"))))

    def log_measure(outputs: FloatArray, variance: FloatArray | None, terms: Terms) -> FloatArray:
        error = np.mean(likelihood.innovations(observations.value - outputs, variance, terms)[0] ** 2, axis=1)
        if settings.measure == "exponential":
            return -error
        with np.errstate(divide="ignore"):
            return np.log(1 - error / spread) if settings.measure == "efficiency" else -np.log(error + 1e-12)

    def step(state: State, rng: np.random.Generator) -> State:
        own, first = replace(counted(target), score=log_measure, smooth=False), len(state["scores"])
        scores = np.concatenate([state["scores"], own.evaluate(x[first : first + _BATCH]).log_likelihood])
        return {"scores": scores, "done": len(scores) == len(x), **own.tally.added_to(state)}

    state = drive("glue", lambda rng: {"scores": np.empty(0)}, step, seed, journal)
    require_some(int(state["runs"] - state["failed"]), int(state["runs"]))
    scores = state["scores"]
    if settings.threshold is None:
        behavioural = np.isfinite(scores) & (
            scores >= np.sort(scores)[-max(round(settings.keep * len(x)), 1)]
        )
    else:
        behavioural = scores > (np.log(settings.threshold) if settings.threshold else -np.inf)
    if not behavioural.any():
        raise InputError("No run is behavioural. Lower the threshold, or make more runs.", key=("glue",))
    log_weights, rng = settings.shape * scores[behavioural], stream(seed, "glue", "draws")
    rows = rng.permutation(resample(log_weights, _DRAWS, rng))
    own = {
        "measure": settings.measure,
        "threshold": np.exp(scores[behavioural].min()),
        "behavioural": behavioural.sum(),
        "effective_runs": effective_size(log_weights),
    }
    notes = [
        f"This is GLUE: {own['behavioural']} behavioural runs, weighted by an informal measure. Its "
        "intervals follow from the chosen threshold and measure, and are not probabilities."
    ]
    if effective_size(log_weights) < 50:
        notes.append(f"In effect only {own['effective_runs']:.0f} runs carry the weight. Make more runs.")
    summary = {"runs": state["runs"], "failed": state["failed"], "glue": own}
    return Draws(space.from_scaled(x[behavioural][rows])[None], summary, notes)
