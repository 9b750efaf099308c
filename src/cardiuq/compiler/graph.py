"""A hash-consed expression graph that simplifies as it is built.

A node is *static* if it keeps its value throughout a run: a number, a parameter, or a function of those.
Static arithmetic is kept as written, since it is done once. Elsewhere static factors are gathered at the
front of each product, a quotient is a product with a reciprocal, and exponentials and logarithms are in
base 2.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cardiuq.core.errors import InputError

MAX_NODES = 500_000
# What each operation means. Truth is 1 or 0.
MEANING: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "mul": np.multiply,
    "div": np.divide,
    "recip": np.reciprocal,
    "pow": np.power,
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "less": np.less,
    "at_most": np.less_equal,
    "equal": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "select": np.where,
}
COMPARISONS = frozenset({"less", "at_most", "equal"})
CONDITIONS = COMPARISONS | {"and", "or", "not"}
_COMMUTATIVE = frozenset({"add", "mul", "equal", "and", "or"})


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """A value. Within one graph, equal expressions are the same object, and arguments come first."""

    graph: Graph
    index: int
    op: str
    args: tuple[Node, ...]
    static: bool
    number: float | None = None
    name: Hashable = None

    def __repr__(self) -> str:
        return f"<{self.index}: {self.op} {self.name or self.number or [a.index for a in self.args]}>"

    def __add__(self, other: Value) -> Node:
        return self.graph.apply("add", self, other)

    def __mul__(self, other: Value) -> Node:
        return self.graph.apply("mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Node:
        return self * -1.0

    def __sub__(self, other: Value) -> Node:
        return self + -other

    def __rsub__(self, other: float) -> Node:
        return -self + other

    def __truediv__(self, other: Value) -> Node:
        return self.graph.apply("div", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return self.graph.apply("div", other, self)

    def __pow__(self, other: Value) -> Node:
        return self.graph.apply("pow", self, other)

    def __abs__(self) -> Node:
        return self.apply("abs")

    def __lt__(self, other: Value) -> Node:
        return self.graph.apply("less", self, other)

    def __gt__(self, other: Value) -> Node:
        return self.graph.apply("less", other, self)

    def __le__(self, other: Value) -> Node:
        return self.graph.apply("at_most", self, other)

    def __and__(self, other: Node) -> Node:
        return self.apply("and", other)

    def __or__(self, other: Node) -> Node:
        return self.apply("or", other)

    def __invert__(self) -> Node:
        return self.apply("not")

    def apply(self, op: str, *others: Value) -> Node:
        return self.graph.apply(op, self, *others)

    def select(self, if_true: Value, if_false: Value) -> Node:
        return self.apply("select", if_true, if_false)

    def capped(self, highest: Value) -> Node:
        """Return the smaller of the two; NaN gives `highest`."""
        return (self < highest).select(self, highest)

    def floored(self, lowest: Value) -> Node:
        """Return the larger of the two; NaN gives `lowest`."""
        return (self > lowest).select(self, lowest)

    def split(self) -> tuple[Node, Node]:
        """Return the static factor and the rest."""
        one = self.graph.number(1.0)
        if self.static:
            return self, one
        if self.op == "mul" and self.args[0].static:
            return self.args[0], self.args[1]
        return one, self


Value = Node | float


class Graph:
    """Makes nodes."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}

    def number(self, value: float) -> Node:
        value = float(value) + 0.0  # There is one zero, without a sign.
        return self._intern(value.hex(), "number", (), True, value)

    def input(self, name: Hashable, *, static: bool = False) -> Node:
        return self._intern(("input", name), "input", (), static, None, name)

    def total(self, terms: Iterable[Value]) -> Node:
        return reduce(Node.__add__, terms, self.number(0.0))

    def product(self, factors: Iterable[Value]) -> Node:
        return reduce(Node.__mul__, factors, self.number(1.0))

    def apply(self, op: str, *values: Value) -> Node:
        """Return the simplest known form of `op(*values)`."""
        args = [value if isinstance(value, Node) else self.number(value) for value in values]
        if all(arg.op == "number" for arg in args):
            with np.errstate(all="ignore"):
                return self.number(MEANING[op](*(arg.number for arg in args)))
        if op in _COMMUTATIVE:
            args.sort(key=_rank)
        simpler = _identity(op, args)
        if simpler is None and op in _REWRITES and not all(arg.static for arg in args):
            simpler = _REWRITES[op](*args)
        return simpler or self.verbatim(op, *args)

    def verbatim(self, op: str, *args: Node) -> Node:
        ordered = tuple(sorted(args, key=_rank)) if op in _COMMUTATIVE else args
        return self._intern((op, *ordered), op, ordered, all(arg.static for arg in args))

    def _intern(self, key: Hashable, *fields: Any) -> Node:
        if key not in self._nodes:
            if len(self._nodes) == MAX_NODES:
                raise InputError(f"The model and its solver need over {MAX_NODES:,} operations, the limit.")
            self._nodes[key] = Node(self, len(self._nodes), *fields)
        return self._nodes[key]


def _rank(node: Node) -> tuple[bool, bool, int]:
    return node.op != "number", not node.static, node.index


def _identity(op: str, args: list[Node]) -> Node | None:
    first, last = args[0], args[-1]
    if op == "select" and (first.number is not None or args[1] is last):
        return args[1] if first.number else last
    if (op, first.number) in {("add", 0), ("mul", 1), ("and", 1), ("or", 0)}:
        return last
    if (op, first.number) in {("mul", 0), ("and", 0), ("or", 1)} or (op, last.number) in {
        ("div", 1),
        ("pow", 1),
    }:
        return first
    if op == "mul" and first.number is not None and last.static and last.op == "mul":
        inner, rest = last.args
        if inner.number is not None and -1 in (first.number, inner.number):
            return (first * inner) * rest
    return None


def _add(a: Node, b: Node) -> Node | None:
    if a.static and b.op == "add" and b.args[0].static:
        return (a + b.args[0]) + b.args[1]
    (factor_a, rest_a), (factor_b, rest_b) = a.split(), b.split()
    if rest_a is rest_b:
        return (factor_a + factor_b) * rest_a
    if factor_a is factor_b and factor_a.number != 1:
        return factor_a * (rest_a + rest_b)
    return None


def _multiply(a: Node, b: Node) -> Node:
    graph = a.graph
    (factor_a, rest_a), (factor_b, rest_b) = a.split(), b.split()
    factor = factor_a * factor_b
    rest = rest_b if a.static else graph.verbatim("mul", rest_a, rest_b)
    return _identity("mul", [factor, rest]) or graph.verbatim("mul", factor, rest)


def _divide(a: Node, b: Node) -> Node:
    return a * b.apply("recip")


def _reciprocal(a: Node) -> Node | None:
    factor, rest = a.split()
    if rest is not a:
        return factor.apply("recip") * rest.apply("recip")
    if a.op == "recip":
        return a.args[0]
    if a.op == "mul" and any(arg.op == "recip" for arg in a.args):
        return a.args[0].apply("recip") * a.args[1].apply("recip")
    return None


def _power(base: Node, exponent: Node) -> Node:
    n = exponent.number
    if n is not None and abs(n) <= 64 and 2 * n == round(2 * n):
        if n < 0:
            return 1.0 / base**-n
        if n % 1:
            return base ** (n - 0.5) * base.apply("sqrt")
        if n == 0:
            return base.graph.number(1.0)
        return base ** (n - 1) * base if n % 2 else base ** (n / 2) * base ** (n / 2)
    # A negative base has a real power only for a whole exponent, and anything to the power 0 is 1.
    whole = exponent.apply("floor").apply("equal", exponent)
    even = (exponent * 0.5).apply("floor").apply("equal", exponent * 0.5)
    size = (exponent * whole.select(abs(base), base).apply("log2")).apply("exp2")
    signed = (whole & ~even & (base < 0.0)).select(-size, size)
    return exponent.apply("equal", 0.0).select(1.0, signed)


_REWRITES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "mul": _multiply,
    "div": _divide,
    "recip": _reciprocal,
    "pow": _power,
    "exp": lambda a: (a * math.log2(math.e)).apply("exp2"),
    "log": lambda a: a.apply("log2") * math.log(2),
    "log10": lambda a: a.apply("log2") * math.log10(2),
}


def reachable(roots: Iterable[Node]) -> list[Node]:
    """Return the roots and all that they are made from, arguments first."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        fresh = set(pending.pop().args) - seen
        seen |= fresh
        pending += fresh
    return sorted(seen, key=lambda node: node.index)


def rewrite(roots: Sequence[Node], rule: Callable[[Node, Node], Node]) -> list[Node]:
    """Rebuild from the leaves up. `rule` gets each node and its copy with rewritten arguments."""
    new: dict[Node, Node] = {}
    for node in reachable(roots):
        args = tuple(new[arg] for arg in node.args)
        new[node] = rule(node, node if args == node.args else node.graph.apply(node.op, *args))
    return [new[root] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    return rewrite(roots, replacements.get)


def evaluate(roots: Sequence[Node], inputs: Mapping[Any, ArrayLike], dtype: type = float) -> list[Any]:
    """Interpret with NumPy, given the value of each input by name."""
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in reachable(roots):
            if node.args:
                values[node] = MEANING[node.op](*(values[arg] for arg in node.args))
            else:
                values[node] = np.asarray(inputs[node.name] if node.op == "input" else node.number, dtype)
    return [values[root] for root in roots]
