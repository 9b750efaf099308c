"""The region as seen through each pair of parameters."""

from itertools import combinations_with_replacement

import numpy as np
import xarray as xr

from cardiuq.calibrate.region import Region
from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace

BINS = 12
_ROUNDS = 8
_POINTS_PER_ROUND = 5000


def pair_projections(region: Region, survey: xr.Dataset, seed: int) -> xr.Dataset:
    """Return the data of the pair plots, given the last wave's `survey`. It serves for an empty region too.

    - `edges` (`parameter`, `edge`): the bins, in the parameter's own unit. They are even in its logarithm
      where `log` (`parameter`) is 1. They span the prior, or all but 0.1% of an unbounded tail and every
      draw.
    - `optical_depth` (`row`, `column`, `row_bin`, `column_bin`): the prior probability of being in the
      region, given the bins of those two parameters.
    - `minimum_implausibility`, over the same: the least found over the other parameters. A search can miss,
      so it is an upper bound. It is inf where the simulator is expected to fail throughout.
    - `marginal_depth` and `marginal_minimum` (`parameter`, `bin`): the same for one parameter.

    `row` and `column` are the parameters' names. Both pair arrays are symmetric, and NaN where the two are
    equal.
    """
    space, points, n = region.space, survey["point"].values, len(region.space)
    grid = _Grid(space, points)
    grid.record(space.to_scaled(points), survey["implausibility"].values)
    rng = stream(seed, "projections")
    for index in range(_ROUNDS):
        x = grid.anywhere(rng) if index == 0 else grid.propose(rng)
        grid.record(x, region.implausibility(space.from_scaled(x)))

    edges = space.from_scaled(grid.edges.T)
    mass = np.diff(space.probabilities(edges), axis=0).T
    counts = np.array(
        [np.bincount(cells, minlength=BINS**2) for cells in grid.cells(space.to_scaled(points))]
    )
    share = grid.square(counts * float(survey["volume"]) / len(points))
    depth = np.minimum(share / np.maximum(mass[:, None, :, None] * mass[None, :, None, :], 1e-300), 1)
    least = grid.square(grid.least)
    marginal_depth = np.minimum(np.einsum("iibb->ib", share) / np.maximum(mass, 1e-300), 1)
    marginal_least = np.einsum("iibb->ib", least).copy()
    depth[np.diag_indices(n)] = least[np.diag_indices(n)] = np.nan
    pair, names = ("row", "column", "row_bin", "column_bin"), list(space.names)
    return xr.Dataset(
        {
            "edges": (("parameter", "edge"), edges.T),
            "log": ("parameter", space.log.astype(np.int8)),
            "optical_depth": (pair, depth),
            "minimum_implausibility": (pair, least),
            "marginal_depth": (("parameter", "bin"), marginal_depth),
            "marginal_minimum": (("parameter", "bin"), marginal_least),
        },
        coords={"parameter": names, "row": names, "column": names},
    )


class _Grid:
    """The best scaled point so far in each cell of each pair of parameters.

    Every point that is scored counts in all pairs at once, so the cost in scores is the same for any number
    of parameters.
    """

    def __init__(self, space: ParameterSpace, points: FloatArray) -> None:
        n = len(space)
        ends, tails = (space.quantiles(np.outer([u, 1 - u], np.ones(n))) for u in (0.0, 1e-3))
        ends, tails, draws = map(space.to_scaled, (ends, tails, points))
        ends = np.where(np.abs(ends - tails) < 0.25, ends, tails)
        self.edges = np.linspace(
            np.minimum(ends[0], draws.min(axis=0)), np.maximum(ends[1], draws.max(axis=0)), BINS + 1
        ).T
        self._pairs = np.array(list(combinations_with_replacement(range(n), 2)))
        self.least = np.full((len(self._pairs), BINS**2), np.inf)
        self._best = np.zeros(self.least.shape, dtype=np.int64)
        self._seen = draws[:0]

    def cells(self, x: FloatArray) -> IntArray:
        """Return each point's cell in each pair, (n_pairs, n_points)."""
        low, high = self.edges[:, 0], self.edges[:, -1]
        bins = np.clip((x - low) / (high - low) * BINS, 0, BINS - 1).astype(np.int16).T.copy()
        return bins[self._pairs[:, 0]] * BINS + bins[self._pairs[:, 1]]

    def record(self, x: FloatArray, scores: FloatArray) -> None:
        for least, best, cells in zip(self.least, self._best, self.cells(x), strict=True):
            np.minimum.at(least, cells, scores)
            winners = np.flatnonzero(scores == least[cells])
            best[cells[winners]] = len(self._seen) + winners
        self._seen = np.concatenate([self._seen, x])

    def anywhere(self, rng: np.random.Generator) -> FloatArray:
        return rng.uniform(self.edges[:, 0], self.edges[:, -1], (_POINTS_PER_ROUND, len(self.edges)))

    def propose(self, rng: np.random.Generator) -> FloatArray:
        """Take random cells, the worse of two each time, and vary the best points of their neighbourhoods."""
        count, rows = _POINTS_PER_ROUND, np.arange(_POINTS_PER_ROUND)
        distinct = np.flatnonzero((self._pairs[:, 0] != self._pairs[:, 1]) | (len(self.edges) == 1))
        pair, cell = rng.choice(distinct, (2, count)), rng.integers(BINS**2, size=(2, count))
        worse = self.least[pair, cell].argmax(axis=0)
        pair, bins = pair[worse, rows], np.array(np.divmod(cell[worse, rows], BINS))
        around = np.clip(bins + rng.integers(-1, 2, (3, 2, count)), 0, BINS - 1)
        base, first, second = self._seen[self._best[pair, around[:, 0] * BINS + around[:, 1]]]
        x = base + rng.uniform(0, 0.7, (count, 1)) * (first - second)
        for axis, index in zip(self._pairs[pair].T, bins, strict=True):
            x[rows, axis] = rng.uniform(self.edges[axis, index], self.edges[axis, index + 1])
        margin = 1e-9 * np.ptp(self.edges, axis=1)
        return np.clip(x, self.edges[:, 0] + margin, self.edges[:, -1] - margin)

    def square(self, by_pair: FloatArray) -> FloatArray:
        """Spread (n_pairs, n_cells) over (row, column, row_bin, column_bin)."""
        full = np.empty((len(self.edges), len(self.edges), BINS, BINS))
        first, second = self._pairs.T
        full[first, second] = by_pair.reshape(-1, BINS, BINS)
        full[second, first] = by_pair.reshape(-1, BINS, BINS).transpose(0, 2, 1)
        return full
