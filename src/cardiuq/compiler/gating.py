"""The gates of one current, as linear systems and as the Markov chains of single channels."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
lazy from math import comb

import numpy as np

from cardiuq.compiler.equations import TIME
from cardiuq.compiler.graph import Node, evaluate, reachable, substitute
from cardiuq.compiler.jacobian import Matrix, jacobian
from cardiuq.compiler.model import CellModel, System
from cardiuq.compiler.singularities import remove_singularities
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, Key, suggest

MOST_STATES, MOST_CHANNEL_STATES, _MOST_SUBUNITS = 64, 1024, 6
_CURRENT_NAME = re.compile(r"(^|\.)(i_?[a-z]\w*|i|current)$", re.IGNORECASE)


@dataclass(frozen=True)
class Block:
    """d(states)/dt = slopes @ states + inflow: one gate, or one Markov model."""

    states: Sequence[Node]
    slopes: Matrix
    inflow: Sequence[Node]

    @property
    def is_closed(self) -> bool:
        """Whether every state is listed. Otherwise one more is 1 less their sum."""
        return len(self.states) > 1 and all(each.number == 0 for each in self.inflow)

    def transitions(self) -> Matrix:
        """Return the rate to each state from each other. Any unlisted state is the last."""
        n, graph = len(self.states), self.states[0].graph
        rates = {(i, j): slope for (i, j), slope in self.slopes.items() if i != j}
        if self.is_closed:
            return rates
        zero = graph.number(0.0)
        for i, inflow in enumerate(self.inflow):
            rates |= {(i, j): self.slopes.get((i, j), zero) + inflow for j in range(n + 1) if j != i}
        for j in range(n):
            rates[n, j] = -graph.total(self.slopes.get((i, j), zero) + self.inflow[i] for i in range(n))
        return {at: rate for at, rate in rates.items() if rate.number != 0}


@dataclass(frozen=True)
class Gating:
    """A current and its gates. Whatever else they depend on, such as a concentration, is no gate."""

    current: Node
    blocks: Sequence[Block]

    @property
    def states(self) -> list[Node]:
        return [state for block in self.blocks for state in block.states]

    @property
    def is_linear(self) -> bool:
        """Whether no gate's rates depend on another gate."""
        parts = [each for block in self.blocks for each in (*block.slopes.values(), *block.inflow)]
        return set(self.states).isdisjoint(reachable(parts))


def find_current(model: CellModel, name: str | None, key: Key) -> str:
    """Return the named variable, or else the only one that is named like a current."""
    varying = [own for own, each in model.equations.variables.items() if each.kind == "intermediate"]
    likely = [own for own in varying if _CURRENT_NAME.search(own) and not own.endswith("inf")]
    if (name and model.own_name(name) in varying) or (name is None and len(likely) == 1):
        return model.own_name(name or likely[0])
    listing = f"Name one, such as {', '.join(likely[:30])}." if likely else "Name it."
    problem = (
        f"{model.name} has no current {name!r}." if name else "Cannot tell which variable is the `current`."
    )
    raise InputError(f"{problem} {suggest(name or '', varying, listing)}", key=key)


def find_gating(model: CellModel, system: System, name: str, held: Collection[str] = ()) -> Gating:
    """A gate is a state that the current needs, whose rate is linear in itself, and no concentration."""
    current, *smooth = remove_singularities([system.variables[name], *system.rates])
    rates, variables = dict(zip(system.states[1:], smooth[1:], strict=True)), model.equations.variables

    def is_gate(state: Node) -> bool:
        if state.name == TIME or state.name in held or re.search(r"M$|mol", variables[str(state.name)].unit):
            return False
        slope = jacobian([rates[state]], [state]).get((0, 0))
        return slope is not None and state not in reachable([slope])

    found, seen, pending = set[Node](), set[Node](), [current]
    while pending:
        fresh = (rates.keys() & reachable([pending.pop()])) - seen
        seen |= fresh
        found |= (gates := set(filter(is_gate, fresh)))
        pending += [rates[gate] for gate in gates]
    if len(found) > MOST_STATES:
        raise InputError(f"{name} has {len(found)} gating states, and the limit is {MOST_STATES}.")
    states = [state for state in system.states if state in found]
    slopes = jacobian([rates[state] for state in states], states)
    fixed = {at for at, slope in slopes.items() if found.isdisjoint(reachable([slope]))}
    groups = [{i} for i in range(len(states))]
    for i, j in fixed:
        if (i, i) in fixed and (j, j) in fixed:
            joined = groups[i] | groups[j]
            groups = [joined if k in joined else group for k, group in enumerate(groups)]
    blocks = []
    for members in (sorted(group) for k, group in enumerate(groups) if k == min(group)):
        own = [states[i] for i in members]
        inflow = substitute([rates[state] for state in own], dict.fromkeys(own, system.graph.number(0.0)))
        blocks.append(Block(own, jacobian([rates[state] for state in own], own), inflow))
    return Gating(current, blocks)


@dataclass(frozen=True)
class Chain:
    """One independent part of a channel: a Markov model, or a gate's equal subunits."""

    rates: Matrix
    """To each of its states from each other."""
    occupancy: Sequence[Node]
    """The probability of each state, given the gates' values."""
    values: Sequence[Mapping[str, float]]
    """What the gates count as, in each state."""


def channel_chains(gating: Gating, system: System, parameters: FloatArray) -> list[Chain]:
    """Return the parts of a channel whose mean is the current, or refuse a current that has none."""
    names = [state.name for state in system.states]
    inputs: dict = dict(enumerate(parameters)) | {"pace": 0.0}
    inputs |= zip(names, evaluate(system.initial, inputs), strict=True)
    inputs |= {state.name: 0.31 + 0.01 * k for k, state in enumerate(gating.states)} | {names[0]: -23.4}
    chains = []
    for block in gating.blocks:
        # The current along a line through the gates' values is a constant plus a power of the position.
        along = np.array([0.0, 0.5, 1.0])
        [current] = evaluate(
            [gating.current], inputs | {s.name: along / len(block.states) for s in block.states}
        )
        low, middle, high = np.broadcast_to(current, 3)
        with np.errstate(all="ignore"):
            power = 1.0 if low == high == middle else -np.log2((middle - low) / (high - low))
        most = _MOST_SUBUNITS if len(block.states) == 1 else 1
        if not (gating.is_linear and np.isclose(power, np.round(power)) and 1 <= np.round(power) <= most):
            raise InputError(
                f"This current is no mean over independent channels, because of {block.states[0].name}. "
                "Choose one whose gates are Markov states, or independent and raised to whole powers."
            )
        chains.append(_subunits(block, round(power)) if len(block.states) == 1 else _markov(block))
    if not 1 < np.prod([len(chain.values) for chain in chains], dtype=float) <= MOST_CHANNEL_STATES:
        raise InputError(f"A channel needs from 2 to {MOST_CHANNEL_STATES:,} states. Choose another current.")
    return chains


def _subunits(block: Block, n: int) -> Chain:
    [gate], opening = block.states, block.inflow[0]
    closing = -block.slopes[0, 0] - opening
    rates = {(k + 1, k): opening * (n - k) for k in range(n)} | {
        (k, k + 1): closing * (k + 1) for k in range(n)
    }
    occupancy = [gate**k * (1.0 - gate) ** (n - k) * comb(n, k) for k in range(n + 1)]
    return Chain(rates, occupancy, [{str(gate.name): float(k == n)} for k in range(n + 1)])


def _markov(block: Block) -> Chain:
    states = block.states
    occupancy = [*states, *[1.0 - states[0].graph.total(states)] * (not block.is_closed)]
    values = [
        {str(state.name): float(i == k) for i, state in enumerate(states)} for k in range(len(occupancy))
    ]
    return Chain(block.transitions(), occupancy, values)
