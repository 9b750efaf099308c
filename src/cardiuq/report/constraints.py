"""What a sample of the kept region says about each parameter."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.space import ParameterSpace

NARROWED = 0.75
"""A parameter is constrained if the ranges with 95% of the sample hold at most this share of its prior."""
TIED = 0.25
"""It is tied to the chief of the others if they explain this share of its variation within the region."""
SHIFTED = 0.1
"""It is shifted if its distribution function is somewhere this far from the prior's."""

Verdict = Literal["constrained", "combination", "shifted", "free"]


@dataclass(frozen=True)
class Constraint:
    """How the region limits one parameter.

    `ranges` hold 95% of the sample, and there are several where it falls into separate parts.
    `prior_share` is their prior probability, so 0.95 if nothing was learned. `at_edge` says that the sample
    reaches an end of the prior. `partners` are the parameters
    that it is tied to, the closest first, and `tie` is the share of its variation that all others explain.
    """

    name: str
    ranges: tuple[tuple[float, float], ...]
    median: float
    prior_share: float
    shift: float
    at_edge: bool
    tie: float
    partners: tuple[str, ...]

    @property
    def verdict(self) -> Verdict:
        if self.prior_share <= NARROWED:
            return "constrained"
        if self.partners:
            return "combination"
        return "shifted" if self.shift >= SHIFTED else "free"


def constraints(space: ParameterSpace, sample: FloatArray) -> list[Constraint]:
    """Describe each parameter, given draws (n_draws, n_parameters) from the prior within the region."""
    unit = space.probabilities(sample)
    correlation = _feature_correlation(space.to_scaled(sample))
    ties = [_ties(correlation, index) for index in range(len(space))]
    found = []
    for index, (name, prior) in enumerate(space.priors.items()):
        ordered = np.sort(unit[:, index])
        ends = np.array([np.quantile(part, [0.025, 0.975]) for part in _parts(ordered)])
        tie, partners = ties[index]
        partners = partners or [other for other, (_, theirs) in enumerate(ties) if index in theirs][:3]
        found.append(
            Constraint(
                name=name,
                ranges=tuple((low, high) for low, high in prior.quantile(ends).tolist()),
                median=float(np.median(sample[:, index])),
                prior_share=float(np.diff(ends).sum()),
                shift=float(np.abs(ordered - (np.arange(len(ordered)) + 0.5) / len(ordered)).max()),
                at_edge=bool(min(ordered[0], 1 - ordered[-1]) < 0.005 * np.ptp(ordered)),
                tie=tie,
                partners=tuple(space.names[other] for other in partners),
            )
        )
    return found


def _parts(ordered: FloatArray) -> list[FloatArray]:
    """Split sorted values at gaps too wide to be chance: a sparse tail stays with its neighbour."""
    reach = 10
    gaps = np.arange(2 * reach, len(ordered) - 2 * reach)
    width = ordered[gaps] - ordered[gaps - 1]
    beside = np.maximum(ordered[gaps + reach] - ordered[gaps], ordered[gaps - 1] - ordered[gaps - 1 - reach])
    return np.split(ordered, gaps[(width > 0.05 * np.ptp(ordered)) & (width > 2 * beside)])


def _feature_correlation(scaled: FloatArray) -> FloatArray:
    """Correlate the parameters and their squared deviations, which show a ring where plain values do not."""
    centred = scaled - scaled.mean(axis=0)
    features = np.stack([centred, centred**2], axis=2).reshape(len(scaled), -1)
    features -= features.mean(axis=0)
    features /= np.maximum(np.linalg.norm(features, axis=0), np.finfo(float).tiny)
    return features.T @ features


def _explained(correlation: FloatArray, feature: int, parameters: list[int]) -> float:
    """Return R² for a feature regressed on both features of each of `parameters`."""
    given = [2 * parameter + power for parameter in parameters for power in (0, 1)]
    among = correlation[np.ix_(given, given)] + 1e-9 * np.eye(len(given))
    return float(correlation[feature, given] @ np.linalg.solve(among, correlation[given, feature]))


def _ties(correlation: FloatArray, index: int) -> tuple[float, list[int]]:
    """Return how much of a parameter the others explain, and up to three that do most of that."""
    others = [other for other in range(len(correlation) // 2) if other != index]
    tie, feature = max((_explained(correlation, own, others), own) for own in (2 * index, 2 * index + 1))
    partners: list[int] = []
    reached = 0.0
    while tie >= TIED and others and len(partners) < 3:
        explained, best = max(
            (_explained(correlation, feature, [*partners, other]), other) for other in others
        )
        if partners and explained < reached + 0.1 * tie:
            break
        partners.append(best)
        others.remove(best)
        reached = explained
    return tie, partners
