"""Sobol indices through an emulator, with intervals that count its error.

Write the output as f = m + r, the emulator and its error. The variance that belongs to a set of inputs is the
squared norm of a projection P:

    |P f|^2 = |P m|^2 + 2 <P m, r> + |P r|^2

The first term is known. The second is a mean over the inputs, whose size is seen in the errors on unseen
runs. The third is a share of the mean square error: the emulator estimates the share, and the interval allows
for that estimate being poor. Indices of m alone would miss both, and overstate whatever the emulator
captures.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.space import ParameterSpace
from cardiuq.design.cube import sobol
from cardiuq.design.screening import saltelli
from cardiuq.emulate.emulator import Emulator
from cardiuq.emulate.expansion import Expansion
from cardiuq.emulate.jump import Jump
from cardiuq.emulate.polynomials import distinct
from cardiuq.gp.axes import angles
from cardiuq.gp.model import Hyperparameters
from cardiuq.gp.posterior import Posterior
from cardiuq.gp.threads import one_thread
from cardiuq.sensitivity.analysis import GROUPS, Estimate, Z, grouped, student
from cardiuq.sensitivity.direct import LEVELS, Indices, sampled_indices, width, without_diagonal

_SLIGHT = 0.003
_BOUNDARIES = 24


@dataclass(frozen=True, eq=False)
class Evidence:
    """The three terms. Vectors run over the whole variance, each first-order part, then each total part.

    `effects` is P m at each run, (n, 2 d + 1), and `errors` is r there. `shares` are those of |r|^2. `pairs`
    and `pair_shares` are (d, d). `sampled` holds the indices of m, if they have a sampling error.
    """

    mean: float
    parts: FloatArray
    effects: FloatArray
    errors: FloatArray
    shares: FloatArray
    pairs: FloatArray
    pair_shares: FloatArray
    sampled: Indices | None = None

    def indices(self) -> Indices:
        (n, d), squares = (len(self.errors), len(self.pairs)), self.errors**2
        variance = max(self.parts[0], 0) + squares.mean()
        unexplained, shares = squares.mean() / variance, self.shares[1:]
        value = self.parts[1:] / variance + shares * unexplained
        change = 2 * self.effects * self.errors[:, None] + self.shares * squares[:, None]
        influence = (change[:, 1:] - value * change[:, :1]) / variance
        reach = _reach(influence - influence.mean(axis=0))

        pairs = self.pairs / variance
        # Errors tend to be largest where effects are. A pair is taken to be like its inputs in that.
        weights = self.effects[:, d + 1 :] ** 2 + 1e-300
        crowding = np.maximum(squares @ weights / weights.sum(axis=0), squares.mean()) / variance
        pair_reach = 2 * Z * np.sqrt(np.maximum(pairs, 0) * np.maximum.outer(crowding, crowding) / n)
        if self.sampled is not None:
            first, total, second = (
                each.high - each.value
                for each in (self.sampled.first, self.sampled.total, self.sampled.second)
            )
            reach, pair_reach = np.hypot(reach, np.append(first, total)), np.hypot(pair_reach, second)
        value[d:] = np.maximum(value[d:], value[:d])
        single = _interval(value, reach, shares, unexplained)
        paired = _interval(pairs + self.pair_shares * unexplained, pair_reach, self.pair_shares, unexplained)
        return Indices(single[:d], single[d:], without_diagonal(paired), self.mean, variance, unexplained)

    def main_effects(self, curves: FloatArray) -> Estimate:
        """Give (n_inputs, n_levels) curves the error of a quartic fitted to r, and their share of r."""
        leverage = np.polynomial.legendre.legvander(2 * LEVELS - 1, 4) ** 2 @ (2 * np.arange(5) + 1)
        share = leverage / len(self.errors) + self.shares[1 : len(curves) + 1, None]
        return Estimate.around(curves, Z * np.sqrt(np.mean(self.errors**2) * share))


def _reach(influence: FloatArray) -> FloatArray:
    """Return half the interval of each column's mean. Where a few runs rule it, there is less freedom."""
    scaled = (influence / (np.abs(influence).max(axis=0) + 1e-300)) ** 2
    freedom = 2 * (scaled.sum(axis=0) ** 2 + 1e-300) / ((scaled**2).sum(axis=0) + 1e-300)
    return (
        student(np.clip(freedom, 2, len(influence) - 1))
        * influence.std(axis=0, ddof=1)
        / np.sqrt(len(influence))
    )


def _interval(value: FloatArray, reach: FloatArray, shares: FloatArray, unexplained: float) -> Estimate:
    below, above = shares * unexplained, np.minimum(1 - shares, shares + 0.1) * unexplained
    return Estimate(value, value - np.hypot(reach, below) - 1e-10, value + np.hypot(reach, above) + 1e-10)


def _membership(terms: IntArray) -> FloatArray:
    """Return which parts of the variance each term belongs to, (n_terms, 2 d + 1)."""
    uses = terms > 0
    count = uses.sum(axis=1, keepdims=True)
    return np.hstack([count > 0, uses & (count == 1), uses]).astype(float)


def _pair_sums(terms: IntArray, squares: FloatArray) -> FloatArray:
    uses = (terms > 0) & ((terms > 0).sum(axis=1, keepdims=True) == 2)
    return uses.T * squares @ uses


def _doubts(expansion: Expansion) -> FloatArray:
    """Return weights on the terms, summing to 1, that stand for the make-up of the error.

    The terms on which the refits disagree are those most like the ones left out. A quadrature has only its
    last.
    """
    degrees = expansion.terms.sum(axis=1)
    if len(expansion.refits) > 1:
        doubts = expansion.refits.var(axis=0)
    else:
        doubts = expansion.coefficients**2 * (degrees + 1 >= expansion.terms.max())
    doubts = doubts * (degrees > 0)
    return doubts / (doubts.sum() + 1e-300)


@one_thread()
def from_coefficients(
    expansions: Sequence[Expansion], patterns: FloatArray, x: FloatArray, y: FloatArray
) -> Iterator[Evidence]:
    """Yield the evidence for each column of (n, m) `y`: the expansions times (n_expansions, m) patterns.

    Each run meets only the refit that did not see it, so the second term can be estimated, and is added. `x`
    may be only the first of the runs.
    """
    terms, place = distinct(np.vstack([each.terms for each in expansions]))
    refits = np.zeros((len(expansions[0].refits), len(terms), len(expansions)))
    member, effects, doubts = _membership(terms), [], np.zeros((len(terms), len(expansions)))
    places = np.split(place, np.cumsum([len(each.terms) for each in expansions])[:-1])
    for index, (each, rows) in enumerate(zip(expansions, places, strict=True)):
        refits[:, rows, index], doubts[rows, index] = each.refits, _doubts(each)
        values = each.refits[each.fold[: len(x)]] * each.polynomials.basis(x, each.terms).T
        effects.append(values @ np.column_stack([np.ones(len(rows)), member[rows]]))
    stacked, weights = (
        np.stack(effects, axis=2),
        np.bincount(expansions[0].fold[: len(x)], minlength=len(refits)) / len(x),
    )
    sizes = refits.var(axis=0).sum(axis=0) + 1e-300
    for pattern, column in zip(patterns.T, y.T, strict=True):
        coefficients, at_runs = refits @ pattern, stacked @ pattern
        errors, doubt = column - at_runs[:, 0], doubts @ (sizes * pattern**2)
        doubt /= doubt.sum() + 1e-300
        parts = weights @ coefficients**2 @ member + 2 * errors @ at_runs[:, 1:] / len(x)
        mean = coefficients.mean(axis=0)
        shares = np.append(1, doubt @ member[:, 1:])
        yield Evidence(
            mean[0],
            parts,
            at_runs[:, 1:],
            errors,
            shares,
            _pair_sums(terms, mean**2),
            _pair_sums(terms, doubt),
        )


@one_thread()
def emulated_indices(
    emulator: Emulator, space: ParameterSpace, rng: np.random.Generator
) -> tuple[Indices, Estimate]:
    """Return the indices and the main effects, for an emulator of the space's scaled coordinates.

    A chaos must be in the priors' own polynomials. Unless it is warped, no sampling is needed.
    """
    levels = space.to_scaled(space.from_unit(np.outer(LEVELS, np.ones(len(space)))))
    model, n = emulator.model, len(emulator.validation.simulated)
    if isinstance(model, Expansion) and not emulator.warp.scale:
        (evidence,) = from_coefficients([model], np.ones((1, 1)), emulator.x[:n], emulator.y[:n, None])
        alone = _membership(model.terms)[:, 1 : len(space) + 1]
        curves = model.mean + (alone.T * model.coefficients) @ model.polynomials.basis(levels, model.terms)
    else:
        evidence, curves = _from_samples(emulator, space, levels, rng)
    return evidence.indices(), evidence.main_effects(curves)


def _from_samples(
    emulator: Emulator, space: ParameterSpace, levels: FloatArray, rng: np.random.Generator
) -> tuple[Evidence, FloatArray]:
    def scaled(unit: FloatArray) -> FloatArray:
        return space.to_scaled(space.from_unit(unit.reshape(-1, d))).reshape(unit.shape)

    def base(size: int) -> FloatArray:
        return scaled(grouped("sobol", GROUPS * size, 2 * d, rng))

    d, check, jump = len(space), emulator.validation, emulator.model
    x, predict = emulator.x[: len(check.simulated)], emulator.median
    errors, sides = _honest_errors(emulator), [emulator]
    if isinstance(jump, Jump):
        predict, sides = (lambda x: jump.sharp(x)[:, 0]), list(jump.sides)
        errors = np.empty(len(emulator.y))
        errors[~jump.beyond], errors[jump.beyond] = map(_honest_errors, sides)
        errors = errors[: len(x)]

    # A small sample shows how large a one is needed for its error to be slight.
    size = 2 ** int(np.clip(np.log2(125_000 / GROUPS / width(d)), 5, 11))
    sampled = sampled_indices(_on_design(predict, base(size)))
    excess = np.max(sampled.total.high - sampled.total.value) / max(_SLIGHT, check.unexplained / 20)
    if excess > 1:
        sampled = sampled_indices(
            _on_design(predict, base(size * 2 ** min(math.ceil(np.log2(excess) + 0.5), 4)))
        )
    if isinstance(jump, Jump):
        sampled = _with_doubtful_boundary(sampled, jump, base(size), rng)

    rest = scaled(sobol(256, d, rng))
    curves = _varying_each(predict, rest, levels).mean(axis=2)
    curves += sampled.mean - predict(rest).mean()
    at_runs = predict(x)
    first = [np.interp(x[:, i], levels[:, i], curves[i]) - sampled.mean for i in range(d)]
    total = at_runs - _varying_each(predict, x, levels[1::2] / 2 + levels[::2] / 2).mean(axis=1)
    shares, pair_shares = _error_shares(
        max(sides, key=lambda side: np.sum(_honest_errors(side) ** 2)), base(2)
    )
    evidence = Evidence(
        sampled.mean,
        sampled.variance * np.concatenate([[1], sampled.first.value, sampled.total.value]),
        np.vstack([at_runs - sampled.mean, first, total]).T,
        errors,
        np.append(1, shares),
        sampled.variance * sampled.second.value,
        pair_shares,
        sampled,
    )
    return evidence, curves


def _on_design(predict: Callable[[FloatArray], FloatArray], base: FloatArray) -> FloatArray:
    """Return the predictions on Saltelli's design, (n, 2 d + 2, ...), without holding all its points."""
    blocks = np.array_split(base, max(base.size * base.shape[1] // 2_000_000, 1))
    values = np.concatenate([predict(saltelli(block)) for block in blocks])
    return values.reshape(len(base), -1, *values.shape[1:])


def _with_doubtful_boundary(
    sampled: Indices, jump: Jump, base: FloatArray, rng: np.random.Generator
) -> Indices:
    """Widen the intervals by how far the indices move when the jump is put in other likely places."""
    boundaries = np.column_stack([jump.boundary.coefficients, jump.boundary.draws(_BOUNDARIES, rng)])
    values = _on_design(lambda x: jump.sharp(x, boundaries), base)
    found, wider = [sampled_indices(each) for each in np.moveaxis(values, 2, 0)], {}
    for name in ("first", "total", "second"):
        own, (best, *others) = getattr(sampled, name), (getattr(each, name).value for each in found)
        doubt = student(_BOUNDARIES / 2) * np.sqrt(np.mean((others - best) ** 2, axis=0))
        wider[name] = Estimate.around(own.value, np.hypot(own.high - own.value, doubt))
    return Indices(wider["first"], wider["total"], wider["second"], sampled.mean, sampled.variance)


def _honest_errors(emulator: Emulator) -> FloatArray:
    """Hyperparameters that were fitted to the runs flatter their left-out errors (Akaike's correction)."""
    (n, d), model, check = emulator.x.shape, emulator.model, emulator.validation
    fitted = d + angles(model) if isinstance(model, Hyperparameters) else 0
    return (check.simulated - check.loo_mean) * np.sqrt(1 + 2 * fitted / n)


def _error_shares(emulator: Emulator, base: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the shares of the error that belong to each first-order and total part, and to each pair."""
    if isinstance(emulator.posterior, Posterior):
        return _posterior_shares(emulator.posterior, base)
    if not isinstance(emulator.model, Expansion):  # With no model of the error, any part may own it all.
        return np.ones(base.shape[1]), np.ones((base.shape[1] // 2,) * 2)
    terms, doubts = emulator.model.terms, _doubts(emulator.model)
    return doubts @ _membership(terms)[:, 1:], _pair_sums(terms, doubts)


def _varying_each(
    predict: Callable[[FloatArray], FloatArray], x: FloatArray, levels: FloatArray
) -> FloatArray:
    """Return the predictions, (n_inputs, n_levels, n), with each input of the points set to each level."""
    results = []
    for index, column in enumerate(levels.T):
        points = np.tile(x, (len(column), 1))
        points[:, index] = column.repeat(len(x))
        results.append(predict(points).reshape(len(column), -1))
    return np.array(results)


def _posterior_shares(posterior: Posterior, base: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the shares of the error that the process expects, from its covariance on Saltelli's design.

    The nugget belongs to no input in particular, so it is shared as the rest is.
    """
    d = base.shape[1] // 2
    covariance = np.mean([posterior.covariance(saltelli(point[None])) for point in base], axis=0)
    covariance -= posterior.process_variance * posterior.hyperparameters.nugget * np.eye(width(d))
    pick = np.eye(width(d))
    p, q, gap = pick[0] - pick[2 : d + 2], pick[d + 2 :] - pick[1], pick[0] - pick[1]
    cross, variance = p @ covariance @ q.T, max(gap @ covariance @ gap / 2, 1e-300)
    total = np.diag(p @ covariance @ p.T + q @ covariance @ q.T) / 4
    single = np.append(cross.diagonal() / 2, total)
    return np.clip(single / variance, 0, 1), np.clip(-(cross + cross.T) / 2 / variance, 0, 1)
