"""A model of where the simulator fails."""

from dataclasses import dataclass
from itertools import product

import numpy as np
lazy from scipy.special import bdtrc
lazy from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.jit import jit
from cardiuq.gp.threads import one_thread

_TREES = 64
_LEAST_CUTOFF = 0.75


@dataclass(frozen=True, eq=False)
class FailureModel:
    """A forest that gives the chance of failure, and rules out where that is above `cutoff`.

    Besides the inputs, each tree may split on its own linear combination of them, a row of `directions`, so
    that slanted boundaries are learned as well as corners. The nodes of all trees lie in flat arrays,
    starting at `roots`. A leaf has a negative `feature` and holds its chance in `value`; other nodes hold
    their split there, and have two `children`. `background` is the rate of failures far from the failing
    region.
    """

    directions: FloatArray
    roots: IntArray
    feature: IntArray
    value: FloatArray
    children: IntArray
    cutoff: float
    background: float

    def probability(self, x: FloatArray) -> FloatArray:
        total = np.zeros(len(x))
        _vote(
            np.ascontiguousarray(x),
            self.directions,
            self.roots,
            self.feature,
            self.value,
            self.children,
            total,
        )
        return total / len(self.roots)

    def rules_out(self, x: FloatArray) -> BoolArray:
        return self.probability(x) > self.cutoff


@jit
def _vote(
    x: FloatArray,
    directions: FloatArray,
    roots: IntArray,
    feature: IntArray,
    value: FloatArray,
    children: IntArray,
    total: FloatArray,
) -> None:
    for tree in range(len(roots)):
        for row in range(len(x)):
            along = 0.0
            for k in range(x.shape[1]):
                along += x[row, k] * directions[tree, k]
            node = roots[tree]
            while feature[node] >= 0:
                coordinate = x[row, feature[node]] if feature[node] < x.shape[1] else along
                node = children[node, 1 if coordinate > value[node] else 0]
            total[row] += value[node]


@one_thread()
def fit_failure_model(x: FloatArray, failed: BoolArray, rng: np.random.Generator) -> FailureModel | None:
    """Return a model of the failures, or None if they show no pattern that predicts other runs.

    Each run is predicted by the trees that did not see it. The cutoff lies above what those trees gave nearly
    every run that succeeded, and the model is kept only if the failures above it are too many to be chance.
    """
    if failed.sum() < 3 or failed.all():
        return None
    best, best_loss = None, np.inf
    # Single runs may mark a sharp boundary; where sporadic failures are mixed in, only larger leaves can.
    for leaf, slanted_share in product((1, 4), (0.25, 1.0)):
        trees, chance = _grow_forest(x, failed, leaf, slanted_share, rng)
        cutoff = max(_LEAST_CUTOFF, float(np.quantile(chance[~failed], 0.997, method="higher")))
        caught = failed[chance > cutoff]
        loss = float(np.mean((chance - failed) ** 2))
        if len(caught) and bdtrc(caught.sum() - 1, len(caught), failed.mean()) < 1e-4 and loss < best_loss:
            background = float(failed[chance <= np.median(chance[~failed])].mean())
            best, best_loss = _join(trees, cutoff, background), loss
    return best


def _grow_forest(
    x: FloatArray, failed: BoolArray, leaf: int, slanted_share: float, rng: np.random.Generator
) -> tuple[list[FailureModel], FloatArray]:
    """Return the trees, and each run's chance of failure according to those that did not see it."""
    trees, votes, voters = [], np.zeros(len(x)), np.zeros(len(x))
    for index in range(_TREES):
        seen = rng.random(len(x)) < 0.75
        seen[rng.integers(len(x))] = True
        trees.append(_grow_tree(x[seen], failed[seen], leaf, index < slanted_share * _TREES, rng))
        votes[~seen] += trees[-1].probability(x[~seen])
        voters += ~seen
    return trees, votes / np.maximum(voters, 1)


def _grow_tree(
    x: FloatArray, failed: BoolArray, leaf: int, slanted: bool, rng: np.random.Generator
) -> FailureModel:
    # Trees work in single precision, which would blur a small region unless it is first magnified.
    centre, width = np.median(x, axis=0), np.maximum(x.std(axis=0), 1e-12)
    standard = (x - centre) / width
    direction = _separating_direction(standard, failed) if slanted else np.zeros(x.shape[1])
    kind = DecisionTreeRegressor if rng.random() < 0.5 else ExtraTreeRegressor
    learner = kind(min_samples_leaf=leaf, random_state=int(rng.integers(2**31)))
    tree = learner.fit(np.column_stack([standard, standard @ direction]), failed).tree_
    direction = direction / width
    split = (
        np.append(centre, centre @ direction)[tree.feature]
        + np.append(width, 1)[tree.feature] * tree.threshold
    )
    value = np.where(tree.feature < 0, tree.value[:, 0, 0], split)
    children = np.column_stack([tree.children_left, tree.children_right])
    return FailureModel(
        direction[None], np.zeros(1, dtype=np.int64), tree.feature.copy(), value, children, 1.0, 0.0
    )


def _separating_direction(x: FloatArray, failed: BoolArray) -> FloatArray:
    """Return the slopes of a lightly penalised logistic regression, by Newton's method."""
    basis = np.column_stack([np.ones(len(x)), x])
    penalty, slopes = 0.1 * np.eye(basis.shape[1]), np.zeros(basis.shape[1])
    for _ in range(8):
        chance = (1 + np.tanh(basis @ slopes / 2)) / 2
        curvature = basis.T * (chance * (1 - chance)) @ basis + penalty
        slopes += np.linalg.solve(curvature, basis.T @ (failed - chance) - penalty @ slopes)
    return slopes[1:]


def _join(trees: list[FailureModel], cutoff: float, background: float) -> FailureModel:
    roots = np.cumsum([0] + [len(tree.feature) for tree in trees[:-1]])
    return FailureModel(
        np.concatenate([tree.directions for tree in trees]),
        roots,
        np.concatenate([tree.feature for tree in trees]),
        np.concatenate([tree.value for tree in trees]),
        np.concatenate([tree.children + root for tree, root in zip(trees, roots, strict=True)]),
        cutoff,
        background,
    )
