"""The loop over blocks that takes one step of diffusion and reaction, in LLVM IR.

    step(arguments, step, first, last) -> how many blocks crossed a threshold

Lanes are combined only to say whether a block is near a front, and whether it crossed a threshold.
"""

import math
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from llvmlite import ir

from cardiuq.compiler.emit import Writer, fast_functions, row
from cardiuq.compiler.graph import Node, reachable
from cardiuq.compiler.vector_math import call, intrinsic
from cardiuq.tissue.layout import NEIGHBOURS, PACE, PLACE, WEIGHTS
from cardiuq.tissue.reaction import Loop

_BYTE, _SMALL, _INDEX, _POINTER = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType()
_FLUSH_DENORMALS = 0x8040

# Addresses, then numbers. VOLTAGE and HISTORY are pairs, used in turn; the offsets of a grid come last.
Argument = IntEnum(
    "Argument",
    "VOLTAGE VOLTAGE_ODD HISTORY HISTORY_ODD HELD ANCHOR MEMORY NEAR BLOCKS WEIGHTS WINDOWS PICKS PACE "
    "CONSTANTS SCALARS CROSSED RATIO FIRST_OFFSET",
    start=0,
)
Scalar = IntEnum("Scalar", "NEWEST LAST OLDEST ACTIVATION REPOLARISATION CALM", start=0)
# Each mode has its own constants: 2 if the block's last step was short, plus 1 if its next is.
N_MODES = 4


@dataclass(frozen=True)
class Body:
    """The cell model's part of a step. Rows are those of its graph, where the voltage is row 0."""

    values: Mapping[int, Node]
    """The voltage's rate, the new values of some of `memory`, and those that `loops` list."""
    loops: Sequence[Loop]
    memory: Sequence[int]
    """The rows that each block keeps."""
    constants: Sequence[int]
    """The rows that all blocks share. The last says how far ahead a held rate is extrapolated."""
    pace: int


def add_step(
    module: ir.Module,
    body: Body,
    real: ir.VectorType,
    n_offsets: int | None,
    *,
    multirate: bool,
    avx512: bool,
) -> None:
    """Add the function `step`. With no number of offsets, each block has its own."""
    fast = fast_functions(module, real, avx512=avx512)
    function = ir.Function(module, ir.FunctionType(_INDEX, [_POINTER, _INDEX, _INDEX, _INDEX]), "step")
    function.attributes.add("nounwind")
    _Step(function, body, real, fast, avx512).write(n_offsets, multirate)


def _costly_first(body: Body) -> list[Node]:
    """List the slow operations that precede any loop, in waves whose members do not wait for each other."""
    graph = body.values[0].graph
    waves = {row(graph, number): math.inf for loop in body.loops for number in loop.variables + loop.results}
    slow = []
    for node in reachable(body.values.values()):
        is_slow = node.op in ("exp2", "log2", "sqrt") or any(arg.op == "recip" for arg in node.args)
        waves.setdefault(node, max((waves[arg] for arg in node.args), default=0) + is_slow)
        slow += [node] * (is_slow and waves[node] < math.inf)
    return sorted(slow, key=waves.__getitem__)


class _Step:
    def __init__(
        self,
        function: ir.Function,
        body: Body,
        real: ir.VectorType,
        fast: Mapping[str, ir.Function],
        avx512: bool,
    ) -> None:
        self.function, self.body, self.real, self.fast, self.avx512 = function, body, real, fast, avx512
        self.b = b = ir.IRBuilder(function.append_basic_block())
        self.lanes = real.count
        odd = b.and_(function.args[1], _INDEX(1))
        even = b.xor(odd, _INDEX(1))
        self.old, self.new = (self.pointer(Argument.VOLTAGE, turn) for turn in (odd, even))
        self.oldest, self.last = (self.pointer(Argument.HISTORY, turn) for turn in (odd, even))
        self.at = {name: self.pointer(name) for name in Argument if Argument.HELD <= name < Argument.RATIO}
        self.scalars = [self.load(self.at[Argument.SCALARS], _INDEX(name)) for name in Scalar]

    def write(self, n_offsets: int | None, multirate: bool) -> None:
        b, (_, step, first, last) = self.b, self.function.args
        restore = self.flush_denormals()
        shifted = [
            b.gep(self.old, [self.number(Argument.FIRST_OFFSET + k)], source_etype=self.real.element)
            for k in range(n_offsets or 0)
        ]
        meeting = b.icmp_signed("==", b.urem(step, self.number(Argument.RATIO)), _INDEX(0))
        steady = None if multirate else self.constants(_INDEX(N_MODES - 1))
        early = {row: steady(row) for row in self.body.constants} if steady else {}
        entry, loop, after = b.block, b.append_basic_block(), b.append_basic_block()
        b.cbranch(b.icmp_signed("<", first, last), loop, after)
        b.position_at_end(loop)
        block, count = b.phi(_INDEX), b.phi(_INDEX)
        place = self.column(block, PLACE)
        voltage, previous = self.load_at(self.old, place), self.load(self.last, block)
        if multirate:
            reaction = self.held_reaction(block, voltage, previous, meeting)
        else:
            reaction = self.react(block, voltage, early.__getitem__)
        if n_offsets is None:
            rate = b.fadd(self.gather_diffusion(block, place, voltage), reaction)
        else:
            rate = b.fadd(self.stencil_diffusion(block, place, voltage, shifted), reaction)
        gain = b.fmul(self.scalars[Scalar.OLDEST], self.load(self.oldest, block))
        gain = self.fma(
            self.scalars[Scalar.NEWEST], rate, self.fma(self.scalars[Scalar.LAST], previous, gain)
        )
        new = b.fadd(voltage, gain)
        b.store(rate, self.address(self.oldest, block))
        b.store(new, b.gep(self.new, [place], source_etype=self.real.element), align=4)
        counted = self.note_crossing(block, count, voltage, new)
        following, end = b.add(block, _INDEX(1)), b.block
        b.cbranch(b.icmp_signed("<", following, last), loop, after)
        b.position_at_end(after)
        total = b.phi(_INDEX)
        for phi, start, then in (
            (block, first, following),
            (count, _INDEX(0), counted),
            (total, _INDEX(0), counted),
        ):
            phi.add_incoming(start, entry)
            phi.add_incoming(then, end)
        if restore:
            self.control("ldmxcsr", restore)
        b.ret(total)

    def react(self, block: ir.Value, voltage: ir.Value, constant: Callable[[int], ir.Value]) -> ir.Value:
        """Advance the block's states, and return the rate that the currents give to the voltage."""
        b, body = self.b, self.body
        memory = self.address(self.at[Argument.MEMORY], b.mul(block, _INDEX(len(body.memory))))

        known = {0: voltage}

        def read(number: int) -> ir.Value:
            if number in known:
                return known[number]
            if number == body.pace:
                return self.load(self.at[Argument.PACE], self.column(block, PACE))
            if number in body.memory:
                return self.load(memory, _INDEX(body.memory.index(number)))
            return constant(number)

        writer = Writer(b, body.values.values(), read, self.fast)
        for node in _costly_first(body):
            writer.compute(node)
        for loop in body.loops:
            self.repeat(loop, writer, known)
        stores = {number: value for number, value in body.values.items() if number in body.memory}
        writer.store(stores, lambda number: self.address(memory, _INDEX(body.memory.index(number))))
        return writer.compute(body.values[0])

    def repeat(self, loop: Loop, writer: Writer, known: dict[int, ir.Value]) -> None:
        """Write a loop, and add its rows to those `known`."""
        b, values = self.b, self.body.values
        starts = [writer.compute(values[number]) for number in loop.starts]
        before, again, after = b.block, b.append_basic_block(), b.append_basic_block()
        b.branch(again)
        b.position_at_end(again)
        known |= {number: b.phi(self.real) for number in loop.variables}
        updates = [writer.compute(values[number]) for number in loop.updates]
        for number, start, update in zip(loop.variables, starts, updates, strict=True):
            known[number].add_incoming(start, before)
            known[number].add_incoming(update, again)
        unfinished = self.any(b.fcmp_ordered(">", updates[-1], self.real(None)))
        b.cbranch(unfinished, again, after).set_weights([1, 99])
        b.position_at_end(after)
        known |= zip(loop.results, updates, strict=True)

    def held_reaction(
        self, block: ir.Value, voltage: ir.Value, previous: ir.Value, meeting: ir.Value
    ) -> ir.Value:
        """React at every step near a front. Elsewhere react when all blocks meet, and hold the rate."""
        b = self.b
        flag = b.gep(self.at[Argument.NEAR], [block], source_etype=_BYTE)
        held_at, anchor_at = (self.address(self.at[name], block) for name in (Argument.HELD, Argument.ANCHOR))
        was_near, held = b.trunc(b.load(flag, typ=_BYTE), ir.IntType(1)), b.load(held_at, typ=self.real)
        before = b.block
        with b.if_then(b.or_(was_near, meeting)):
            anchor, undecided = b.load(anchor_at, typ=self.real), b.block
            with b.if_then(meeting):
                moving = [
                    b.fcmp_ordered(">", intrinsic(b, "fabs", rate), self.scalars[Scalar.CALM])
                    for rate in (previous, held, anchor)
                ]
                paced = b.icmp_signed("!=", self.column(block, PACE), _INDEX(0))
                decision, decided = b.or_(self.any(b.or_(b.or_(*moving[:2]), moving[2])), paced), b.block
                b.store(b.zext(decision, _BYTE), flag)
            near = self.merge((was_near, undecided), (decision, decided))
            mode = b.add(b.shl(b.zext(was_near, _INDEX), _INDEX(1)), b.zext(near, _INDEX))
            constant = self.constants(mode)
            rate, ahead = self.react(block, voltage, constant), constant(self.body.constants[-1])
            fresh = self.fma(ahead, b.fsub(rate, anchor), rate)
            b.store(fresh, held_at)
            b.store(b.select(meeting, rate, anchor), anchor_at)
            reacted = b.block
        return self.merge((held, before), (fresh, reacted))

    def stencil_diffusion(
        self, block: ir.Value, place: ir.Value, voltage: ir.Value, shifted: Sequence[ir.Value]
    ) -> ir.Value:
        weights = self.address(self.at[Argument.WEIGHTS], self.column(block, WEIGHTS))
        total = None
        for k, start in enumerate(shifted):
            factors = self.load(weights, _INDEX(k)), self.b.fsub(self.load_at(start, place), voltage)
            total = self.b.fmul(*factors) if total is None else self.fma(*factors, total)
        return total

    def gather_diffusion(self, block: ir.Value, place: ir.Value, voltage: ir.Value) -> ir.Value:
        b, first = self.b, self.column(block, WEIGHTS)
        last, base = (
            b.add(first, self.column(block, NEIGHBOURS)),
            b.gep(self.old, [place], source_etype=self.real.element),
        )
        before, loop, after = b.block, b.append_basic_block(), b.append_basic_block()
        b.branch(loop)
        b.position_at_end(loop)
        row, total = b.phi(_INDEX), b.phi(self.real)
        there = self.pick(base, row)
        more = self.fma(self.load(self.at[Argument.WEIGHTS], row), b.fsub(there, voltage), total)
        following = b.add(row, _INDEX(1))
        for phi, start, then in ((row, first, following), (total, self.real(None), more)):
            phi.add_incoming(start, before)
            phi.add_incoming(then, loop)
        b.cbranch(b.icmp_signed("<", following, last), loop, after)
        b.position_at_end(after)
        return more

    def pick(self, base: ir.Value, row: ir.Value) -> ir.Value:
        """Return the voltage of each lane's neighbour in a row."""
        b, element, lanes = self.b, self.real.element, self.lanes
        offset = b.load(b.gep(self.at[Argument.WINDOWS], [row], source_etype=_SMALL), typ=_SMALL)
        window = b.gep(base, [offset], source_etype=element)
        picks = b.gep(self.at[Argument.PICKS], [b.mul(row, _INDEX(lanes))], source_etype=_BYTE)
        if self.avx512:
            low, high = (self.load_at(window, _INDEX(start)) for start in (0, lanes))
            narrow = b.load(picks, typ=ir.VectorType(_BYTE, lanes))
            wide = b.zext(narrow, ir.VectorType(ir.IntType(512 // lanes), lanes))
            return call(b, f"llvm.x86.avx512.vpermi2var.{'pd' if lanes == 8 else 'ps'}.512", low, wide, high)
        there = self.real(ir.Undefined)
        for lane in range(lanes):
            pick = b.zext(b.load(b.gep(picks, [_INDEX(lane)], source_etype=_BYTE), typ=_BYTE), _INDEX)
            value = b.load(b.gep(window, [pick], source_etype=element), typ=element)
            there = b.insert_element(there, value, _SMALL(lane))
        return there

    def note_crossing(self, block: ir.Value, count: ir.Value, old: ir.Value, new: ir.Value) -> ir.Value:
        """List the block and a bit for each lane that crossed, if any did."""
        b, up, down = self.b, self.scalars[Scalar.ACTIVATION], self.scalars[Scalar.REPOLARISATION]
        rises = b.and_(b.fcmp_ordered("<", old, up), b.fcmp_ordered(">=", new, up))
        falls = b.and_(b.fcmp_ordered(">=", old, down), b.fcmp_ordered("<", new, down))
        crossing, before = b.or_(rises, falls), b.block
        with b.if_then(self.any(crossing), likely=False):
            bits = b.zext(b.bitcast(crossing, ir.IntType(self.lanes)), _SMALL)
            for column, value in enumerate((b.trunc(block, _SMALL), bits)):
                index = b.add(b.shl(count, _INDEX(1)), _INDEX(column))
                b.store(value, b.gep(self.at[Argument.CROSSED], [index], source_etype=_SMALL))
            more, listed = b.add(count, _INDEX(1)), b.block
        return self.merge((count, before), (more, listed))

    def flush_denormals(self) -> ir.Value | None:
        """The foot of a front decays through the denormals, which x86 is slow at. Return the old setting."""
        if platform.machine().lower() not in ("x86_64", "amd64"):
            return None
        b = self.b
        saved, wanted = b.alloca(_SMALL), b.alloca(_SMALL)
        self.control("stmxcsr", saved)
        b.store(b.or_(b.load(saved, typ=_SMALL), _SMALL(_FLUSH_DENORMALS)), wanted)
        self.control("ldmxcsr", wanted)
        return saved

    def control(self, instruction: str, pointer: ir.Value) -> None:
        module, name = self.function.module, f"llvm.x86.sse.{instruction}"
        signature = ir.FunctionType(ir.VoidType(), [pointer.type])
        self.b.call(module.globals.get(name) or ir.Function(module, signature, name), [pointer])

    def constants(self, mode: ir.Value) -> Callable[[int], ir.Value]:
        """Return what loads a row of a mode's constants."""
        rows = self.body.constants
        table = self.address(self.at[Argument.CONSTANTS], self.b.mul(mode, _INDEX(len(rows))))
        return lambda number: self.load(table, _INDEX(rows.index(number)))

    def column(self, block: ir.Value, column: int) -> ir.Value:
        b = self.b
        index = b.add(b.mul(block, _INDEX(PACE + 1)), _INDEX(column))
        return b.zext(
            b.load(b.gep(self.at[Argument.BLOCKS], [index], source_etype=_SMALL), typ=_SMALL), _INDEX
        )

    def number(self, name: int) -> ir.Value:
        return self.b.load(self.b.gep(self.function.args[0], [_INDEX(name)], source_etype=_INDEX), typ=_INDEX)

    def pointer(self, name: int, turn: ir.Value | None = None) -> ir.Value:
        index = self.b.add(_INDEX(int(name)), turn or _INDEX(0))
        return self.b.load(self.b.gep(self.function.args[0], [index], source_etype=_INDEX), typ=_POINTER)

    def address(self, base: ir.Value, row: ir.Value) -> ir.Value:
        return self.b.gep(base, [row], source_etype=self.real)

    def load(self, base: ir.Value, row: ir.Value) -> ir.Value:
        return self.b.load(self.address(base, row), typ=self.real)

    def load_at(self, base: ir.Value, place: ir.Value) -> ir.Value:
        return self.b.load(self.b.gep(base, [place], source_etype=self.real.element), typ=self.real, align=4)

    def fma(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return intrinsic(self.b, "fmuladd", a, b, c)

    def any(self, truths: ir.Value) -> ir.Value:
        bits = ir.IntType(self.lanes)
        return self.b.icmp_unsigned("!=", self.b.bitcast(truths, bits), bits(0))

    def merge(self, *cases: tuple[ir.Value, ir.Block]) -> ir.Value:
        phi = self.b.phi(cases[0][0].type)
        for case in cases:
            phi.add_incoming(*case)
        return phi
