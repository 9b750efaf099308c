"""One step of a cell model's states other than voltage, as a graph.

The states are staggered: they leap from halfway before the present voltage to halfway after it, and give
their present values to the currents. That is second order, for one evaluation of the model in each step.
Gates move first, and their present values are interpolated; those of the other states are extrapolated.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce

from cardiuq.compiler.emit import row
from cardiuq.compiler.graph import Node, reachable, substitute
from cardiuq.compiler.jacobian import IMPLICIT_SHARE, implicit_stages, jacobian

# Below these stiffnesses, a lone state takes an explicit step, or a trapezoidal one.
_EXPLICIT, _TRAPEZOIDAL = 0.005, 0.15
# A substep may change a state by this share of its size, taken as at least this share of its largest.
_MOST_CHANGE, _FLOOR = 0.2, 1e-3
_LEAST_PIVOT, _SHORTEST_MS, _MOST_SUBSTEPS = 0.75, 1e-9, 1000.0


@dataclass(frozen=True)
class Group:
    """States that advance together, by their positions in the system."""

    states: tuple[int, ...]
    leads: bool
    """Whether their rates are linear in themselves, as those of gates are."""
    stiffness: float
    """The longest step, in units of their shortest time constant."""
    sizes: tuple[float, ...]
    """The largest value of each."""
    creeps: bool
    """Whether half a step changes them too little for the currents to tell."""


@dataclass(frozen=True)
class Leap:
    """The time that the states gain, and the share of it that lies before the present."""

    length: Node
    share: Node


@dataclass(frozen=True)
class Loop:
    """Updates some variables while the last is positive in any lane. All fields are rows.

    `starts` and `updates` are where their values are listed; `results` read them after the loop.
    """

    variables: list[int]
    starts: list[int]
    updates: list[int]
    results: list[int]


@dataclass
class Reaction:
    """The present rate of the voltage and the gain of each other state, by its row; and what they need."""

    gains: dict[int, Node] = field(default_factory=dict)
    trends: dict[int, Node] = field(default_factory=dict)
    """Rows that keep a state's mean rate over the last leap."""
    loops: list[Loop] = field(default_factory=list)
    listed: dict[int, Node] = field(default_factory=dict)


def advance(
    states: Sequence[Node], rates: Sequence[Node], groups: Sequence[Group], leap: Leap, free: Iterator[int]
) -> Reaction:
    """Return the leap of states that read the rows from 0. Any other rows are taken from `free`."""
    reaction, late = Reaction(), [group for group in groups if not group.leads]
    trends = {i: next(free) for group in late if not group.creeps for i in group.states}
    present: dict[Node, Node] = {}
    for i, number in trends.items():
        ahead, most = leap.share * leap.length * row(states[i].graph, number), _MOST_CHANGE * abs(states[i])
        present[states[i]] = states[i] + ahead.capped(most).floored(-most)
    extrapolated = substitute(rates, present)
    for group in (group for group in groups if group.leads):
        y, f = [states[i] for i in group.states], [extrapolated[i] for i in group.states]
        whole, part = _together(y, f, leap)[:2] if len(y) > 1 else _alone(y[0], f[0], group, leap)
        reaction.gains.update(zip(group.states, whole, strict=True))
        present |= {state: state + gain for state, gain in zip(y, part, strict=True)}
    for group in late:
        y, f = [states[i] for i in group.states], [rates[i] for i in group.states]
        if len(y) > 1 or group.stiffness >= _TRAPEZOIDAL:
            whole = _in_substeps(y, f, present, group, leap, reaction, free)
        else:
            whole = [_midpoint(y[0], f[0], present, group, leap)]
        reaction.gains.update(zip(group.states, whole, strict=True))
    [reaction.gains[0]] = substitute(rates[:1], present)
    reaction.trends = {number: reaction.gains[i] / leap.length for i, number in trends.items()}
    return reaction


def _midpoint(state: Node, rate: Node, present: dict[Node, Node], group: Group, leap: Leap) -> Node:
    """Return the gain in a trapezoidal step, with the rate linearised about the present."""
    slope = jacobian([rate], [state]).get((0, 0))
    if slope is None or group.stiffness < _EXPLICIT:
        return leap.length * substitute([rate], present)[0]
    rate, slope = substitute([rate, slope], present)
    return (rate + slope * (state - present.get(state, state))) / (1.0 / leap.length - 0.5 * slope)


def _alone(state: Node, rate: Node, group: Group, leap: Leap) -> tuple[list[Node], list[Node]]:
    """Return the gains by the end and by the present, in the step of Rush and Larsen (1978).

    Its exp(-x) is taken as 1 / (1 + x + x^2/2 + x^3/6), which is as stable, and loses no digits at small x.
    """
    h, share = leap.length, leap.share
    slope = jacobian([rate], [state]).get((0, 0))
    if slope is None:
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


def _together(
    states: Sequence[Node], rates: Sequence[Node], leap: Leap
) -> tuple[list[Node], list[Node], list[Node]]:
    """Take a Rosenbrock step of order 2 that is L-stable, and keeps the total of a Markov chain.

    Return the gains by the end and by the present, and the pivots.
    """
    h, one = leap.length, states[0].graph.number(1.0)
    once, twice, factors = implicit_stages(jacobian(rates, states), rates, h)
    pairs = list(zip(once, twice, strict=True))
    whole, part = (
        [IMPLICIT_SHARE * h * a + (end - IMPLICIT_SHARE) * h * b for a, b in pairs]
        for end in (one, leap.share)
    )
    return whole, part, [1.0 / factors.entries[i, i] for i in range(len(states))]


def _in_substeps(
    states: Sequence[Node],
    rates: Sequence[Node],
    present: dict[Node, Node],
    group: Group,
    leap: Leap,
    reaction: Reaction,
    free: Iterator[int],
) -> list[Node]:
    """Return the gains of nonlinear states, such as those of calcium release, and list their loop.

    Each lane tries the whole leap. It takes shorter steps where the rates would not stay near linear, or
    where the states feed their own growth, which shows as a small pivot. If it cannot finish, it gains NaN.
    """
    graph, n = states[0].graph, len(states)
    loop = Loop(*([next(free) for _ in range(n + 3)] for _ in range(4)))
    *gained, tries, wanted, left = (row(graph, number) for number in loop.variables)
    h, values = wanted.capped(left), [state + gain for state, gain in zip(states, gained, strict=True)]
    gains, _, pivots = _together(states, rates, Leap(h, leap.share))
    nonlinear = set(reachable(jacobian(rates, states).values()))
    changes = [
        abs(gain) / (_MOST_CHANGE * (abs(state) + (_FLOOR * size or 1.0)))
        for state, gain, size in zip(states, gains, group.sizes, strict=True)
        if state in nonlinear
    ]
    excess = reduce(Node.floored, [*((1.0 - pivot) / (1 - _LEAST_PIVOT) for pivot in pivots), *changes])
    excess, *gains = substitute([excess, *gains], present | dict(zip(states, values, strict=True)))
    good = excess <= 1.0
    stuck = (tries > _MOST_SUBSTEPS) | (wanted < _SHORTEST_MS)
    updates = [good.select(so_far + gain, so_far) for so_far, gain in zip(gained, gains, strict=True)]
    updates += [tries + 1.0, h * (0.8 / excess).floored(0.2).capped(3.0)]
    updates.append((left > 0.0).select(stuck.select(math.nan, good.select(left - h, left)), left))
    starts = [graph.number(0.0)] * (n + 1) + [leap.length] * 2
    reaction.loops.append(loop)
    reaction.listed.update(zip([*loop.starts, *loop.updates], [*starts, *updates], strict=True))
    return [row(graph, number) + row(graph, loop.results[-1]) for number in loop.results[:n]]
