"""From graphs to LLVM IR that works on `LANES` cells at once.

Every function takes one pointer to a workspace: rows of `LANES` doubles, aligned to their size.
Nothing is ever combined across lanes.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from llvmlite import ir

from cardiuq.compiler import vector_math
from cardiuq.compiler.graph import CONDITIONS, Graph, Node, reachable, rewrite
from cardiuq.compiler.vector_math import REAL, intrinsic, splat

_SIGNATURE = ir.FunctionType(ir.VoidType(), [ir.PointerType()])
_INDEX = ir.IntType(64)
_COMPARISONS = {"less": "<", "at_most": "<=", "equal": "=="}


@dataclass(frozen=True)
class _Row:
    number: int


@dataclass(frozen=True, eq=False)
class Routine:
    """Stores each node in its row. All inputs are read as they were before the routine began.

    It runs `repeat` times, with every row moved on by `stride` each time.
    """

    stores: Mapping[int, Node]
    repeat: int = 1
    stride: int = 0


Program = Mapping[str, Sequence[Routine]]


def row(graph: Graph, number: int, *, static: bool = False) -> Node:
    """Return the input that reads a row of the workspace."""
    return graph.input(_Row(number), static=static)


def hoist(routines: Sequence[Routine], free_rows: Iterator[int]) -> tuple[Routine, list[Routine]]:
    """Return a routine that does all static arithmetic, and the routines that read its results instead."""
    distinct = dict.fromkeys(routines)
    roots = [node for routine in distinct for node in routine.stores.values()]
    needed = [*roots, *(arg for node in reachable(roots) if not node.static for arg in node.args)]
    rows = {node: next(free_rows) for node in dict.fromkeys(needed) if node.static and node.number is None}

    def read_back(old: Node, new: Node) -> Node:
        if old not in rows:
            return old if old.static else new
        stored = row(old.graph, rows[old], static=True)
        return stored > 0.0 if old.op in CONDITIONS else stored

    lean = {
        routine: replace(
            routine,
            stores=dict(zip(routine.stores, rewrite(list(routine.stores.values()), read_back), strict=True)),
        )
        for routine in distinct
    }
    stores = {
        number: node.select(1.0, 0.0) if node.op in CONDITIONS else node for node, number in rows.items()
    }
    return Routine(stores), [lean[routine] for routine in routines]


def emit(program: Program, *, avx512: bool) -> ir.Module:
    """Return a module with one function for each name, which runs that name's routines in order."""
    module = ir.Module()
    fast = fast_functions(module, REAL, avx512=avx512)
    bodies: dict[Routine, ir.Function] = {}
    for name, routines in program.items():
        entry = ir.Function(module, _SIGNATURE, name)
        builder = ir.IRBuilder(entry.append_basic_block())
        for routine in routines:
            if routine not in bodies:
                bodies[routine] = _routine_function(module, routine, fast)
            builder.call(bodies[routine], entry.args)
        builder.ret_void()
    return module


def fast_functions(module: ir.Module, real: ir.VectorType, *, avx512: bool) -> dict[str, ir.Function]:
    """Add the functions that replace calls to the C library, for vectors of this type."""
    return {name: _inline_function(module, name, real, avx512) for name in ("exp2", "log2")}


def _inline_function(module: ir.Module, name: str, real: ir.VectorType, avx512: bool) -> ir.Function:
    function = ir.Function(module, ir.FunctionType(real, [real]), module.get_unique_name(f"vector_{name}"))
    function.linkage = "internal"
    function.attributes.add("alwaysinline")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(getattr(vector_math, name)(builder, function.args[0], avx512=avx512))
    return function


def _routine_function(module: ir.Module, routine: Routine, fast: Mapping[str, ir.Function]) -> ir.Function:
    function = ir.Function(module, _SIGNATURE, module.get_unique_name("routine"))
    function.linkage = "internal"
    function.attributes.add("nounwind")
    before, loop, after = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(before).branch(loop)
    builder = ir.IRBuilder(loop)
    count = builder.phi(_INDEX)
    base = builder.gep(function.args[0], [builder.mul(count, _INDEX(routine.stride))], source_etype=REAL)

    def address(number: int) -> ir.Value:
        return builder.gep(base, [_INDEX(number)], source_etype=REAL)

    writer = Writer(builder, routine.stores.values(), lambda n: builder.load(address(n), typ=REAL), fast)
    writer.store(routine.stores, address)
    following = builder.add(count, _INDEX(1))
    count.add_incoming(_INDEX(0), before)
    count.add_incoming(following, loop)
    if routine.repeat > 1:
        builder.cbranch(builder.icmp_signed("<", following, _INDEX(routine.repeat)), loop, after)
    else:
        count.incomings.pop()
        builder.branch(after)
    ir.IRBuilder(after).ret_void()
    return function


class Writer:
    """Writes the instructions for some roots, in the type that `fast` takes. `read` loads a row."""

    def __init__(
        self,
        builder: ir.IRBuilder,
        roots: Iterable[Node],
        read: Callable[[int], ir.Value],
        fast: Mapping[str, ir.Function],
    ) -> None:
        self.builder, self.read, self.fast, self.real = builder, read, fast, fast["exp2"].args[0].type
        roots = list(roots)
        self.nodes = reachable(roots)
        self.uses = Counter([*roots, *(arg for node in self.nodes for arg in node.args)])
        self.values: dict[Node, ir.Value] = {}

    def store(self, stores: Mapping[int, Node], address: Callable[[int], ir.Value]) -> None:
        """Store each root in its row, having first read that row if anything needs it."""
        inputs = {node.name: node for node in self.nodes if node.op == "input"}
        for number, root in stores.items():
            self.compute(root)
            self.compute(inputs.get(_Row(number), root))
            self.builder.store(self.values[root], address(number))

    def compute(self, root: Node) -> ir.Value:
        """Go depth first, which keeps few values alive at a time."""
        pending = [root]
        while pending:
            node = pending[-1]
            missing = [arg for arg in self._operands(node) if arg not in self.values]
            if missing:
                pending += reversed(missing)
            elif pending.pop() not in self.values:
                self.values[node] = self._instruction(node)
        return self.values[root]

    def _divisor(self, node: Node) -> Node | None:
        """Return the reciprocal in a product that is better done as one division."""
        args = node.args if node.op == "mul" else ()
        return next((arg for arg in args if arg.op == "recip" and self.uses[arg] == 1), None)

    def _operands(self, node: Node) -> Sequence[Node]:
        if reciprocal := self._divisor(node):
            return [*(arg for arg in node.args if arg is not reciprocal), *reciprocal.args]
        return node.args

    def _truth(self, node: Node) -> ir.Value:
        if node.op in CONDITIONS:
            return self.values[node]
        return self.builder.fcmp_unordered("!=", self.values[node], splat(0.0, self.real))

    def _instruction(self, node: Node) -> ir.Value:
        builder, op = self.builder, node.op
        if node.number is not None:
            return splat(node.number, self.real)
        if op == "input":
            assert isinstance(node.name, _Row)
            return self.read(node.name.number)
        if op in ("and", "or", "not"):
            return getattr(builder, f"{op}_")(*map(self._truth, node.args))
        args = [self.values[arg] for arg in self._operands(node)]
        if op == "select":
            return builder.select(self._truth(node.args[0]), *args[1:])
        if op in _COMPARISONS:
            return builder.fcmp_ordered(_COMPARISONS[op], *args)
        if op == "div" or self._divisor(node):
            return builder.fdiv(*args)
        if op == "recip":
            return builder.fdiv(splat(1.0, self.real), *args)
        if op == "mul" and node.args[0].number == -1:
            return builder.fneg(args[1])
        if op in ("add", "mul"):
            return getattr(builder, f"f{op}")(*args, flags=() if node.static else ("contract", "nsz"))
        if op in self.fast:
            return builder.call(self.fast[op], args)
        return intrinsic(builder, "fabs" if op == "abs" else op, *args)
