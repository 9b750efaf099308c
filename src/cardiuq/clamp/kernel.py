"""Machine code that steps a current through a table of voltages, a point in each lane, and sums its misfit.

At a constant voltage all that follows from it is found once, and the update is exact. Otherwise each step
takes the voltage at its middle, which is second order: exponentially for a gate, and implicitly for a Markov
model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir

from cardiuq.cell import lanes
from cardiuq.cell.chains import exponential_change
from cardiuq.clamp.command import Steps
from cardiuq.clamp.current import Current
from cardiuq.compiler import machine
from cardiuq.compiler.economise import economise
from cardiuq.compiler.emit import Routine, Writer, emit, fast_functions, hoist, row
from cardiuq.compiler.gating import Block
from cardiuq.compiler.graph import Node, substitute
from cardiuq.compiler.jacobian import IMPLICIT_SHARE, implicit_stages
from cardiuq.compiler.vector_math import LANES, REAL
from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.files import digest
from cardiuq.core.jit import jit

# Row 0 holds a loop's arguments. The next rows are not stored: they read the table's columns.
LENGTH, START, MIDDLE, DATA, WEIGHT, LAG = range(6)
_FIRST_COLUMN, _N_COLUMNS = 1, 6
_SQUARES, _WHITE, _LAST_ERROR, _HELD_VOLTAGE, _HELD_LENGTH, _FIRST_PARAMETER = range(7, 13)
_FUNCTIONS = ("prepare", "vary", "matrices", "hold", "repeat")
_INDEX = ir.IntType(64)


def table_of(steps: Steps, values: FloatArray | None = None, lags: FloatArray | None = None) -> FloatArray:
    """Return a row for each step. `values` are the samples to compare, and `lags` are of those not NaN."""
    table = np.zeros((len(steps.exact), _N_COLUMNS))
    table[:, LENGTH], table[:, START], table[:, MIDDLE] = steps.length_ms, steps.start_mv, steps.middle_mv
    if values is not None and lags is not None:
        rows = steps.sampled[kept := np.isfinite(values)]
        table[rows, DATA], table[rows, WEIGHT], table[rows, LAG] = values[kept], 1 / (1 - lags**2), lags
    return table


@dataclass(frozen=True, eq=False)
class Kernel:
    code: machine.MachineCode
    addresses: IntArray
    blocks: IntArray
    """For each Markov model, its size and the first rows of its matrix and of that's exponential."""

    @classmethod
    def of(cls, current: Current) -> Kernel:
        sources = [
            digest(Path(__file__).with_name(name).read_bytes()) for name in ("kernel.py", "current.py")
        ]
        key = [
            current.model.fingerprint,
            current.name,
            current.n_parameters,
            sorted(current.held),
            current.artefacts,
        ]
        # A graph of its own, so that the code does not depend on what else has been built.
        fresh = Current(current.model, current.name, current.n_parameters, current.held, current.artefacts)
        code = machine.load(["clamp", sources, key], lambda: _Builder(fresh).build())
        blocks = np.array(code.notes["blocks"], dtype=np.int64).reshape(-1, 3)
        return cls(code, np.array([code.address(name) for name in _FUNCTIONS]), blocks)

    def run(self, starts: FloatArray, steps: Steps, table: FloatArray, signals: FloatArray) -> FloatArray:
        """`starts` has each point's parameters, gates and last residual, which is updated. Return the sums.

        `signals` is (n_points, n_samples) to be filled, or has no columns.
        """
        trace = lanes.workspace(len(table) if signals.shape[1] else 1)
        work, plan = lanes.workspace(self.code.notes["rows"]), (table, steps.stretches, steps.sampled)
        return _run(self.addresses, self.blocks, work, starts, *plan, trace, signals)


@jit
def _run(
    addresses: IntArray,
    blocks: IntArray,
    work: FloatArray,
    starts: FloatArray,
    table: FloatArray,
    stretches: IntArray,
    sampled: IntArray,
    trace: FloatArray,
    signals: FloatArray,
) -> FloatArray:
    prepare, vary, matrices, hold, repeat = addresses
    sums, arguments = np.empty((len(starts), 2)), work[0].view(np.int64)
    arguments[0], arguments[1], arguments[2] = table.ctypes.data, trace.ctypes.data, len(trace) > 1
    for first in range(0, len(starts), LANES):
        for lane in range(LANES):
            own = starts[min(first + lane, len(starts) - 1)]
            work[_SQUARES, lane], work[_WHITE, lane], work[_LAST_ERROR, lane] = 0.0, 0.0, own[-1]
            for j in range(len(own) - 1):
                work[_FIRST_PARAMETER + j, lane] = own[j]
        lanes.call(prepare, work)
        for stretch in stretches:
            arguments[3], arguments[4] = stretch[0], stretch[1]
            if stretch[2]:
                work[_HELD_VOLTAGE], work[_HELD_LENGTH] = table[stretch[0], START], table[stretch[0], LENGTH]
                lanes.call(matrices, work)
                _exponentiate(work, blocks)
                lanes.call(hold, work)
            lanes.call(repeat if stretch[2] else vary, work)
        for lane in range(min(LANES, len(starts) - first)):
            sums[first + lane, 0], sums[first + lane, 1] = work[_SQUARES, lane], work[_WHITE, lane]
            starts[first + lane, -1] = work[_LAST_ERROR, lane]
        for k in range(signals.shape[1]):
            for lane in range(min(LANES, len(starts) - first)):
                signals[first + lane, k] = trace[sampled[k], lane]
    return sums


@jit
def _exponentiate(work: FloatArray, blocks: IntArray) -> None:
    for block in blocks:
        n, space = block[0], np.empty((3, block[0], block[0]))
        for lane in range(LANES):
            for k in range(n * n):
                space[0, k // n, k % n] = work[block[1] + k, lane]
            exponential_change(space[0], space[1], space[2])
            for k in range(n * n):
                work[block[2] + k, lane] = space[1, k // n, k % n]


class _Builder:
    def __init__(self, current: Current) -> None:
        self.current, self.graph, self.gating = current, current.system.graph, current.gating
        graph, first = self.graph, _FIRST_PARAMETER + current.n_parameters
        self.state_rows = {state: first + i for i, state in enumerate(self.gating.states)}
        self.rows = {state: row(graph, number) for state, number in self.state_rows.items()}
        for i in range(current.n_parameters):
            self.rows[graph.input(i, static=True)] = row(graph, _FIRST_PARAMETER + i, static=True)
        self.free = count(first + len(self.state_rows))
        self.matrices: dict[int, Node] = {}
        self.blocks: list[list[int]] = []

    def build(self) -> tuple[ir.Module, dict[str, Any]]:
        start, middle, length = (self.column(each) for each in (START, MIDDLE, LENGTH))
        varying = self.step(start, middle, length, exact=False)
        prepare, [vary] = hoist(
            [Routine(dict(zip(varying, economise(list(varying.values())), strict=True)))], self.free
        )
        voltage, length = (row(self.graph, each, static=True) for each in (_HELD_VOLTAGE, _HELD_LENGTH))
        steady = self.step(voltage, voltage, length, exact=True) if self.current.is_linear else {}
        hold, [repeat] = hoist([Routine(steady)], self.free)
        avx512 = machine.host().avx512
        module = emit(
            {"prepare": [prepare], "matrices": [Routine(self.matrices)], "hold": [hold]}, avx512=avx512
        )
        fast = fast_functions(module, REAL, avx512=avx512)
        _add_loop(module, "vary", vary, fast)
        _add_loop(module, "repeat", repeat, fast)
        return module, {"rows": next(self.free), "blocks": self.blocks}

    def column(self, index: int) -> Node:
        return row(self.graph, _FIRST_COLUMN + index)

    def at(self, nodes: list[Node], voltage: Node) -> list[Node]:
        return substitute(nodes, self.rows | {self.current.system.states[0]: voltage})

    def step(self, start: Node, middle: Node, length: Node, *, exact: bool) -> dict[int, Node]:
        """Compare the current at the start of a step, then advance the gates. Row 0 stands for the trace."""
        [signal], [membrane] = (
            self.at([self.current.recorded[1]], start),
            self.at([self.current.recorded[0]], middle),
        )
        squares, white, last = (row(self.graph, each) for each in (_SQUARES, _WHITE, _LAST_ERROR))
        weight, error = self.column(WEIGHT), signal - self.column(DATA)
        stores = {
            0: signal,
            _SQUARES: (weight > 0.0).select(squares + error * error, squares),
            _WHITE: white + weight * (error - self.column(LAG) * last) ** 2,
            _LAST_ERROR: (weight > 0.0).select(error, last),
        }
        for block in self.gating.blocks:
            gains = self.gains(block, membrane, length, exact)
            stores |= {
                self.state_rows[y]: self.rows[y] + gain for y, gain in zip(block.states, gains, strict=True)
            }
        return stores

    def gains(self, block: Block, voltage: Node, length: Node, exact: bool) -> list[Node]:
        graph, y, n = self.graph, [self.rows[state] for state in block.states], len(block.states)
        slopes = dict(zip(block.slopes, self.at(list(block.slopes.values()), voltage), strict=True))
        inflow = self.at(list(block.inflow), voltage)
        rates = [
            graph.total([inflow[i], *(slopes[i, j] * y[j] for j in range(n) if (i, j) in slopes)])
            for i in range(n)
        ]
        if n == 1:
            x = slopes[0, 0] * length
            series = length * (1.0 + x * (0.5 + x * (1 / 6 + x / 24)))
            return [rates[0] * (abs(x) < 2e-3).select(series, (x.apply("exp") - 1.0) / slopes[0, 0])]
        if not exact:
            once, twice, _ = implicit_stages(slopes, rates, length)
            return [
                length * (IMPLICIT_SHARE * a + (1 - IMPLICIT_SHARE) * b)
                for a, b in zip(once, twice, strict=True)
            ]
        # With the inflow as a last column, one exponential gives the whole step.
        size = n + (not block.is_closed)
        matrix, result = ([next(self.free) for _ in range(size * size)] for _ in range(2))
        entries = slopes | {(i, n): each for i, each in enumerate(inflow) if not block.is_closed}
        self.matrices |= {matrix[i * size + j]: each * length for (i, j), each in entries.items()}
        self.blocks.append([size, matrix[0], result[0]])
        y.append(graph.number(1.0))
        return [graph.total(row(graph, result[i * size + j]) * y[j] for j in range(size)) for i in range(n)]


def _add_loop(module: ir.Module, name: str, routine: Routine, fast: Mapping[str, ir.Function]) -> None:
    """Row 0 has the addresses of the table and trace, the trace's stride, and the first and last steps."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ir.PointerType()]), name)
    function.attributes.add("nounwind")
    before, loop, after = (function.append_basic_block() for _ in range(3))
    b, [work] = ir.IRBuilder(before), function.args
    table, trace, stride, first, last = (
        b.load(b.gep(work, [_INDEX(k)], source_etype=_INDEX), typ=_INDEX if k > 1 else ir.PointerType())
        for k in range(5)
    )
    b.branch(loop)
    b.position_at_end(loop)
    step = b.phi(_INDEX)

    def address(number: int) -> ir.Value:
        base, index = (work, _INDEX(number)) if number else (trace, b.mul(step, stride))
        return b.gep(base, [index], source_etype=REAL)

    def read(number: int) -> ir.Value:
        if number >= _FIRST_COLUMN + _N_COLUMNS:
            return b.load(address(number), typ=REAL)
        index = b.add(b.mul(step, _INDEX(_N_COLUMNS)), _INDEX(number - _FIRST_COLUMN))
        value = b.load(b.gep(table, [index], source_etype=REAL.element), typ=REAL.element)
        one = b.insert_element(REAL(ir.Undefined), value, ir.IntType(32)(0))
        return b.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), LANES)(None))

    Writer(b, routine.stores.values(), read, fast).store(routine.stores, address)
    following = b.add(step, _INDEX(1))
    step.add_incoming(first, before)
    step.add_incoming(following, loop)
    b.cbranch(b.icmp_signed("<", following, last), loop, after)
    ir.IRBuilder(after).ret_void()
