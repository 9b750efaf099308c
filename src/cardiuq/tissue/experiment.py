"""Taking tissue through one protocol. Every rank makes the same calls, and rank 0 has the results."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cardiuq.cell.biomarkers import NO_REPOLARISATION
from cardiuq.cell.pacing import BLOCK
from cardiuq.cell.restitution import NO_CAPTURE
from cardiuq.compiler.voltage import VoltageRange
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.runs import OK
from cardiuq.core.seeds import stream
from cardiuq.tissue import waves
from cardiuq.tissue.measure import TOO_SHORT, Measured, Passage, Response
from cardiuq.tissue.outputs import Need
from cardiuq.tissue.preparation import Preparation
from cardiuq.tissue.protocols import FOLLOW_MS, Plan
from cardiuq.tissue.solver import Stimulus, Tissue

_LEAD_MS = 2.0
"""How long before a stimulus the solver must have been told of it."""
_REFRACTORY_RESOLUTION_MS = 0.1
_TAIL_STEP_MS = 25.0


@dataclass(frozen=True)
class Demand:
    """What is wanted of one run."""

    need: Need = Need.PROBES
    probes: frozenset[int] = frozenset()
    """Positions among the probes."""
    everywhere: bool = False
    """Whether every node's times are."""
    percent: int = 90
    """How far the probes must repolarise."""

    def __or__(self, other: Demand) -> Demand:
        return Demand(
            max(self.need, other.need),
            self.probes | other.probes,
            self.everywhere or other.everywhere,
            max(self.percent, other.percent),
        )


@dataclass
class Branch:
    """Tissue part of the way through a protocol. `steady` is the run that lacks only its premature beat."""

    tissue: Tissue
    site: BoolArray
    stimuli_ms: list[float] = field(default_factory=list)
    noise: int | None = None
    """Which perturbation is still to come."""
    steady: Branch | None = None

    def fork(self, **changes: Any) -> Branch:
        return replace(self, tissue=self.tissue.copy(), stimuli_ms=list(self.stimuli_ms), **changes)


@dataclass(frozen=True)
class Experiment:
    """`watched` are the nodes whose voltage is recorded, probes first; `electrodes` those whose ECG is."""

    preparation: Preparation
    plan: Plan
    scale: VoltageRange
    watched: IntArray
    electrodes: Sequence[str]
    seed: tuple[int, float]
    comm: Any = None
    checkpoints: Any = None

    def perform(
        self, tissue: Tissue, demands: Mapping[str, Demand]
    ) -> Iterator[tuple[str, Branch, Response]]:
        """Yield the run of each suffix that is wanted. That of "" comes with S1-S2, wanted or not."""
        trunk, protocol = self.start(tissue), self.plan.protocol
        if protocol.cycle_lengths:
            yield from self._dynamic(trunk, demands)
            return
        self.begin(trunk)
        premature = {
            suffix: interval for suffix, interval in self.plan.intervals.items() if suffix in demands
        }
        main = trunk.fork() if premature else trunk
        demand = demands.get("", Demand()) | Demand(Need.ACTIVATION if premature else Need.PROBES)
        yield "", main, self._respond(main, demand, is_main=True)
        for suffix, interval in sorted(premature.items(), key=lambda pair: pair[1]):
            branch = self._premature(trunk, main, interval)
            yield suffix, branch, self._respond(branch, demands[suffix])

    def start(self, tissue: Tissue, twin: int | None = None) -> Branch:
        is_perturbed = self.plan.protocol.perturb and not self.plan.twins
        return Branch(tissue, self.plan.site, noise=0 if is_perturbed else twin)

    def begin(self, branch: Branch, before_ms: float = math.inf) -> None:
        """Schedule the main run's stimuli, and go on to the last of the steady ones, or to `before_ms`."""
        plan = self.plan
        self._stimulate(branch, plan.site, plan.times)
        self._stimulate(branch, plan.s2_site, plan.burst_times)
        if len(plan.times):
            self.advance(branch, min(plan.times[-1], before_ms) - _LEAD_MS)
        if plan.protocol.cross_field:
            self._stimulate(branch, plan.s2_site, [self._shock_ms(branch)])

    def advance(self, branch: Branch, until_ms: float, **stop: Any) -> None:
        perturb, tissue = self.plan.protocol.perturb, branch.tissue
        if perturb and branch.noise is not None and perturb.at <= until_ms:
            self._run(tissue, perturb.at)
            voltage = self._agreed(tissue.voltage())
            noise = stream(self.seed[0], "perturbation", repr(self.seed[1]), branch.noise)
            tissue.set_voltage(
                np.arange(len(voltage)), voltage + noise.uniform(-1, 1, len(voltage)) * perturb.amplitude
            )
            branch.noise = None
        self._run(tissue, until_ms, **stop)

    def refractory_period(self, trunk: Branch, node: int | None) -> Measured:
        """Bisect for the shortest coupling interval whose wave reaches a node, or else half-way."""
        steady, plan = trunk.fork(), self.plan
        self.advance(steady, self._end_ms(steady), stop_when_quiet=True)
        if steady.tissue.status != OK:
            return np.nan, steady.tissue.status
        beyond = self.preparation.joined_to(plan.s2_site) & ~plan.s2_site
        others = self.preparation.sample(101, beyond) if node is None else [node]
        first = self._passage(steady, np.array([plan.s2_middle, *others]))
        if not (len(others) and first.reached.mean() > 0.5 and first.reached[0]):
            return np.nan, BLOCK if first.reached[1:].any() or node is not None else NO_CAPTURE
        if not steady.tissue.quiet:
            return np.nan, NO_REPOLARISATION
        order = np.argsort(first.arrival_ms[1:], kind="stable")
        goal = np.array([others[order[(first.reached[1:].sum() - 1) // 2]]])
        arrived, recovered = (at[0] - steady.stimuli_ms[-1] for at in (first.arrival_ms, first.recovery_ms))
        # Half-way through its action potential, the site cannot start a wave.
        low, high = max((arrived + recovered) / 2, 2 * plan.stimulus.duration), math.inf
        while high - low > _REFRACTORY_RESOLUTION_MS:
            interval = max(1.5 * low, 1.15 * recovered) if high == math.inf else (low + high) / 2
            if interval > 2 * FOLLOW_MS:
                return np.nan, NO_CAPTURE
            self.advance(trunk, trunk.stimuli_ms[-1] + low - _LEAD_MS)
            branch = self._premature(trunk.fork(), steady, interval)
            self._await(branch, goal)
            if branch.tissue.status != OK:
                return np.nan, branch.tissue.status
            low, high = (low, interval) if self._passage(branch, goal).reached[0] else (interval, high)
        return high, OK

    def _dynamic(
        self, trunk: Branch, demands: Mapping[str, Demand]
    ) -> Iterator[tuple[str, Branch, Response]]:
        suffixes = list(self.plan.intervals)
        for suffix, times in zip(suffixes, np.split(self.plan.times, len(suffixes)), strict=True):
            self._stimulate(trunk, self.plan.site, times)
            self.advance(trunk, times[-1] - _LEAD_MS)
            names = [name for name in (suffix, "")[: 1 + (suffix == suffixes[-1])] if name in demands]
            if names:
                branch = trunk.fork()
                response = self._respond(branch, demands[names[0]] | demands[names[-1]], is_main="" in names)
                yield from ((name, branch, response) for name in names)

    def _premature(self, trunk: Branch, steady: Branch, interval_ms: float) -> Branch:
        self.advance(trunk, trunk.stimuli_ms[-1] + interval_ms - _LEAD_MS)
        branch = trunk.fork(steady=steady)
        self._stimulate(branch, self.plan.s2_site, [trunk.stimuli_ms[-1] + interval_ms])
        return branch

    def _shock_ms(self, branch: Branch) -> float:
        """Return when the shock comes: if the middle of its site never recovers, at the end."""
        if self.plan.shock_interval:
            return self.plan.last_known_ms
        scout = branch.fork()
        self.advance(scout, self._end_ms(scout), stop_when_quiet=True)
        [recovered] = self._passage(scout, np.array([self.plan.s2_middle])).recovery_ms
        return float(np.fmin(recovered, self._end_ms(scout)))

    def _stimulate(self, branch: Branch, site: BoolArray, times_ms: Sequence[float] | FloatArray) -> None:
        pulse, nodes = self.plan.stimulus, np.flatnonzero(site)
        for time in map(float, times_ms):
            branch.tissue.stimulate(Stimulus(nodes, time, pulse.duration, pulse.amplitude))
            branch.stimuli_ms.append(time)
            branch.site = site

    def _respond(self, branch: Branch, demand: Demand, *, is_main: bool = False) -> Response:
        tissue, end_ms, protocol = branch.tissue, self._end_ms(branch), self.plan.protocol
        probes = sorted(demand.probes)
        if is_main and (protocol.traces or self.plan.twins):
            self.advance(branch, self.plan.traced_ms)
        if demand.need == Need.REST:
            self.advance(branch, end_ms, stop_when_quiet=True)
        elif demand.need == Need.ACTIVATION:
            self._await(branch, None)
        elif probes:
            self._await(branch, self.watched[probes])
        # The tissue is quiet once it is below a threshold, which an APD's level may lie under.
        while demand.need == Need.REST and tissue.status == OK and tissue.time_ms < end_ms:
            response = self._response(branch, everywhere=False)
            beats = [response.beat(probe) for probe in probes if response.watched.reached[probe]]
            if all(np.isfinite(beat.repolarisation_ms(demand.percent)) for beat in beats):
                break
            self.advance(branch, min(tissue.time_ms + _TAIL_STEP_MS, end_ms))
        missed = not self._passage(branch, self.watched).reached[probes].all()
        return self._response(branch, everywhere=demand.everywhere or missed)

    def _await(self, branch: Branch, nodes: IntArray | None) -> None:
        """Go on until the last wave has reached these nodes, or all that it can, or has died."""
        end_ms = self._end_ms(branch)
        goal = np.flatnonzero(self.preparation.joined_to(branch.site)) if nodes is None else nodes
        self.advance(branch, end_ms, stop_when_quiet=True, stop_when_activated=goal)
        if len(branch.stimuli_ms) > 1:
            # What arrived may have been the wave before.
            passage = self._passage(branch, nodes)
            in_step = passage.columns >= (0 if branch.steady else len(branch.stimuli_ms) - 1)
            if not self._agreed(bool(in_step.all())):
                self.advance(branch, end_ms, stop_when_quiet=True)

    def _response(self, branch: Branch, *, everywhere: bool) -> Response:
        tissue, end_ms, protocol = branch.tissue, self._end_ms(branch), self.plan.protocol
        voltages, sums = tissue.probes(), tissue.sums() if self.electrodes else None
        return Response(
            self.preparation,
            self.scale,
            TOO_SHORT if tissue.status == OK and branch.stimuli_ms[-1] >= end_ms else tissue.status,
            np.array(branch.stimuli_ms),
            branch.site,
            not (branch.steady or protocol.seeks_reentry or protocol.times),
            end_ms,
            tissue.time_ms >= end_ms - 1e-6 and not tissue.quiet,
            self._passage(branch, self.watched),
            (voltages.time_ms, voltages.values),
            {name: (sums.time_ms, sums.values[:, i]) for i, name in enumerate(self.electrodes) if sums},
            self._passage(branch, None) if everywhere else None,
        )

    def _passage(self, branch: Branch, nodes: IntArray | None) -> Passage:
        """With no nodes given it is of all, and empty except on rank 0."""
        beats, protocol = branch.tissue.beats(nodes), self.plan.protocol
        times, stimuli = beats.activation_ms, np.array(branch.stimuli_ms)
        if branch.steady:
            before = self._passage(branch.steady, nodes)
            columns = np.where(before.reached, before.columns + 1, -1)
        elif protocol.seeks_reentry and len(stimuli) > len(self.plan.times):
            columns = (times < stimuli[-1]).sum(axis=1)
        else:
            columns = waves.paced_wave(times, stimuli, steady=not protocol.times)
        return Passage(times, beats.repolarisation_ms, np.where(columns < waves.counts(times), columns, -1))

    def _end_ms(self, branch: Branch) -> float:
        duration = None if branch.steady else self.plan.protocol.duration
        return duration or branch.stimuli_ms[-1] + FOLLOW_MS

    def _run(self, tissue: Tissue, until_ms: float, **stop: Any) -> None:
        if until_ms > tissue.time_ms and tissue.status == OK:
            tissue.run(until_ms, checkpoints=self.checkpoints, **stop)

    def _agreed(self, value: Any) -> Any:
        """Return rank 0's value on every rank."""
        return value if self.comm is None else self.comm.bcast(value)
