"""Ensemble Kalman inversion (Iglesias et al. 2013) and sampling (Garbuno-Inigo et al. 2020).

Members live in the prior's normal scores, so they keep within its bounds. Both schemes are exact when the
outputs are linear in those scores, and are otherwise Gaussian approximations.
"""

from functools import partial

import numpy as np

from cardiuq.calibrate.bayes.driver import Journal, State, drive
from cardiuq.calibrate.bayes.likelihood import Likelihood
from cardiuq.calibrate.bayes.methods import EkiSettings
from cardiuq.calibrate.bayes.result import Draws
from cardiuq.calibrate.bayes.smc import counted, next_power
from cardiuq.calibrate.bayes.target import Target, from_scores, require_some
from cardiuq.core.arrays import BoolArray, FloatArray

_SAMPLER_STEP = 0.3
_MOST_STEPS = 200


def update(members: FloatArray, errors: FloatArray) -> FloatArray:
    """Return the members after a square-root Kalman update, which adds no sampling noise.

    `errors` are observed minus simulated, (n_members, n_observations), decorrelated and of unit variance.
    """
    centre, miss, root = members.mean(axis=0), errors.mean(axis=0), np.sqrt(len(members) - 1)
    left, singular, right = np.linalg.svd((miss - errors) / root, full_matrices=False)
    loadings = left.T @ (members - centre)
    shift = (singular / (1 + singular**2) * (right @ miss)) @ loadings / root
    return members + shift + left * (1 / np.sqrt(1 + singular**2) - 1) @ loadings


def exact_noise(
    shape: tuple[int, ...], rng: np.random.Generator, beside: FloatArray | None = None
) -> FloatArray:
    """Return normal draws with a sample mean of 0 and covariance of I, uncorrelated with `beside`."""
    n, d = shape
    known = np.ones((n, 1)) if beside is None else np.column_stack([np.ones(n), beside - beside.mean(axis=0)])
    if known.shape[1] + d >= n:
        return rng.normal(size=(n, d))
    basis, triangle = np.linalg.qr(np.column_stack([known, rng.normal(size=(n, d))]))
    return (basis * np.sign(triangle.diagonal()))[:, known.shape[1] :] * np.sqrt(n - 1)


def spread_like(members: FloatArray, noise: FloatArray) -> FloatArray:
    """Give standard normal noise the members' covariance."""
    _, singular, axes = np.linalg.svd(members - members.mean(axis=0), full_matrices=False)
    return noise[:, : len(singular)] * singular @ axes / np.sqrt(len(members) - 1)


def refilled(survivors: FloatArray, ok: BoolArray, rng: np.random.Generator) -> FloatArray:
    """Return a full ensemble, in which members that failed are drawn from the survivors' Gaussian."""
    members = np.empty((len(ok), survivors.shape[1]))
    members[ok] = survivors
    members[~ok] = survivors.mean(axis=0) + spread_like(survivors, rng.normal(size=members[~ok].shape))
    return members


def _errors(target: Target, likelihood: Likelihood, members: FloatArray) -> tuple[FloatArray, BoolArray]:
    outputs, variance = target.run(from_scores(target.space, members))
    ok = ~np.isnan(outputs[:, 0])
    require_some(int(ok.sum()), len(ok), members.shape[1] + 3)
    variance = None if variance is None else variance[ok].mean(axis=0, keepdims=True)
    errors = likelihood.innovations(likelihood.observations.value - outputs[ok], variance, {})[0]
    return errors * np.sqrt(likelihood.settings.power), ok


def invert(target: Target, likelihood: Likelihood, state: State, rng: np.random.Generator) -> State:
    """Take in a further share of the data, as large as the members' spread in misfit allows."""
    target = counted(target)
    errors, ok = _errors(target, likelihood, state["members"])
    last = state["step"] + 1 >= _MOST_STEPS
    power = 1.0 if last else next_power(-(errors**2).sum(axis=1) / 2, float(state["power"]))
    members = refilled(update(state["members"][ok], errors * np.sqrt(power - state["power"])), ok, rng)
    return {"members": members, "power": power, "done": power == 1, **target.tally.added_to(state)}


def diffuse(
    target: Target, likelihood: Likelihood, iterations: int, state: State, rng: np.random.Generator
) -> State:
    """Take in a share h of the data and of the prior, then add h times the ensemble's covariance as noise.

    The two balance at the posterior's covariance for any h, so the time step brings no bias.
    """
    target = counted(target)
    errors, ok = _errors(target, likelihood, state["members"])
    members = state["members"][ok]
    members = update(members, np.sqrt(_SAMPLER_STEP) * np.column_stack([errors, -members]))
    members = members + np.sqrt(_SAMPLER_STEP) * spread_like(
        members, exact_noise(members.shape, rng, members)
    )
    members = refilled(members, ok, rng)
    return {"members": members, "done": state["step"] + 1 >= iterations, **target.tally.added_to(state)}


def _nonlinearity(target: Target, likelihood: Likelihood, members: FloatArray) -> float:
    """Return the size, in standard deviations, of what a linear function of the scores fails to explain."""
    errors, ok = _errors(target, likelihood, members)
    basis = np.column_stack([np.ones(ok.sum()), members[ok]])
    left = errors - basis @ np.linalg.lstsq(basis, errors)[0]
    return float(np.sqrt((left**2).sum(axis=1).mean()))


def sample(
    target: Target, likelihood: Likelihood, settings: EkiSettings, seed: int, journal: Journal
) -> Draws:
    def init(rng: np.random.Generator) -> State:
        return {"members": exact_noise((settings.members, len(target.space)), rng), "power": 0.0}

    state = inverted = drive("inversion", init, partial(invert, target, likelihood), seed, journal)
    if settings.scheme == "sampler":
        step = partial(diffuse, target, likelihood, settings.iterations)
        state = drive("sampler", lambda rng: {**inverted, "done": False}, step, seed, journal)
    target = counted(target)
    nonlinearity = _nonlinearity(target, likelihood, state["members"])
    note = (
        "This is an ensemble Kalman approximation. It is the posterior only if the outputs are linear in the "
        "parameters and the priors normal, and it cannot show separate modes."
    )
    if nonlinearity > 0.3:
        note += f" Here they are {nonlinearity:.2g} standard deviations from linear, so confirm it with mcmc."
    own = {"scheme": settings.scheme, "steps": inverted["step"], "nonlinearity": nonlinearity}
    summary = {**target.tally.added_to(state), "eki": own}
    return Draws(from_scores(target.space, state["members"])[None], summary, [note])
