"""Polynomial chaos by projection, on tensor or Smolyak grids of Gauss nodes."""

import math
from dataclasses import dataclass

import numpy as np

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.errors import InputError
from cardiuq.emulate.chaos import validated
from cardiuq.emulate.emulator import Emulator, require_finite
from cardiuq.emulate.expansion import Expansion
from cardiuq.emulate.polynomials import Polynomials, count_terms, distinct, total_degree
from cardiuq.emulate.warp import Warp
from cardiuq.gp.threads import one_thread

MOST_NODES = 100_000


@dataclass(frozen=True, eq=False)
class _Grid:
    """A tensor rule with `degrees + 1` nodes in each input, its `weight` in the sum and its nodes' `rows`."""

    degrees: IntArray
    weight: int
    rows: IntArray


class Quadrature:
    """A rule that recovers any polynomial of `degree` exactly: in each input, or if `sparse` in total.

    `nodes` is (n_nodes, n_inputs). Smolyak's rule is a signed sum of small tensor rules. Each projects only
    on the terms that it resolves, since one sparse rule for all terms would alias them (Conrad and Marzouk
    2013).
    """

    def __init__(self, polynomials: Polynomials, degree: int, *, sparse: bool) -> None:
        n_inputs = len(polynomials.centre)
        require_few_nodes(n_inputs, degree, sparse=sparse)
        self.polynomials = polynomials
        self._rules = [[polynomials.gauss(i, k + 1) for k in range(degree + 1)] for i in range(n_inputs)]
        if sparse:
            levels = total_degree(n_inputs, degree)
            weights = [
                (-1) ** gap * math.comb(n_inputs - 1, gap) for gap in (degree - levels.sum(axis=1)).tolist()
            ]
        else:
            levels, weights = np.full((1, n_inputs), degree), [1]
        used = [(degrees, weight) for degrees, weight in zip(levels, weights, strict=True) if weight]
        parts = [self._tensor_nodes(degrees) for degrees, _ in used]
        # Rules of odd size share their middle node, up to rounding.
        nodes = np.vstack(parts)
        keys = np.round((nodes - polynomials.centre[:, 0]) / polynomials.width[:, 1], 10) + 0.0
        _, first, place = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        rows = np.split(place.ravel(), np.cumsum([len(part) for part in parts])[:-1])
        self.nodes = nodes[first]
        self._grids = [_Grid(*grid, each) for grid, each in zip(used, rows, strict=True)]

    def _tensor_nodes(self, degrees: IntArray) -> FloatArray:
        indices = _lattice(degrees)
        return np.column_stack([self._rules[i][k][0][indices[:, i]] for i, k in enumerate(degrees)])

    @one_thread()
    def project(self, values: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the terms, and their coefficients (n_terms, m) for (n_nodes, m) values."""
        level, parts = values.mean(axis=0), []
        for grid in self._grids:
            varied = np.flatnonzero(grid.degrees)
            block = (values[grid.rows] - level).reshape(*(grid.degrees[varied] + 1), -1)
            for index in varied.tolist():
                block = self._along(block, index, int(grid.degrees[index]))
            parts.append(grid.weight * block.reshape(values.shape[1], -1).T)
        terms, place = distinct(np.vstack([_lattice(grid.degrees) for grid in self._grids]))
        coefficients = np.zeros((len(terms), values.shape[1]))
        np.add.at(coefficients, place, np.vstack(parts))
        coefficients[0] += level
        return terms, coefficients

    def _along(self, block: FloatArray, index: int, degree: int) -> FloatArray:
        """Turn the first axis, of one input's nodes, into a last axis of its degrees."""
        nodes, weights = self._rules[index][degree]
        table = self.polynomials.table(np.outer(nodes, np.arange(len(self._rules)) == index), degree)
        return np.tensordot(block, table[:, index] * weights, axes=(0, 1))

    def expansions(self, values: FloatArray, n_checks: int) -> list[Expansion]:
        """Return one for each column of the values at the nodes, to be validated on `n_checks` other runs."""
        terms, coefficients = self.project(values)
        fold = np.zeros(n_checks, dtype=np.int64)
        return [Expansion(self.polynomials, terms, column, column[None], fold) for column in coefficients.T]

    def emulator(self, at_nodes: FloatArray, x: FloatArray, y: FloatArray) -> Emulator:
        """Return the emulator of the values `at_nodes`, validated on further runs `y` at `x`."""
        require_finite(x, np.append(at_nodes, y))
        (expansion,) = self.expansions(at_nodes[:, None], len(y))
        return validated(x, y, expansion, Warp(), np.ones(len(y), dtype=bool))


def require_few_nodes(n_inputs: int, degree: int, *, sparse: bool) -> None:
    nodes = count_terms(2 * n_inputs, degree) if sparse else (degree + 1) ** n_inputs
    if nodes > MOST_NODES:
        raise InputError(
            f"This rule in {n_inputs} inputs has over {MOST_NODES:,} nodes. Lower the degree, or use the "
            "sparse fit.",
            key=("chaos", "degree"),
        )


def _lattice(degrees: IntArray) -> IntArray:
    """Return every row of whole numbers from 0 to `degrees`, the last column changing fastest."""
    varied = np.flatnonzero(degrees)
    rows = np.zeros((math.prod(degrees[varied] + 1), len(degrees)), dtype=np.int64)
    rows[:, varied] = np.indices((degrees[varied] + 1).tolist()).reshape(len(varied), len(rows)).T
    return rows
