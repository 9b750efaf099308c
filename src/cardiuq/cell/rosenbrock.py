"""One adaptive step of RODAS4 for every lane, as a program for the compiler.

The method is the six-stage, stiffly accurate Rosenbrock method of order 4(3) in Hairer and Wanner, Solving
Ordinary Differential Equations II, section IV.7, in its transformed form:

    (I / (GAMMA h) - J) k_i = f(y + sum_j A_ij k_j) + sum_j C_ij k_j / h

The last row of A gives the new state, and the last stage is the error estimate.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from cardiuq.compiler.economise import economise
from cardiuq.compiler.emit import Program, Routine, hoist, row
from cardiuq.compiler.equations import PACE, TIME
from cardiuq.compiler.graph import COMPARISONS, Node, reachable, substitute
from cardiuq.compiler.jacobian import Factors, factorise, jacobian
from cardiuq.compiler.model import System
from cardiuq.compiler.singularities import remove_singularities
from cardiuq.compiler.voltage import VoltageRange

GAMMA = 0.25
_A5 = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
A = (
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _A5,
    (*_A5, 1.0),
    (*_A5, 1.0, 1.0),
)
C = (
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)
_D2 = np.array(
    [10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662, 0]
)
_D3 = np.array(
    [-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872, 0]
)
# The dense output is y + c1 s + c2 s^2 + c3 s^3 for s from 0 to 1, with (c1, c2, c3) = DENSE k.
DENSE = np.array([A[-1] + _D2, _D3 - _D2, -_D3])
STAGES = len(A)

# The workspace: rows for each lane's step, then a block of rows for each state, then the rest.
LEFT, LEVEL, TOLERANCE, TAKEN, PROPOSED, _LAST_STEP, _LAST_ERROR, _CREDIT, _STEP, _RATE, _SOUND = range(11)
FIRST_STATE = _SOUND + 1
VALUE, LARGEST, _ARGUMENT, _HISTORY, FIRST_STAGE = range(5)
BLOCK = FIRST_STAGE + STAGES
NEWEST = BLOCK - 1

# A step may cross a jump that depends on time alone only if it is this short.
_EDGE_MS = 1e-5
# The longest step under a smooth function of time, whose brief features no error estimate would foresee.
_FORCED_STEP_MS = 1.0
# A lane gives up when its step is this short, or when it has used its credit of steps, which time tops up.
_SHORTEST_STEP_MS, _CREDIT_PER_MS = 1e-13, 50.0
# How each stretch of constant stimulus begins, so that no step depends on the lane's earlier cells.
FRESH = ((TAKEN, 1.0), (PROPOSED, 0.08), (_LAST_STEP, 1e-300), (_LAST_ERROR, 1.0), (_CREDIT, 30_000.0))


def first_parameter(n_states: int) -> int:
    return FIRST_STATE + BLOCK * n_states


def build(system: System, n_parameters: int, scale: VoltageRange) -> tuple[Program, dict[str, Any]]:
    """Return the functions `start` and `step`, and notes on the workspace.

    With the parameters in place, `start` sets the initial state and the `static` rows that `step` reads.
    `step` then tries to advance. It sets `TAKEN` to the time gained and takes that from `LEFT`, the time to
    go, which it makes negative if the lane has failed.
    """
    stepper = _Stepper(system, n_parameters, scale)
    linearise, stage = stepper.linearise_and_stage()
    step = [linearise]
    for i in range(STAGES - 1):
        step += [stepper.combine(i), stage]
    prepare, step = hoist([*step, stepper.finish()], stepper.free)
    start = Routine({**dict(zip(stepper.rows(VALUE), stepper.initial, strict=True)), **prepare.stores})
    notes = {
        "rows": next(stepper.free),
        "states": [y.name for y in system.states],
        "static": list(prepare.stores),
    }
    return {"start": [start], "step": step}, notes


class _Stepper:
    def __init__(self, system: System, n_parameters: int, scale: VoltageRange) -> None:
        self.graph = graph = system.graph
        self.scale, self.n = scale, len(system.states)
        self.timed = system.states[-1].name == TIME
        self.free = count(first_parameter(self.n) + n_parameters)
        self.y = self.read(VALUE)
        rows = dict(zip(system.states, self.y, strict=True)) | {graph.input(PACE): self.row(LEVEL)}
        rows |= {
            graph.input(i, static=True): self.row(first_parameter(self.n) + i, True)
            for i in range(n_parameters)
        }
        self.initial = substitute(system.initial, rows)
        self.written = substitute(system.rates, rows)
        self.rates = economise(remove_singularities(self.written))

    def row(self, number: int, static: bool = False) -> Node:
        return row(self.graph, number, static=static)

    def rows(self, offset: int) -> list[int]:
        return [FIRST_STATE + BLOCK * i + offset for i in range(self.n)]

    def read(self, offset: int) -> list[Node]:
        return [self.row(number) for number in self.rows(offset)]

    def linearise_and_stage(self) -> tuple[Routine, Routine]:
        """Return the routine that factorises and takes the first stage, and the routine of later stages."""
        left, proposed = self.row(LEFT), self.row(PROPOSED)
        slopes = jacobian(self.rates, self.y)
        if self.timed and any(column == self.n - 1 for _, column in slopes):
            proposed = proposed.capped(_FORCED_STEP_MS)
        h = (left < 1.1 * proposed).select(left, proposed)
        shift = 1.0 / h / GAMMA
        # An infinite slope, as of a square root at 0, is left to the error control.
        matrix = {at: -_finite(slope) for at, slope in slopes.items()}
        matrix |= {(i, i): shift + matrix.get((i, i), 0.0) for i in range(self.n)}
        factors = factorise(matrix)
        kept = {entry: next(self.free) for entry in factors.entries.values() if not entry.static}
        first = dict(zip(self.rows(NEWEST), factors.solve(self.rates), strict=True))
        stores = {_STEP: h, _RATE: 1.0 / h} | {number: entry for entry, number in kept.items()} | first
        stores[_SOUND] = self._sound(factors, shift).select(1.0, 0.0)

        stored = {
            at: self.row(kept[entry]) if entry in kept else entry for at, entry in factors.entries.items()
        }
        rates = substitute(self.rates, dict(zip(self.y, self.read(_ARGUMENT), strict=True)))
        right = [
            rate + history * self.row(_RATE) for rate, history in zip(rates, self.read(_HISTORY), strict=True)
        ]
        later = dict(zip(self.rows(NEWEST), Factors(factors.order, stored).solve(right), strict=True))
        return Routine(stores), Routine(later)

    def _sound(self, factors: Factors, shift: Node) -> Node:
        """Refuse a tiny pivot, and a negative determinant, at which the method would damp a growing mode."""
        relative = [factors.entries[i, i] * shift for i in range(self.n)]
        size = self.graph.total(pivot * pivot for pivot in relative)
        return (size < 1e12) & ~(self.graph.product(relative) < 0.0)

    def combine(self, i: int) -> Routine:
        """File stage `i` and form the sums that the next one needs, in a loop over the states."""
        k = [self.row(FIRST_STATE + offset) for offset in (*range(FIRST_STAGE, FIRST_STAGE + i), NEWEST)]
        stores = {
            FIRST_STAGE + i: k[-1],
            _ARGUMENT: self.graph.total([self.y[0], *(a * kj for a, kj in zip(A[i], k, strict=True))]),
            _HISTORY: self.graph.total(c * kj for c, kj in zip(C[i], k, strict=True)),
        }
        return Routine({FIRST_STATE + offset: node for offset, node in stores.items()}, self.n, BLOCK)

    def finish(self) -> Routine:
        """Accept or reject the step, and propose the next."""
        h, largest, errors = self.row(_STEP), self.read(LARGEST), self.read(NEWEST)
        new = [argument + error for argument, error in zip(self.read(_ARGUMENT), errors, strict=True)]
        sizes = [self._size(*values) for values in zip(self.y, new, largest, strict=True)]
        squares = self.graph.total((error / size) ** 2 for error, size in zip(errors, sizes, strict=True))
        # The estimate assumes smooth rates, and is too hopeful over a long step in which V throws a switch.
        doubt = (self._switches(0, new) & (h > 0.5)).select(10.0, 1.0)
        error = (doubt * squares.apply("sqrt") / self.row(TOLERANCE)).capped(1e6)
        error = (self.row(_SOUND) > 0.0).select(error.floored(1e-6), 1e2)
        jumps = self._switches(-1, new) & (h > _EDGE_MS) if self.timed else self.graph.number(0.0)
        accept = (error <= 1.0) & ~jumps
        stores = {
            at: accept.select(after, y) for at, after, y in zip(self.rows(VALUE), new, self.y, strict=True)
        }
        stores |= {
            at: abs(y).floored(most)
            for at, y, most in zip(self.rows(LARGEST), stores.values(), largest, strict=True)
        }
        taken = accept.select(h, 0.0)
        proposed = h * jumps.select(0.5, self._growth(h, error, accept))
        credit = self.row(_CREDIT) - 1.0 + _CREDIT_PER_MS * taken
        left, stuck = self.row(LEFT) - taken, (proposed < _SHORTEST_STEP_MS) | (credit < 0.0)
        stores |= {
            LEFT: (stuck & (left > 0.0)).select(-1.0, left),
            TAKEN: taken,
            PROPOSED: proposed,
            _CREDIT: credit,
            _LAST_STEP: accept.select(h, self.row(_LAST_STEP)),
            _LAST_ERROR: accept.select(error.floored(0.01), self.row(_LAST_ERROR)),
        }
        return Routine(stores)

    def _size(self, before: Node, after: Node, largest: Node) -> Node:
        """Return what a state's error is measured against, whatever its unit.

        An error in a fast-moving state is only a slight delay, so speed adds to the size, up to a limit.
        The weights gave the fewest steps for a given error in APD over some thirty published models.
        """
        speed = abs(after - before) * self.row(_RATE)
        if before is self.y[0]:
            return 0.033 * self.scale.span + (7.0 * speed).capped(0.17 * self.scale.span)
        now = abs(after)
        # The last term lets a state leave 0 at a jump in its rate, where no step has a small relative error.
        return now + 0.07 * largest + speed.capped(0.13 * now.floored(largest)) + 0.001 * speed

    def _growth(self, h: Node, error: Node, accept: Node) -> Node:
        """Gustafsson's predictive controller: it slows down in time as the error climbs from step to step."""
        inverse_root = 1.0 / error.apply("sqrt").apply("sqrt")
        trend = h / self.row(_LAST_STEP) * self.row(_LAST_ERROR).apply("sqrt").apply("sqrt") * inverse_root
        growth = 0.87 * inverse_root * accept.select(trend.capped(1.0), 1.0)
        return growth.floored(0.2).capped((self.row(TAKEN) > 0.0).select(5.0, 0.8))

    def _switches(self, state: int, new: Sequence[Node]) -> Node:
        """Say whether a comparison or rounding that depends on this state alone changes during the step."""
        crosses, x = self.graph.number(0.0), self.y[state]
        edges = [node for node in reachable(self.written) if node.op in {*COMPARISONS, "floor", "ceil"}]
        edges = [edge for edge in edges if [n for n in reachable([edge]) if not (n.static or n.args)] == [x]]
        for before, after in zip(edges, substitute(edges, {x: new[state]}), strict=True):
            if before.op in COMPARISONS:
                before, after = before.select(1.0, 0.0), after.select(1.0, 0.0)
            crosses |= ~before.apply("equal", after)
        return crosses


def _finite(node: Node) -> Node:
    factor, rest = node.split()
    return factor * (abs(rest) < np.inf).select(rest, 0.0)
