"""Rewrites that save exponentials and divisions, the two costly operations."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from cardiuq.compiler.graph import Node, reachable, rewrite

# Two exponentials are tied only if they differ by less than this power of 2, far inside the range of floats.
_MAX_SHIFT = 100.0


def economise(roots: Sequence[Node]) -> list[Node]:
    """Return the same values, to rounding, at less cost."""
    return _merge_divisions(_share_exponentials(roots))


def _affine(node: Node) -> tuple[Node, Node, Node]:
    """Return `slope`, `x` and `shift`, with node = slope * x + shift and only x changing in time."""
    slope, shift = node.graph.number(1.0), node.graph.number(0.0)
    while node.op in ("add", "mul") and node.args[0].static:
        if node.op == "add":
            shift = shift + slope * node.args[0]
        else:
            slope = slope * node.args[0]
        node = node.args[1]
    return slope, node, shift


def _share_exponentials(roots: Sequence[Node]) -> list[Node]:
    """Get exp(k a x + c) from an earlier exp(a x + b), for k of 1 or 2 and either sign."""
    known: dict[Node, list[tuple[float, float, Node]]] = defaultdict(list)

    def rule(_: Node, node: Node) -> Node:
        if node.op != "exp2" or node.static:
            return node
        slope, x, shift = _affine(node.args[0])
        fused = (slope * x + shift).apply("exp2")
        if not slope.number or shift.number is None:
            return fused
        for power in (1, 2, -1):
            for other_slope, other_shift, other in known[x]:
                gap = shift.number - power * other_shift
                if abs(power * other_slope / slope.number - 1) < 1e-14 and abs(gap) < _MAX_SHIFT:
                    return other**power * 2.0**gap
        known[x].append((slope.number, shift.number, fused))
        return fused

    return rewrite(roots, rule)


def _merge_divisions(roots: Sequence[Node]) -> list[Node]:
    """Turn (a / b) (c / d) into (a c) / (b d), where nothing else needs the separate quotients."""
    uses = Counter([*roots, *(arg for node in reachable(roots) for arg in node.args)])
    fractions: dict[Node, tuple[Node, Node | None]] = {}

    def rule(old: Node, new: Node) -> Node:
        fractions[old] = (new, None)
        if old.static:
            return new
        if old.op == "recip" and uses[old] == 1 and new.op == "recip":
            fractions[old] = (new.graph.number(1.0), new.args[0])
        elif old.op == "mul":
            (a, b), (c, d) = (fractions[arg] for arg in old.args)
            below = b * d if b and d else b or d
            new = a * c / below if below else new
            fractions[old] = (a * c, below) if uses[old] == 1 else (new, None)
        return new

    return rewrite(roots, rule)
