"""Sparse symbolic derivatives, and the solution of sparse linear systems as straight-line code."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from cardiuq.compiler.graph import CONDITIONS, Node, Value, reachable

Matrix = Mapping[tuple[int, int], Node]
LARGEST_EXPONENTIAL = 1e290
IMPLICIT_SHARE = 1 - math.sqrt(0.5)

# The derivative of y = op(x). An overflowed exponential is capped, so that a saturated sigmoid has
# slope 0 and not 0 * inf.
_SLOPES: dict[str, Callable[[Node, Node], Value]] = {
    "recip": lambda x, y: -(y * y),
    "exp2": lambda x, y: math.log(2) * y.capped(LARGEST_EXPONENTIAL),
    "log2": lambda x, y: math.log2(math.e) / x,
    "sqrt": lambda x, y: 0.5 / y,
    "abs": lambda x, y: (x < 0.0).select(-1.0, 1.0),
    "sin": lambda x, y: x.apply("cos"),
    "cos": lambda x, y: -x.apply("sin"),
    "tan": lambda x, y: 1.0 + y * y,
    "asin": lambda x, y: 1.0 / (1.0 - x * x).apply("sqrt"),
    "acos": lambda x, y: -1.0 / (1.0 - x * x).apply("sqrt"),
    "atan": lambda x, y: 1.0 / (1.0 + x * x),
}


def jacobian(functions: Sequence[Node], variables: Sequence[Node]) -> Matrix:
    """Return the entries (function, variable) that are not identically zero."""
    gradients = {x: {j: x.graph.number(1.0)} for j, x in enumerate(variables)}
    for node in reachable(functions):
        if node not in gradients:
            gradients[node] = _gradient(node, [gradients[arg] for arg in node.args])
    return {(i, j): d for i, f in enumerate(functions) for j, d in gradients[f].items() if d.number != 0}


def _gradient(node: Node, inner: list[dict[int, Node]]) -> dict[int, Node]:
    columns = sorted({j for gradient in inner for j in gradient})
    if not columns or node.op in CONDITIONS or node.op in ("floor", "ceil"):
        return {}
    if node.op == "select":
        return {j: node.args[0].select(inner[1].get(j, 0.0), inner[2].get(j, 0.0)) for j in columns}
    slopes: Sequence[Value]
    if node.op == "add":
        slopes = (1.0, 1.0)
    elif node.op == "mul":
        slopes = node.args[::-1]
    else:
        slopes = (_SLOPES[node.op](node.args[0], node),)
    pairs = list(zip(inner, slopes, strict=True))
    return {j: node.graph.total(d[j] * slope for d, slope in pairs if j in d) for j in columns}


@dataclass(frozen=True)
class Factors:
    """L D U factors. `entries` holds the reciprocal pivots on the diagonal, and L below and D U above it."""

    order: tuple[int, ...]
    entries: Matrix

    def solve(self, right: Sequence[Node]) -> list[Node]:
        x = list(right)
        for position, i in enumerate(self.order):
            x[i] = self._eliminate(x, i, self.order[:position])
        for position, i in reversed(list(enumerate(self.order))):
            x[i] = self._eliminate(x, i, self.order[:position:-1]) * self.entries[i, i]
        return x

    def _eliminate(self, x: list[Node], i: int, columns: Sequence[int]) -> Node:
        known = (-(self.entries[i, j] * x[j]) for j in columns if (i, j) in self.entries)
        return x[i].graph.total([x[i], *known])


def factorise(matrix: Matrix) -> Factors:
    """Eliminate along the diagonal, each time taking the pivot that makes least fill (Markowitz 1957).

    There is no numerical pivoting: the caller must check the pivots.
    """
    entries = dict(matrix)
    rows: dict[int, set[int]] = {i: set() for i, j in sorted(entries) if i == j}
    columns: dict[int, set[int]] = {i: set() for i in rows}
    for i, j in entries:
        if i != j:
            rows[i].add(j)
            columns[j].add(i)
    order = []
    while rows:
        k = min(rows, key=lambda k: len(rows[k]) * len(columns[k]))
        order.append(k)
        right, below = sorted(rows.pop(k)), sorted(columns.pop(k))
        entries[k, k] = 1.0 / entries[k, k]
        for j in right:
            columns[j].remove(k)
        for i in below:
            rows[i].remove(k)
            entries[i, k] = entries[i, k] * entries[k, k]
            for j in right:
                entries[i, j] = -(entries[i, k] * entries[k, j]) + entries.get((i, j), 0.0)
                if i != j:
                    rows[i].add(j)
                    columns[j].add(i)
    return Factors(tuple(order), entries)


def implicit_stages(slopes: Matrix, rates: Sequence[Node], h: Node) -> tuple[list[Node], list[Node], Factors]:
    """Return the rates divided once and twice by I - g h J, for g the `IMPLICIT_SHARE`, and its factors.

    A gain of h (g once + (1 - g) twice) is second order and L-stable, and keeps the total of a Markov chain.
    """
    matrix = {at: (-IMPLICIT_SHARE * h) * slope for at, slope in slopes.items()}
    matrix |= {(i, i): h.graph.number(1.0) + matrix.get((i, i), 0.0) for i in range(len(rates))}
    factors = factorise(matrix)
    once = factors.solve(rates)
    return once, factors.solve(once), factors
