"""A cell model compiled for tissue."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np
from llvmlite import ir

from cardiuq.cell import lanes
from cardiuq.cell.solver import Solver
from cardiuq.compiler import machine
from cardiuq.compiler.economise import economise
from cardiuq.compiler.emit import Routine, emit, hoist, row
from cardiuq.compiler.equations import PACE
from cardiuq.compiler.graph import Node, evaluate, reachable, substitute
from cardiuq.compiler.jacobian import LARGEST_EXPONENTIAL, jacobian
from cardiuq.compiler.model import CellModel
from cardiuq.compiler.singularities import remove_singularities
from cardiuq.compiler.vector_math import REAL
from cardiuq.core.arrays import FloatArray
from cardiuq.core.files import digest
from cardiuq.tissue import survey
from cardiuq.tissue.kernel import Body, add_step
from cardiuq.tissue.reaction import Leap, advance
from cardiuq.tissue.stepping import Tempo

Precision = Literal["single", "double"]

_SOURCES = ("kernel", "layout", "membrane", "reaction", "stepping", "survey")
# A model of fewer operations than this costs no more than diffusion, and gains nothing from long steps.
_CHEAP = 40
# In single precision, a state that relaxes by less than this in a step keeps what rounding drops.
_SLOW = 2e-4
# Single precision must give every gain to this share of its range.
_SINGLE_ERROR, _SUBSTEP_MS = 1e-3, 1e-4
# Rounding in single precision would drain states that exchange more than this in a step.
_SINGLE_STIFFNESS = 10.0
_LARGEST_SINGLE_EXPONENTIAL = 1e18
_loaded: dict[str, Membrane] = {}


@dataclass(frozen=True, eq=False)
class Membrane:
    """Machine code for the step, and for what comes before it.

    Rows hold the states, then a leap's length and share and the stimulus, then the parameters.
    """

    code: machine.MachineCode
    cell: Solver
    n_offsets: int | None
    is_field: Sequence[bool]

    @property
    def span(self) -> float:
        return self.cell.model.range.span

    @property
    def states(self) -> list[str]:
        return self.code.notes["states"]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.code.notes["precision"])

    @property
    def lanes(self) -> int:
        return self.code.notes["lanes"]

    @property
    def multirate(self) -> bool:
        return self.code.notes["multirate"]

    @property
    def remainders(self) -> list[int]:
        """The states that keep what rounding drops. A block holds states, remainders, fields and trends."""
        return self.code.notes["remainders"]

    @property
    def n_rows(self) -> int:
        return self.code.notes["memory"]

    def initial(self, parameters: FloatArray) -> FloatArray:
        """Return (n, n_states) from (n, n_parameters)."""
        return self._apply("initial", [], parameters, range(len(self.states)))

    def tempo(self, beats: Sequence[survey.Survey]) -> Tempo:
        """Return the tempo of the fastest of some beats."""
        n = len(self.states)
        values = [np.hstack([b.samples, np.tile(b.parameters, (len(b.samples), 1))]) for b in beats]
        rates, slopes = self._apply("tempo", range(n), np.concatenate(values), [n, n + 1]).T
        settled = np.concatenate([beat.settled for beat in beats])
        return Tempo.of(rates, slopes, settled, self.span, multirate=self.multirate)

    def constants(self, parameters: FloatArray, halves_ms: FloatArray) -> FloatArray:
        """Return the constants of leaps that go `halves_ms`, (n, 2), before and after the present."""
        n, length = len(self.states), halves_ms.sum(axis=1)
        values = np.column_stack([length, halves_ms[:, 0] / length, np.tile(parameters, (len(length), 1))])
        return self._apply("constants", [n, n + 1], values, self.code.notes["constants"])

    def _apply(
        self, name: str, rows: Sequence[int], values: FloatArray, results: Sequence[int]
    ) -> FloatArray:
        parameters = len(self.states) + 3 + np.arange(values.shape[1] - len(rows))
        into, out_of = np.array([*rows, *parameters], np.int64), np.array(results, np.int64)
        work = lanes.workspace(self.code.notes["rows"])
        return lanes.apply(self.code.address(name), work, into, np.array(values, float, order="C"), out_of)


def compile_membrane(
    model: CellModel, is_field: Sequence[bool], n_offsets: int | None, precision: Precision | None
) -> Membrane:
    """Return the code for a model whose parameters vary from node to node where `is_field` says."""
    key = digest(["tissue", _source_digest(), model.fingerprint, list(is_field), n_offsets, precision])
    if key not in _loaded:
        cell = Solver(model, len(is_field), pace_is_rate=True)
        code = machine.load(key, lambda: _Builder(cell, is_field).build(n_offsets, precision))
        _loaded[key] = Membrane(code, cell, n_offsets, is_field)
    return _loaded[key]


@cache
def _source_digest() -> str:
    return digest(b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in _SOURCES))


class _Builder:
    """The scheme suits the model's own values, so that no value of a parameter calls for other code."""

    def __init__(self, cell: Solver, is_field: Sequence[bool]) -> None:
        model = cell.model
        self.system = system = model.system(pace_is_rate=True)
        self.graph, self.n, self.span = system.graph, len(system.states), model.range.span
        self.length, self.share, self.pace = range(self.n, self.n + 3)
        self.parameters = range(self.n + 3, self.n + 3 + len(is_field))
        self.fields = [number for number, field in zip(self.parameters, is_field, strict=True) if field]
        self.rates = remove_singularities(system.rates)
        self.conductance = jacobian(self.rates[:1], system.states[:1]).get((0, 0), self.graph.number(0.0))
        self.beat = beat = survey.survey(cell, survey.own_values(model, len(is_field)))
        rates, slopes, _ = np.broadcast_arrays(
            *evaluate([self.rates[0], self.conductance], beat.inputs(system.states)), beat.settled
        )
        self.multirate = sum(not node.static for node in reachable(self.rates)) > _CHEAP
        self.longest_ms = Tempo.of(rates, slopes, beat.settled, self.span, multirate=self.multirate).leap_ms
        self.groups, slowest = survey.group_states(system.states, self.rates, beat, self.longest_ms)
        late = {i for group in self.groups if not group.leads for i in group.states}
        self.slow = [i for i in range(1, self.n) if i in late or slowest[i] * self.longest_ms < _SLOW]
        self.voltages = survey.hard_voltages(system.states, self.rates, beat, self.span)

    def build(self, n_offsets: int | None, precision: Precision | None) -> tuple[ir.Module, dict[str, Any]]:
        if any(len(group.states) > 1 and group.stiffness > _SINGLE_STIFFNESS for group in self.groups):
            precision = precision or "double"
        for tried, thrifty in (("single", True), ("single", False), ("double", True)):
            if precision in (None, tried):
                chosen = tried
                body, prepare = self.body(single=tried == "single", thrifty=thrifty)
                if tried == "double" or self.single_is_enough(body, prepare):
                    break
        avx512, zero = machine.host().avx512, self.graph.number(0.0)
        at_rest = self.rows(fields=[]) | {self.graph.input(PACE): zero}
        tempo = substitute([self.rates[0], self.conductance], at_rest)
        program = {
            "initial": [Routine(dict(enumerate(substitute(self.system.initial, at_rest))))],
            "tempo": [Routine(dict(enumerate(tempo, self.n)))],
            "constants": [prepare],
        }
        real = REAL if chosen == "double" else ir.VectorType(ir.FloatType(), 16 if avx512 else 8)
        module = emit(program, avx512=avx512)
        add_step(module, body, real, n_offsets, multirate=self.multirate, avx512=avx512)
        return module, {
            "states": [state.name for state in self.system.states],
            "rows": max([self.parameters.stop, *body.memory, *body.constants]) + 1,
            "constants": list(prepare.stores),
            "remainders": self.slow if chosen == "single" else [],
            "memory": len(body.memory),
            "precision": chosen,
            "lanes": real.count,
            "multirate": self.multirate,
        }

    def rows(self, fields: Sequence[int]) -> dict[Node, Node]:
        graph = self.graph
        rows = {state: row(graph, i) for i, state in enumerate(self.system.states)}
        rows[graph.input(PACE)] = row(graph, self.pace)
        for i, number in enumerate(self.parameters):
            rows[graph.input(i, static=True)] = row(graph, number, static=number not in fields)
        return rows

    def body(self, *, single: bool, thrifty: bool) -> tuple[Body, Routine]:
        """Return the step, and the routine that finds its constants."""
        graph, free = self.graph, count(self.parameters.stop)
        states = [row(graph, i) for i in range(self.n)]
        rates = substitute(self.rates, self.rows(self.fields))
        leap = Leap(row(graph, self.length, static=True), row(graph, self.share, static=True))
        reaction = advance(states, rates, self.groups, leap, free)
        values = reaction.gains | reaction.trends | reaction.listed
        roots = economise(list(values.values())) if thrifty else list(values.values())
        if single:
            cap = {graph.number(LARGEST_EXPONENTIAL): graph.number(_LARGEST_SINGLE_EXPONENTIAL)}
            roots = substitute(roots, cap)
        values = dict(zip(values, roots, strict=True))
        kept = {i: next(free) for i in self.slow if single}
        for i in range(1, self.n):
            gain = values[i] + row(graph, kept[i]) if i in kept else values[i]
            values[i] = states[i] + gain
            if i in kept:  # Kahan's compensated sum.
                values[kept[i]] = gain - (values[i] - states[i])
        prepare, (lean,) = hoist([Routine(values)], free)
        memory = [*range(1, self.n), *kept.values(), *self.fields, *reaction.trends]
        return Body(lean.stores, reaction.loops, memory, [*prepare.stores, -1], self.pace), prepare

    def single_is_enough(self, body: Body, prepare: Routine) -> bool:
        """Compare the two precisions over a beat, and at voltages that could overflow or divide 0 by 0."""
        beat = self.beat.samples
        others = beat[:: len(beat) // 6 + 1].repeat(len(self.voltages), axis=0)
        others[:, 0] = np.resize(self.voltages, len(others))
        samples = np.concatenate([beat, others]).astype(np.float32)
        values: dict[int, Any] = dict.fromkeys([*body.memory, self.pace], 0.0)
        values |= dict(enumerate(samples.T)) | {self.length: self.longest_ms, self.share: 0.5}
        values |= zip(self.parameters, self.beat.parameters, strict=True)

        def run(roots: Sequence[Node], dtype: type) -> list[Any]:
            return evaluate(roots, {row(self.graph, n).name: value for n, value in values.items()}, dtype)

        values |= zip(prepare.stores, run(list(prepare.stores.values()), float), strict=True)
        outcomes = []
        for dtype in (np.float32, float):
            for loop in body.loops:  # One substep, so short that either precision accepts it.
                values |= dict.fromkeys(loop.variables, 0.0) | dict.fromkeys(loop.variables[-2:], _SUBSTEP_MS)
                updates = run([body.values[number] for number in loop.updates], dtype)
                values |= zip(loop.results, updates, strict=True)
            outcomes.append(run([body.values[i] for i in range(self.n)], dtype))
        for i, (single, double) in enumerate(zip(*outcomes, strict=True)):
            gain = np.broadcast_to(np.abs(double - samples[:, i] if i else double), len(samples))
            allowed = _SINGLE_ERROR * np.maximum(gain, np.nanmax(gain[: len(beat)]) * (1 if i else 0.01))
            with np.errstate(invalid="ignore"):
                close = np.abs(single - double) <= allowed + 5e-7 * np.abs(double)
            if not np.all(close | ~np.isfinite(double)):
                return False
        return True
