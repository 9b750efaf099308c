"""Approximate Bayesian computation: keep the points whose simulated measurements lie near the real ones."""

from dataclasses import replace
from functools import partial

import numpy as np

from cardiuq.calibrate.bayes.discrepancy import Terms
from cardiuq.calibrate.bayes.driver import Journal, State, drive, once
from cardiuq.calibrate.bayes.kernels import FIRST_LENGTHS
from cardiuq.calibrate.bayes.likelihood import Likelihood
from cardiuq.calibrate.bayes.methods import AbcSettings
from cardiuq.calibrate.bayes.result import Draws
from cardiuq.calibrate.bayes.smc import Reference, counted, first_particles, rejuvenate
from cardiuq.calibrate.bayes.target import Particles, Target, require_some
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError

_BATCH = 8192
_CLOSE_ENOUGH = 0.25
"""A tolerance that widens the posterior by about 3% at most."""


def informative_axes(target: Target, likelihood: Likelihood, rng: np.random.Generator) -> State:
    """Return the directions, among the decorrelated outputs, in which the parameters move them at all.

    The others hold only noise, which would use up the tolerance.
    """
    target, m = counted(target), target.n_outputs
    outputs = target.run(target.space.sample(max(500, min(4 * m, 2000)), rng))[0]
    outputs = outputs[~np.isnan(outputs[:, 0])]
    axes = np.empty((0, m))
    if len(outputs) >= 250:
        white = likelihood.innovations(outputs - np.median(outputs, axis=0), None, {})[0]
        axes = np.linalg.svd(white, full_matrices=False)[2]
        axes = axes[np.abs(white @ axes.T).max(axis=0) > 0.01]
    # No axes stands for all of them.
    return {"axes": axes if len(axes) < min(m, len(outputs) // 2) else axes[:0], **target.tally.added_to({})}


def _measuring(
    target: Target, likelihood: Likelihood, settings: AbcSettings, axes: FloatArray, rng: np.random.Generator
) -> Target:
    """Return a target whose score is minus the distance between simulated and real measurements."""

    def score(outputs: FloatArray, variance: FloatArray | None, terms: Terms) -> FloatArray:
        if settings.add_noise:
            outputs = outputs + likelihood.noise(len(outputs), variance, terms, rng)
        elif variance is not None:
            outputs = outputs + np.sqrt(variance) * rng.normal(size=outputs.shape)
        errors = likelihood.innovations(likelihood.observations.value - outputs, None, terms)[0]
        return -np.sqrt(np.mean((errors @ axes.T if len(axes) else errors) ** 2, axis=1))

    return replace(counted(target), score=score, smooth=False)


def shrink(
    target: Target, state: State, goal: float, n: int, max_runs: int, rng: np.random.Generator
) -> State:
    """Lower the tolerance on minus the score to keep half the particles, and move those within it."""
    particles = Particles.of(state)
    distance = -particles.log_likelihood
    tolerance = max(float(np.quantile(distance[np.isfinite(distance)], 0.5, method="lower")), goal)
    log_weights = np.where(distance <= tolerance, 0.0, -np.inf)

    def density(moved: Particles) -> FloatArray:
        return np.where(-moved.log_likelihood <= tolerance, moved.log_prior, -np.inf)

    particles, lengths, reached = rejuvenate(
        target, density, particles, log_weights, state["lengths"], rng, size=n
    )
    counts = target.tally.added_to(state)
    stalled = reached < 0.25 or tolerance >= state["tolerance"] * (1 - 1e-3)
    return {
        **particles._asdict(),
        **counts,
        "lengths": lengths,
        "tolerance": tolerance,
        "share": state["share"] * np.mean(distance <= tolerance),
        "done": tolerance <= goal or stalled or counts["runs"] >= max_runs,
    }


def first_state(target: Target, n: int, rng: np.random.Generator) -> State:
    particles = first_particles(target, Reference(target.space).sample, n, rng)
    start = {"lengths": FIRST_LENGTHS, "tolerance": np.inf, "share": 1.0}
    return {**particles._asdict(), **start, **target.tally.added_to({})}


def _reject(target: Target, state: State, settings: AbcSettings, rng: np.random.Generator) -> State:
    """Try another batch of the prior."""
    tried = target.evaluate(
        Reference(target.space).sample(min(_BATCH, settings.runs - int(state["tried"])), rng)
    )
    x, distance = (
        np.concatenate([state["x"], tried.x]),
        np.concatenate([state["distance"], -tried.log_likelihood]),
    )
    within = np.flatnonzero(np.isfinite(distance) & (distance <= (settings.tolerance or np.inf)))
    kept = (
        within
        if settings.tolerance
        else np.sort(within[np.argsort(distance[within], kind="stable")][: settings.samples])
    )
    count = state["tried"] + len(tried.x)
    return {
        "x": x[kept],
        "distance": distance[kept],
        "tried": count,
        "share": len(kept) / count,
        "tolerance": settings.tolerance or distance[kept].max(initial=0),
        "done": count >= settings.runs or bool(settings.tolerance and len(kept) >= settings.samples),
        **target.tally.added_to(state),
    }


def sample(
    target: Target, likelihood: Likelihood, settings: AbcSettings, max_runs: int, seed: int, journal: Journal
) -> Draws:
    pilot = {"axes": np.empty((0, 0)), "runs": 0, "failed": 0}
    if settings.add_noise and likelihood.settings.distribution == "gaussian":
        pilot = once("abc_axes", partial(informative_axes, target, likelihood), seed, journal)
    axes = np.asarray(pilot["axes"])
    measuring, n = partial(_measuring, target, likelihood, settings, axes), settings.samples
    if settings.scheme == "rejection":
        empty = {"x": np.empty((0, len(target.space))), "distance": np.empty(0), "tried": 0}
        state = drive(
            "abc", lambda rng: empty, lambda s, rng: _reject(measuring(rng), s, settings, rng), seed, journal
        )
        if not len(state["x"]) and state["failed"] < state["runs"]:
            raise InputError(
                "No run came within it. Raise it, or use the sequential scheme.", key=("abc", "tolerance")
            )
        require_some(len(state["x"]), int(state["runs"]))
    else:
        goal = settings.tolerance or _CLOSE_ENOUGH
        state = drive(
            "abc",
            lambda rng: first_state(measuring(rng), n, rng),
            lambda state, rng: shrink(measuring(rng), state, goal, n, max_runs, rng),
            seed,
            journal,
        )
    tolerance, k = float(state["tolerance"]), len(axes) or target.n_outputs
    # A uniform ball of radius r in k dimensions has a variance of r^2 / (k + 2) along each.
    inflation = np.sqrt(settings.add_noise + tolerance**2 * k / (k + 2))
    notes = [
        f"This is approximate Bayesian computation, at a tolerance of {tolerance:.2g} standard deviations. "
        f"It is roughly the posterior for errors {inflation:.2f} times as large as those stated."
    ]
    converged = None if settings.tolerance is None else tolerance <= settings.tolerance
    if converged is False:
        notes.append(
            f"The tolerance of {settings.tolerance:g} was not reached. Raise it or max_runs, or use mcmc."
        )
    different = len(np.unique(state["x"], axis=0))
    if different < n / 4:
        notes.append(f"Only {different} different points were accepted, so the intervals are rough.")
    own = {
        "scheme": settings.scheme,
        "tolerance": tolerance,
        "error_inflation": inflation,
        "accepted": state["share"],
    }
    counts = {name: state[name] + pilot[name] for name in ("runs", "failed")}
    summary = {"converged": converged, **counts, "abc": own | {"different_points": different}}
    return Draws(target.space.from_scaled(state["x"])[None], summary, notes)
