"""A model's equations as plain data, just as its file has them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from cardiuq.compiler.graph import Graph, Node

# An operation, then the positions of earlier terms. Besides the graph's operations there are
# ("number", value), ("input", name), ("named", position) for the value of a variable or initial state,
# and ("pulse", position while the stimulus is on, position while it is off).
Term = Sequence[Any]
# No variable has these names, since a variable's name has a dot.
TIME, PACE = "time", "pace"


@dataclass(frozen=True)
class Variable:
    """`term`, and for a state `rate` and `initial`, are positions in `Equations.terms`."""

    kind: Literal["constant", "state", "intermediate"]
    term: int
    unit: str = ""
    millivolts: float | None = None
    """The size of its unit, if that is a unit of voltage."""
    description: str = ""
    tags: Sequence[str] = ()
    rate: int = -1
    initial: int = -1
    alias: str = ""
    """Another qualified name that a study may use for it."""


@dataclass(frozen=True)
class Pulse:
    """A rectangular stimulus: `level` is the value of the pacing input while it lasts."""

    level: float
    duration: float
    period: float | None


@dataclass(frozen=True)
class Equations:
    terms: Sequence[Term]
    variables: Mapping[str, Variable]
    time_unit_ms: float | None
    pulses: Sequence[Pulse]
    """The distinct events of an .mmt file's protocol, in the model's time unit."""
    meta: Mapping[str, str]

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_json(cls, text: bytes) -> Equations:
        data = json.loads(text)
        data["variables"] = {name: Variable(**fields) for name, fields in data["variables"].items()}
        return cls(**data | {"pulses": [Pulse(**fields) for fields in data["pulses"]]})

    def named(self, kind: str) -> dict[str, Variable]:
        return {name: variable for name, variable in self.variables.items() if variable.kind == kind}

    def operands(self, position: int) -> Sequence[int]:
        op, *rest = self.terms[position]
        return () if op in ("number", "input") else rest

    def cone(self, positions: Iterable[int]) -> set[int]:
        """Return the terms and all that they are made from."""
        found = set(positions)
        for position in range(max(found, default=0), -1, -1):
            if position in found:
                found.update(self.operands(position))
        return found

    def inputs(self) -> list[frozenset[str]]:
        """Return for each term the states, `TIME` and `PACE` on which it depends."""
        found: list[frozenset[str]] = []
        for position, (op, *rest) in enumerate(self.terms):
            own = frozenset(rest if op == "input" else [PACE] if op == "pulse" else [])
            found.append(own.union(*(found[operand] for operand in self.operands(position))))
        return found

    def lower(self, graph: Graph, edits: Mapping[int, Callable[[Node], Node]] | None = None) -> list[Node]:
        """Return a node for each term, passing those at the given positions through their edit."""
        nodes: list[Node] = []
        for position, (op, *rest) in enumerate(self.terms):
            args = [nodes[operand] for operand in self.operands(position)]
            if op in ("number", "input"):
                node = getattr(graph, op)(*rest)
            elif op == "named":
                node = args[0]
            elif op == "pulse":
                node = args[1] + graph.input(PACE) * (args[0] - args[1])
            else:
                node = graph.apply(op, *args)
            nodes.append(edits[position](node) if edits and position in edits else node)
        return nodes
