"""Finding the stimulus that a file writes as a function of time, and giving the protocol control of it."""

import re
from dataclasses import dataclass, replace

import numpy as np

from cardiuq.compiler.equations import PACE, TIME, Equations, Pulse
from cardiuq.compiler.graph import Graph, Node, evaluate
from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.errors import InputError, suggest

_TAGS = {"membrane_stimulus_current", "stimulus_current"}
_NAME = re.compile(r"stim|_st$|^ist$|app|pulse|_ext$", re.IGNORECASE)
_LONGEST_PULSE_MS = 100.0


@dataclass(frozen=True)
class OwnStimulus:
    """The stimulus in a model's file. `pulse`, in ms, is None if the file gives no single rectangular one."""

    variable: str | None = None
    pulse: Pulse | None = None
    irregular: bool = False
    timing: frozenset[str] = frozenset()
    """Constants that only timed it, and so have no effect under a protocol."""


def take_over_stimulus(
    equations: Equations, name: str | None, unit_ms: float
) -> tuple[Equations, OwnStimulus]:
    """Return equations whose stimulus follows the input `PACE`, and what the file's own pulse is."""
    variables, inputs = equations.variables, equations.inputs()
    if name is not None and (name not in variables or variables[name].kind == "state"):
        hint = suggest(name, variables, "Name a constant or a function of time.")
        raise InputError(f"{name!r} cannot be the stimulus. {hint}", key=("simulator", "stimulus"))
    paced = [key for key, variable in variables.items() if inputs[variable.term] == {PACE}]
    used = any(PACE in inputs[state.rate] for state in equations.named("state").values())
    if used and (name is None or PACE in inputs[variables[name].term]):
        pulses = [_in_ms(pulse, unit_ms) for pulse in equations.pulses]
        found = name or max(paced, key=lambda key: variables[key].term)
        return equations, OwnStimulus(found, pulses[0] if len(pulses) == 1 else None, len(pulses) > 1)
    timed = {key: variable.term for key, variable in variables.items() if inputs[variable.term] == {TIME}}
    name = name or next((key for key in timed if _TAGS.intersection(variables[key].tags)), None)
    roots = [variables[name].term] if name else [state.rate for state in equations.named("state").values()]
    probe = _Probe(equations, inputs, unit_ms)
    switches = {root: window for root in probe.outermost(roots) if (window := probe.first_pulse(root))}
    owners = {root: _owner(equations, root) for root in switches}
    if name is None:
        likely = [root for root in switches if _NAME.search(owners[root].rpartition(".")[2])]
        switches = {root: switches[root] for root in likely or switches}
    if len(switches) == 1:
        ((root, window),) = switches.items()
        controlled = probe.controlled(root, window)
        if TIME not in controlled.inputs()[root]:
            pulse = _in_ms(Pulse(1.0, window.end - window.start, window.period), unit_ms)
            timing = _used(equations) - _used(controlled)
            return controlled, OwnStimulus(name or owners[root], pulse, timing=frozenset(timing))
    if name is None and len({owners[root] for root in switches}) > 1:
        listed = ", ".join(sorted({owners[root] for root in switches}))
        raise InputError(f"The stimulus could be any of {listed}. Name it with simulator.stimulus.")
    named_like_one = [key for key in timed if "stim" in key.rpartition(".")[2].lower()]
    name = name or next((owners[root] for root in switches if owners[root] in timed), None)
    name = name or max(named_like_one, key=timed.__getitem__, default=None)
    if name is None:
        return equations, OwnStimulus()
    # Its shape is not one that a protocol can repeat, so only a protocol's own stimulus can take its place.
    terms = list(equations.terms)
    terms[variables[name].term] = ("input", PACE)
    return replace(equations, terms=terms), OwnStimulus(name, irregular=True)


def _in_ms(pulse: Pulse, unit_ms: float) -> Pulse:
    def convert(time: float) -> float:
        return float(f"{time * unit_ms:.8g}")

    return Pulse(pulse.level, convert(pulse.duration), convert(pulse.period) if pulse.period else None)


def _owner(equations: Equations, position: int) -> str:
    """Return the variable in whose equation a term stands."""
    ends = {name: max(variable.term, variable.rate) for name, variable in equations.variables.items()}
    return min((name for name in ends if ends[name] > position), key=ends.__getitem__)


def _used(equations: Equations) -> set[str]:
    cone = equations.cone(state.rate for state in equations.named("state").values())
    return {name for name, constant in equations.named("constant").items() if constant.term in cone}


@dataclass(frozen=True)
class _Window:
    start: float
    end: float
    period: float | None


class _Probe:
    """Evaluates switches, the conditional terms that depend on time alone, to see when they are on."""

    def __init__(self, equations: Equations, inputs: list[frozenset[str]], unit_ms: float) -> None:
        self.equations, self.unit_ms = equations, unit_ms
        self.nodes = equations.lower(Graph())
        terms = equations.terms
        self.switches = {
            i for i, term in enumerate(terms) if term[0] == "select" and inputs[term[1]] == {TIME}
        }

    def outermost(self, roots: list[int]) -> list[int]:
        within = self.switches & self.equations.cone(roots)
        return sorted(
            within - self.equations.cone(i for root in within for i in self.equations.operands(root))
        )

    def first_pulse(self, root: int) -> _Window | None:
        """Return the first short interval in which a switch leaves its usual branch."""
        tick = 1e-6 / self.unit_ms
        numbers = (self.nodes[i].number for i in self.equations.cone([root]))
        constants = np.unique([number for number in numbers if number is not None and 0 < number < np.inf])
        grid = np.arange(0, 5000, 0.1) / self.unit_ms
        times = np.union1d(grid, constants) + tick
        branches = self._branch(root, times)
        on = branches != self._usual_branch(root, grid + tick)
        if not on.any():
            return None
        first = int(on.argmax())
        start = self._edge(root, times[first], times[first - 1]) if first else 0.0
        later = start + np.geomspace(2 * tick, 1.01 * _LONGEST_PULSE_MS / self.unit_ms, 500)
        after = self._branch(root, later)
        over = after != branches[first]
        if not over.any() or after[over.argmax()] in branches[on]:
            return None
        end = self._edge(root, start + tick, later[over.argmax()])
        repeats = constants[constants > 2 * (end - start)]
        repeats = repeats[self._branch(root, (start + end) / 2 + repeats) == branches[first]]
        return _Window(start, end, float(repeats[0]) if len(repeats) else None)

    def controlled(self, root: int, window: _Window) -> Equations:
        """Replace the switches under `root` by what they are during the pulse and just after it."""
        times = np.array([(window.start + window.end) / 2, window.end + 1e-3 * (window.end - window.start)])
        terms = list(self.equations.terms)
        for position in self.switches & self.equations.cone([root]):
            _, condition, if_true, if_false = terms[position]
            on, off = (if_true if truth else if_false for truth in self._truth(self.nodes[condition], times))
            terms[position] = ("named", on) if on == off else ("pulse", on, off)
        return replace(self.equations, terms=terms)

    def _usual_branch(self, root: int, times: FloatArray) -> int:
        return int(np.bincount(self._branch(root, times)).argmax())

    @staticmethod
    def _truth(condition: Node, times: FloatArray) -> FloatArray:
        return np.broadcast_to(evaluate([condition], {TIME: times})[0], times.shape)

    def _branch(self, position: int, times: FloatArray) -> IntArray:
        """Return the position of the term that is chosen at each time; all plain zeros count as one."""
        if position not in self.switches:
            term = self.equations.terms[position]
            return np.full(times.shape, 0 if tuple(term) == ("number", 0) else position + 1)
        _, condition, if_true, if_false = self.equations.terms[position]
        truth = self._truth(self.nodes[condition], times)
        return np.where(truth, self._branch(if_true, times), self._branch(if_false, times))

    def _edge(self, root: int, inside: float, outside: float) -> float:
        for _ in range(8):
            times = np.linspace(inside, outside, 65)
            branches = self._branch(root, times)
            last = int((branches != branches[0]).argmax())
            if last == 0:
                break
            inside, outside = times[last - 1], times[last]
        return float(inside)
