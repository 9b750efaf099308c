"""One step of a cell model's states other than voltage, as a graph.

The states are staggered: they leap from halfway before the present voltage to halfway after it, and on the way
give their present values to the currents. That is second order, for one evaluation of the model in each step.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cardiuq.compiler.graph import Node, substitute
from cardiuq.compiler.jacobian import factorise, jacobian

_GAMMA = 1 - math.sqrt(0.5)
# Below these stiffnesses, a lone state takes an explicit step, or a trapezoidal one.
_EXPLICIT, _TRAPEZOIDAL = 0.005, 0.15


@dataclass(frozen=True)
class Group:
    """States that advance together, by their positions in the system."""

    states: tuple[int, ...]
    leads: bool
    """Whether they move before the currents are found, as gates do, or after, as concentrations do."""
    stiffness: float
    """The longest step, in units of their shortest time constant."""


@dataclass(frozen=True)
class Leap:
    """The time that the states gain, and the share of it that lies before the present."""

    length: Node
    share: Node


def advance(
    states: Sequence[Node], rates: Sequence[Node], groups: Sequence[Group], leap: Leap
) -> tuple[Node, dict[int, Node]]:
    """Return the present rate of the voltage, and what each other state gains in the leap."""
    early: dict[int, Node] = {}
    late: dict[int, Node] = {0: rates[0]}
    present: dict[Node, Node] = {}
    for group in groups:
        y, f = [states[i] for i in group.states], [rates[i] for i in group.states]
        whole, part = _together(y, f, leap) if len(y) > 1 else _alone(y[0], f[0], group, leap)
        (early if group.leads else late).update(zip(group.states, whole, strict=True))
        if group.leads:
            present |= {state: state + gain for state, gain in zip(y, part, strict=True)}
    late = dict(zip(late, substitute(list(late.values()), present), strict=True))
    return late.pop(0), early | late


def _alone(state: Node, rate: Node, group: Group, leap: Leap) -> tuple[list[Node], list[Node]]:
    """Return the gains by the end and by the present, in the step of Rush and Larsen (1978).

    Its exp(-x) is taken as 1 / (1 + x + x^2/2 + x^3/6), which is as stable, and loses no digits at small x.
    """
    h, share = leap.length, leap.share
    slope = jacobian([rate], [state]).get((0, 0))
    if slope is None or (group.stiffness < _EXPLICIT and not group.leads):
        return [h * rate], [share * h * rate]
    if group.stiffness < _TRAPEZOIDAL:
        gain = rate * _by_cases(slope, lambda slope: 1.0 / (1.0 / h - 0.5 * slope))
        return [gain], [share * gain]

    def span(slope: Node, first: Node, second: Node) -> Node:
        x = -h * slope
        sixth = -h / 6.0 * slope
        below = 1.0 + x * (1.0 + x * (0.5 + sixth))
        return (first + x * (second + sixth)) * (h * (1.0 / below))

    number = state.graph.number
    # A gate too fast to follow has, by the present, already reached its steady value.
    whole = _by_cases(slope, lambda slope: span(slope, number(1.0), number(0.5)))
    part = _by_cases(slope, lambda slope: span(slope, share, share * (2 / 3)))
    return [rate * whole], [rate * part]


def _by_cases(node: Node, function: Callable[[Node], Node]) -> Node:
    """Apply a function; to a choice among static values, once for each, so that it is static too."""
    factor, rest = node.split()
    if rest.op == "select" and not rest.static and _static_cases(rest):
        return rest.args[0].select(*(_by_cases(factor * case, function) for case in rest.args[1:]))
    return function(node)


def _static_cases(node: Node) -> bool:
    rest = node.split()[1]
    return rest.static or (rest.op == "select" and all(map(_static_cases, rest.args[1:])))


def _together(states: Sequence[Node], rates: Sequence[Node], leap: Leap) -> tuple[list[Node], list[Node]]:
    """Take a Rosenbrock step of order 2 that is L-stable, and keeps the total of a Markov chain."""
    h, one = leap.length, states[0].graph.number(1.0)
    matrix = {at: -_GAMMA * h * slope for at, slope in jacobian(rates, states).items()}
    matrix |= {(i, i): one + matrix.get((i, i), 0.0) for i in range(len(states))}
    factors = factorise(matrix)
    once = factors.solve(rates)
    pairs = list(zip(once, factors.solve(once), strict=True))
    whole, part = ([_GAMMA * h * a + (end - _GAMMA) * h * b for a, b in pairs] for end in (one, leap.share))
    return whole, part
