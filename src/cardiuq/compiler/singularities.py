"""Removal of the 0/0 points in rates and fluxes of the form u / (exp(u) - 1)."""

import math
from collections.abc import Sequence
from itertools import product

from cardiuq.compiler.graph import Node, rewrite

Factor = tuple[Node, int]
_MAX_PARTS = 64  # Products and sums are opened only this far, as shared parts can nest exponentially.


def remove_singularities(roots: Sequence[Node]) -> list[Node]:
    """Rewrite each such quotient, or its inverse, so that it and its derivatives are smooth through u = 0."""
    return rewrite(roots, lambda _, node: _cancel(node) if node.op == "mul" and not node.static else node)


def _cancel(node: Node) -> Node:
    factors = _factors(node)
    for (i, (vanishing, power)), (j, (linear, other_power)) in product(enumerate(factors), repeat=2):
        if power != -other_power or not (found := _exponential_minus_one(vanishing)):
            continue
        size, exponential = found
        u = exponential.args[0] * math.log(2)
        if (ratio := _ratio(linear, u)) is None:
            continue
        quotient = ratio / size * _bernoulli(u, exponential)
        rest = [factor**n for k, (factor, n) in enumerate(factors) if k not in (i, j)]
        return node.graph.product([*rest, quotient**other_power])
    return node


def _bernoulli(u: Node, exponential: Node) -> Node:
    """Return u / (exp(u) - 1). At the switch the series is good to 3e-11, and float32's quotient to 1e-6."""
    square = u * u
    series = (1.0 - 0.5 * u) + square * (1 / 12 - square / 720)
    return (abs(u) < 0.1).select(series, u / (exponential - 1.0))


def _factors(node: Node) -> list[Factor]:
    """Open a product into factors with powers of 1 or -1."""
    factors: list[Factor] = []
    pending = [(node, 1)]
    while pending:
        factor, power = pending.pop()
        if factor.static or factor.op not in ("mul", "recip") or len(factors) > _MAX_PARTS:
            factors.append((factor, power))
        else:
            pending += [(arg, -power if factor.op == "recip" else power) for arg in factor.args]
    return factors


def _terms(node: Node) -> dict[Node, float]:
    """Open a sum into terms and their numerical coefficients. The term of a plain number is 1."""
    terms: dict[Node, float] = {}
    pending, opened = [(node, 1.0)], 0
    while pending:
        term, weight = pending.pop()
        opened += 1
        if term.op == "add" and opened < _MAX_PARTS:
            pending += [(arg, weight) for arg in term.args]
        elif term.op == "mul" and term.args[0].number is not None:
            pending.append((term.args[1], weight * term.args[0].number))
        else:
            if term.number is not None:
                weight, term = weight * term.number, node.graph.number(1.0)
            terms[term] = terms.get(term, 0.0) + weight
    return terms


def _exponential_minus_one(node: Node) -> tuple[float, Node] | None:
    """If `node` is c (exp(u) - 1), return c and exp(u)."""
    if node.op != "add" or node.static:
        return None
    terms = _terms(node)
    offset = terms.pop(node.graph.number(1.0), 0.0)
    if len(terms) != 1:
        return None
    ((term, size),) = terms.items()
    return (size, term) if term.op == "exp2" and size == -offset else None


def _ratio(linear: Node, u: Node) -> Node | None:
    """If `linear` is a static multiple of `u`, return that multiple."""
    factor, rest = u.split()
    above, below = _terms(linear), _terms(rest)
    if above.keys() != below.keys() or 0 in below.values():
        return None
    ratios = [above[term] / below[term] for term in above]
    return ratios[0] / factor if all(math.isclose(r, ratios[0], rel_tol=1e-13) for r in ratios) else None
