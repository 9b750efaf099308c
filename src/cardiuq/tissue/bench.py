"""One protocol at one point: setting up its tissue, and turning its runs into outputs."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import Any, TypeVar

import numpy as np

from cardiuq.cell.experiment import sample_times
from cardiuq.cell.pacing import SOLVER_FAILED
from cardiuq.cell.restitution import NO_CAPTURE, steepest_slope
from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.runs import NOT_FINITE, OK
from cardiuq.tissue.constants import ACROSS, ALONG, SEED, Constants
from cardiuq.tissue.domain import Diffusivity, divergence
from cardiuq.tissue.experiment import Demand, Experiment
from cardiuq.tissue.measure import Measured, Missing, Response
from cardiuq.tissue.outputs import DIVERGENCE, OF_ELECTRODE, REFRACTORY, SLOPE, Need, Output
from cardiuq.tissue.prepace import Prepacer
from cardiuq.tissue.preparation import Preparation
from cardiuq.tissue.protocols import Plan, Thresholds
from cardiuq.tissue.ranks import Ranks
from cardiuq.tissue.settings import SHAPE
from cardiuq.tissue.solver import BLEW_UP, Recording, Samples, Tissue

NEGATIVE_DIFFUSIVITY = "negative_diffusivity"
_FREQUENCY_NODES, _TWIN_NODES, TWIN_FRAMES = 32, 50_000, 100
_ECG_EVERY_MS = 0.5
_COMPILING = threading.Lock()
_SHORTER = 8

Result = TypeVar("Result")


@dataclass(frozen=True)
class Setting:
    """Where and how finely a run is done."""

    comm: Any = None
    checkpoints: Any = None
    time_refinement: int = 1
    double: bool = False

    @property
    def is_root(self) -> bool:
        return self.comm is None or self.comm.rank == 0

    def until_stable(self, attempt: Callable[[Setting], tuple[Result, bool]], is_automatic: bool) -> Result:
        """While rank 0 says that an attempt blew up, repeat it in double precision, then with shorter steps.

        Precision and step suit the model's own action potential, which pacing or a stimulus can leave behind.
        """
        doubled = replace(self, double=True)
        shorter = replace(doubled, time_refinement=_SHORTER * self.time_refinement)
        for setting in (self, doubled, *[shorter] * is_automatic):
            result, blew_up = attempt(setting)
            if not Ranks(self.comm).each(blew_up)[0]:
                break
        return result


@dataclass
class Findings:
    """`traces` are by probe or electrode."""

    measured: dict[Output, Measured] = field(default_factory=dict)
    traces: dict[str, FloatArray] = field(default_factory=dict)


@dataclass(frozen=True)
class Bench:
    """All that one protocol needs, besides a point."""

    preparation: Preparation
    plan: Plan
    constants: Constants
    thresholds: Thresholds
    prepacer: Prepacer | None
    seed: int

    @property
    def trace_times(self) -> FloatArray | None:
        traces = self.plan.protocol.traces
        return sample_times(self.plan.traced_ms, traces.dt) if traces else None

    @property
    def twin_nodes(self) -> IntArray:
        return self.preparation.sample(_TWIN_NODES)

    def set_up(
        self, point: FloatArray, setting: Setting, *, ecg: bool = False, sampled: bool = False, **frames: Any
    ) -> tuple[Experiment, Tissue]:
        """Return tissue at time 0, and what drives it. Raise `Missing` if the point allows none."""
        if not np.isfinite(point).all():
            raise Missing(NOT_FINITE)
        preparation = self.preparation.reshaped(self.constants.coefficients(SHAPE, point))
        parameters = self.constants.parameters(point)
        along, across = (self.constants.own(name, point) for name in (ALONG, ACROSS))
        if not all(np.isfinite(value).all() for value in (along, across, *parameters)):
            raise Missing(NOT_FINITE)
        if min(np.min(along), np.min(across)) < 0:
            raise Missing(NEGATIVE_DIFFUSIVITY)
        diffusivity = Diffusivity(along, across, preparation.geometry.fibres)
        electrodes = list(preparation.settings.electrodes) * ecg
        leads = [
            divergence(preparation.domain, diffusivity, w) for w in preparation.inverse_distances(electrodes)
        ]
        sample = preparation.sample(_FREQUENCY_NODES * sampled)
        watched = np.array([*preparation.probes.values(), *sample], dtype=np.int64)
        sums: dict[str, Any] = (
            {"sums_every_ms": _ECG_EVERY_MS, "sum_weights": np.array(leads)} if leads else {}
        )
        recording = Recording(
            self.thresholds.activation, self.thresholds.repolarisation, watched, **sums, **frames
        )
        dt_ms, model = preparation.settings.dt, self.constants.model
        with _COMPILING:
            initial = self.prepacer.states(parameters) if self.prepacer else {}
            if initial is None:
                raise Missing(SOLVER_FAILED)
            tissue = Tissue(
                model,
                preparation.domain,
                diffusivity,
                parameters=parameters,
                initial=initial,
                recording=recording,
                dt_ms=dt_ms and dt_ms / setting.time_refinement,
                refine=1 if dt_ms else setting.time_refinement,
                precision="double" if setting.double else None,
                comm=setting.comm,
            )
        if tissue.status != OK:
            raise Missing(tissue.status)
        seed = (self.seed, float(self.constants.own(SEED, point)))
        arguments = (watched, electrodes, seed, setting.comm, setting.checkpoints)
        return Experiment(preparation, self.plan, model.range, *arguments), tissue

    def resolution(self, point: FloatArray, setting: Setting) -> dict[str, float]:
        try:
            _, tissue = self.set_up(point, setting)
        except Missing:
            return {}
        return {"dt_ms": tissue.dt_ms, "speed_ratio": tissue.speed_ratio()}

    def run(
        self, point: FloatArray, wanted: Sequence[Output], spare: Sequence[Output], setting: Setting
    ) -> Findings:
        """Measure what is wanted, and whichever spare outputs the same runs reach."""

        def attempt(setting: Setting) -> tuple[Findings, bool]:
            findings = self._run(point, wanted, spare, setting)
            return findings, any(status == BLEW_UP for _, status in findings.measured.values())

        return setting.until_stable(attempt, self.preparation.settings.dt is None)

    def _run(
        self, point: FloatArray, wanted: Sequence[Output], spare: Sequence[Output], setting: Setting
    ) -> Findings:
        findings, times = Findings(), self.trace_times
        twins = any(output.biomarker == DIVERGENCE for output in wanted)
        every = {"frames_every_ms": self.plan.traced_ms / TWIN_FRAMES, "frame_nodes": self.twin_nodes}
        try:
            experiment, tissue = self.set_up(
                point,
                setting,
                ecg=times is not None
                or any(each.place in self.preparation.settings.electrodes for each in wanted),
                sampled=any((each.place, each.biomarker) == ("", "dominant_frequency") for each in wanted),
                **(every if twins else {}),
            )
        except Missing as reason:
            return Findings(dict.fromkeys(wanted, (np.nan, str(reason))))
        findings.measured |= self._refractory_periods(experiment, tissue, wanted)
        demands, responses = self._demands(wanted), {}
        fresh = tissue.copy() if twins else None
        for suffix, branch, response in experiment.perform(tissue, demands) if demands else ():
            responses[suffix] = replace(response, everywhere=None)
            if fresh and not suffix:
                found = _divergence(experiment, fresh, branch.tissue)
                findings.measured |= {each: found for each in wanted if each.biomarker == DIVERGENCE}
            if setting.is_root and suffix in demands:
                covered = [each for each in spare if demands[suffix] | self._demand(each) == demands[suffix]]
                for each in (*wanted, *covered):
                    if each.suffix == suffix and each.biomarker not in (REFRACTORY, SLOPE, DIVERGENCE):
                        findings.measured[each] = response.measure(each.place, each.biomarker)
        if setting.is_root:
            slopes = [each for each in wanted if each.biomarker == SLOPE]
            findings.measured |= {each: self._slope(responses, each.place) for each in slopes}
            findings.traces = {} if times is None else traces_at(responses[""], times)
        return findings

    def _refractory_periods(
        self, experiment: Experiment, tissue: Tissue, wanted: Sequence[Output]
    ) -> dict[Output, Measured]:
        outputs = [each for each in wanted if each.biomarker == REFRACTORY]
        if not outputs:
            return {}
        trunk, probes = experiment.start(tissue.copy()), self.preparation.probes
        experiment.begin(trunk)
        return {each: experiment.refractory_period(trunk.fork(), probes.get(each.place)) for each in outputs}

    def _demands(self, wanted: Sequence[Output]) -> dict[str, Demand]:
        asked: dict[str, list[Demand]] = {"": [Demand()]} if self.plan.protocol.traces else {}
        for output in (each for each in wanted if each.biomarker != REFRACTORY):
            for suffix in ("", *self.plan.intervals) if output.biomarker == SLOPE else [output.suffix]:
                asked.setdefault(suffix, []).append(self._demand(output))
        return {suffix: reduce(or_, demands) for suffix, demands in asked.items()}

    def _demand(self, output: Output) -> Demand:
        probes = [index for index, name in enumerate(self.preparation.probes) if name == output.place]
        is_local = output.place and output.biomarker not in ("cv", "dominant_frequency")
        percent = re.fullmatch(r"apd(\d+)", output.biomarker)
        need = Need.REST if output.biomarker in OF_ELECTRODE else output.need
        return Demand(need, frozenset(probes), not is_local, max(int(percent[1]) if percent else 0, 90))

    def _slope(self, responses: Mapping[str, Response], probe: str) -> Measured:
        """Return the steepest slope of APD90 against the diastolic interval before it."""
        index, steady = list(self.preparation.probes).index(probe), responses[""]
        points = [each for at in self.plan.intervals for each in responses[at].restitution(index, steady)]
        slope = steepest_slope(*np.array(points).T[..., None])[0] if len(points) > 1 else np.nan
        _, status = steady.measure(probe, "lat")
        return (float(slope), OK) if np.isfinite(slope) else (np.nan, NO_CAPTURE if status == OK else status)


def twin_frames(experiment: Experiment, fresh: Tissue) -> Iterator[Samples]:
    """Yield the frames of each perturbed copy of the run that starts as `fresh`, or raise `Missing`."""
    perturb = experiment.plan.protocol.perturb
    assert perturb is not None
    trunk = experiment.start(fresh)
    experiment.begin(trunk, before_ms=perturb.at)
    experiment.advance(trunk, perturb.at)
    for number in range(1, experiment.plan.twins + 1):
        twin = trunk.fork(noise=number)
        experiment.advance(twin, experiment.plan.traced_ms)
        if twin.tissue.status != OK:
            raise Missing(twin.tissue.status)
        yield twin.tissue.frames()


def mean_difference(run: Samples, twin: Samples, columns: IntArray | slice = slice(None)) -> FloatArray:
    """Return the mean absolute difference at each frame. Ranks after the first have no nodes, and get 0."""
    differences = (np.abs(a - b)[columns] for a, b in zip(run.values, twin.values, strict=True))
    return np.array([each.sum(dtype=float) / max(len(each), 1) for each in differences])


def _divergence(experiment: Experiment, fresh: Tissue, finished: Tissue) -> Measured:
    if finished.status != OK:
        return np.nan, finished.status
    run = finished.frames()
    try:
        differences = np.array([mean_difference(run, twin) for twin in twin_frames(experiment, fresh)])
    except Missing as reason:
        return np.nan, str(reason)
    return float(differences[:, -TWIN_FRAMES // 10 :].mean()), OK


def traces_at(response: Response, times_ms: FloatArray) -> dict[str, FloatArray]:
    """Return each probe's voltage and each electrode's ECG, with NaN after a run has failed."""
    time, voltages = response.voltages
    signals = {name: (time, voltages[:, i]) for i, name in enumerate(response.preparation.probes)}
    right = None if response.status == OK else np.nan
    return {
        name: np.interp(times_ms, at, values, right=right)
        for name, (at, values) in (signals | dict(response.ecgs)).items()
    }
