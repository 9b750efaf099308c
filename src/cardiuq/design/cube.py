"""Designs on the unit cube. `ParameterSpace.from_unit` carries them to the prior."""

import numpy as np
lazy from scipy.spatial import KDTree
lazy from scipy.stats import qmc

from cardiuq.core.arrays import FloatArray

_TRIES = 12
"""Swaps tried for each crowded point in each round."""


def sobol(n: int, dimensions: int, rng: np.random.Generator) -> FloatArray:
    """Return the first `n` points of a scrambled Sobol sequence; a power of 2 is the most even."""
    return qmc.Sobol(dimensions, bits=52, rng=rng).random_base2(max(n - 1, 0).bit_length())[:n]


def random(n: int, dimensions: int, rng: np.random.Generator) -> FloatArray:
    """Return `n` independent points."""
    return rng.random((n, dimensions))


def latin_hypercube(n: int, dimensions: int, rng: np.random.Generator) -> FloatArray:
    """Return a maximin Latin hypercube, shape (n, dimensions).

    Each column has one point in each of `n` equal intervals. Swapping two entries of a column keeps that so,
    and swaps that part the closest points are kept. The effort is bounded, so large designs get few rounds.
    """
    cells = rng.permuted(np.tile(np.arange(n), (dimensions, 1)), axis=1).T
    design = (cells + rng.uniform(0.25, 0.75, cells.shape)) / n
    if n < 4 or dimensions == 1:
        return design
    best, widest = design, -1.0
    for _ in range(int(np.clip(1e6 / (n * dimensions), 2, 120))):
        gap, swapped = _part_closest(design, rng)
        if gap > widest:
            best, widest = design, gap
        design = swapped
    return best


def _part_closest(design: FloatArray, rng: np.random.Generator) -> tuple[float, FloatArray]:
    """Return the design's smallest distance, and a copy in which its most crowded points have moved."""
    n, dimensions = design.shape
    tree = KDTree(design)
    # Exact neighbours in many dimensions cost n^2, so large designs settle for near ones.
    slack = 0.0 if n <= 500 or dimensions <= 4 else float(dimensions)
    gaps = tree.query(design, k=2, eps=slack)[0][:, 1]
    crowded = np.argsort(gaps, kind="stable")[: min(max(2, n // 16), 1000)]

    rows = np.repeat(crowded, _TRIES)
    partners = (rows + rng.integers(1, n, len(rows))) % n
    columns = rng.integers(dimensions, size=len(rows))
    new_gaps = np.full(len(rows), np.inf)
    for mover, donor in ((rows, partners), (partners, rows)):
        moved = design[mover]
        moved[np.arange(len(rows)), columns] = design[donor, columns]
        distance, neighbour = tree.query(moved, k=3, eps=slack)
        distance[(neighbour == rows[:, None]) | (neighbour == partners[:, None])] = np.inf
        new_gaps = np.minimum(new_gaps, distance.min(axis=1))

    swapped = design.copy()
    used: set[int] = set()
    for choice in new_gaps.reshape(-1, _TRIES).argmax(axis=1) + _TRIES * np.arange(len(crowded)):
        pair = [rows[choice], partners[choice]]
        if new_gaps[choice] > gaps[pair].min() and used.isdisjoint(pair):
            swapped[pair, columns[choice]] = design[pair[::-1], columns[choice]]
            used.update(pair)
    return float(gaps.min()), swapped


FILLS = {"sobol": sobol, "latin_hypercube": latin_hypercube, "random": random}
"""Each design that fills the cube, by its name in a study file."""
