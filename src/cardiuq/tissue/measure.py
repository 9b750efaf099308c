"""The outputs of one run of tissue, each with the reason if it is missing."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardiuq.cell.biomarkers import NO_REPOLARISATION, Beat
from cardiuq.cell.curves import Curves
from cardiuq.cell.pacing import ALTERNANS as ALTERNATES
from cardiuq.cell.pacing import BLOCK, JUDGED_BEATS, rhythm
from cardiuq.cell.restitution import NO_CAPTURE
from cardiuq.compiler.voltage import VoltageRange
from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.runs import NOT_FINITE, OK
from cardiuq.geometry.regions import coordinate, squared_distance
from cardiuq.tissue import waves
from cardiuq.tissue.anchors import anchors
from cardiuq.tissue.outputs import ALTERNANS, ANCHORS, OF_ELECTRODE
from cardiuq.tissue.preparation import Preparation

TOO_SHORT, NO_REENTRY, TOO_FEW_BEATS = "duration_too_short", "no_reentry", "too_few_beats"
_MOVING_MS = 50.0
"""A wave is still moving if some node has activated within this time."""
_REACHED = 0.99
"""A wave that reaches less than this share of the tissue counts as blocked."""
_CV_RADIUS_MM, _CORE_MM = 1.0, 2.0
_MOMENTS = 50
_LATENCY_MS = 50.0
"""A stimulus that starts a wave does so within this time."""

Measured = tuple[float, str]


class Missing(Exception):
    """An output has no value. The message is the status."""


@dataclass(frozen=True, eq=False)
class Passage:
    """When some nodes activated and repolarised, and which of those times are the last stimulus's wave."""

    activation_ms: FloatArray
    repolarisation_ms: FloatArray
    columns: IntArray

    @property
    def reached(self) -> BoolArray:
        return self.columns >= 0

    @cached_property
    def arrival_ms(self) -> FloatArray:
        return waves.pick(self.activation_ms, self.columns)

    @cached_property
    def recovery_ms(self) -> FloatArray:
        return waves.pick(self.repolarisation_ms, self.columns)


@dataclass(frozen=True, eq=False)
class Response:
    """What one run recorded. The `watched` nodes are the probes in order, then a sample of the rest.

    The first of them also have `voltages`, which like `ecgs` are times and (n_times, n_signals) values.
    """

    preparation: Preparation
    scale: VoltageRange
    status: str
    stimuli_ms: FloatArray
    site: BoolArray
    steady: bool
    """Whether the stimuli are a steady train, whose last few beats should be alike."""
    end_ms: float
    is_cut_short: bool
    """Whether the run came to its duration before it came to rest."""
    watched: Passage
    voltages: tuple[FloatArray, FloatArray]
    ecgs: Mapping[str, tuple[FloatArray, FloatArray]]
    everywhere: Passage | None

    def measure(self, place: str, name: str) -> Measured:
        try:
            self._require(self.status == OK, self.status)
            if place in self.preparation.probes:
                value = self._of_probe(list(self.preparation.probes).index(place), name)
            else:
                value = self._of_electrode(place, name) if place else self._of_tissue(name)
        except Missing as reason:
            return np.nan, str(reason)
        return (float(value), OK) if np.isfinite(value) else (np.nan, NOT_FINITE)

    def beat(self, probe: int, back: int = 0) -> Beat:
        """Return the action potential of the last wave, or an earlier one, from trough to trough."""
        time, values = self.voltages
        arrivals = self.watched.activation_ms[probe]
        edges = np.concatenate([[0.0], arrivals[np.isfinite(arrivals)]])
        column = self.watched.columns[probe] - back

        def trough(start: float, end: float) -> int:
            first, last = np.searchsorted(time, [start, end])
            return first + int(values[first : max(last, first + 1), probe].argmin())

        first = trough(max(edges[column], self.stimuli_ms[-1 - back] - 0.5), edges[column + 1])
        last = trough(*edges[column + 1 : column + 3]) if column + 2 < len(edges) else len(time) - 1
        curve = Curves.through(time[first : last + 1], values[None, first : last + 1, probe].astype(float))
        return Beat(curve, time[first], time[last], self.scale)

    def restitution(self, probe: int, before: Response) -> list[tuple[float, float]]:
        """Return the diastolic interval and APD90 of the last beat, or of the last two if they alternate.

        A premature beat follows the last beat of `before`.
        """
        status = self.measure(list(self.preparation.probes)[probe], "apd90")[1]
        points = []
        for back in range({OK: 1, ALTERNATES: 2}.get(status, 0)):
            beat = self.beat(probe, back)
            earlier = self.beat(probe, back + 1) if self.steady else before.beat(probe)
            points.append(((beat.upstroke_ms - earlier.repolarisation_ms(90))[0], beat.apd(90)[0]))
        return points

    @cached_property
    def lat_ms(self) -> FloatArray:
        return self._all.arrival_ms - self.stimuli_ms[-1]

    def singularities(self, time_ms: float) -> int:
        """Count the phase singularities on the surface."""
        preparation, times = self.preparation, (self._all.activation_ms, self._all.repolarisation_ms)
        turns = waves.turns(waves.phase(*times, time_ms)[preparation.faces])
        places = preparation.points[preparation.faces[turns != 0]].mean(axis=1)
        return len(waves.cores(places, self._core_mm))

    def _of_probe(self, probe: int, name: str) -> float:
        if name == "dominant_frequency":
            return self._frequency(
                self.voltages[0], self.voltages[1][:, probe : probe + 1], slice(probe, probe + 1)
            )
        if name == "block":
            self._require(self.watched.reached[probe] or self._why_missed != TOO_SHORT, TOO_SHORT)
            return float(not self.watched.reached[probe])
        self._require(self.watched.reached[probe], self._why_missed)
        if name == "lat":
            return self.watched.arrival_ms[probe] - self.stimuli_ms[-1]
        return self._local_speed(probe) if name == "cv" else self._of_beat(probe, name)

    def _of_beat(self, probe: int, name: str) -> float:
        answered = int(self.watched.columns[probe]) + 1
        judged = min(JUDGED_BEATS, answered, len(self.stimuli_ms)) if self.steady else 1
        beats = [self.beat(probe, back) for back in reversed(range(judged))]
        [status], last = rhythm(beats, from_start=judged == len(self.stimuli_ms)), beats[-1]
        if name == ALTERNANS and status in (OK, ALTERNATES) and judged > 1:
            return abs(last.apd(90)[0] - beats[-2].apd(90)[0])
        self._require(
            status == OK, TOO_SHORT if status == NO_REPOLARISATION and self._ended_early else status
        )
        [value] = last.repolarisation_ms(90) - self.stimuli_ms[-1] if name == "rt" else last.measure(name)
        self._require(np.isfinite(value), NO_REPOLARISATION)
        return value

    def _local_speed(self, probe: int) -> float:
        geometry, node = self.preparation.geometry, list(self.preparation.probes.values())[probe]
        centre = [coordinate(geometry, axis)[node] for axis in range(3)]
        radius = max(_CV_RADIUS_MM, 1.5 * geometry.spacing) + 1e-9
        slowness = self._slowness[squared_distance(geometry, centre) <= radius**2]
        self._require(np.isfinite(slowness).any(), self._why_missed)
        return 1 / np.nanmean(slowness)

    def _of_electrode(self, electrode: str, name: str) -> float:
        assert name in OF_ELECTRODE
        time, values = self.ecgs[electrode]
        if name == "dominant_frequency":
            return self._frequency(time, values[:, None], slice(None))
        beat = values[time >= self.stimuli_ms[-1]]
        self._require(len(beat) > 1, TOO_SHORT)
        return {"ecg_max": beat.max(), "ecg_min": beat.min(), "ecg_amplitude": np.ptp(beat)}[name]

    def _of_tissue(self, name: str) -> float:
        if name == "dominant_frequency":
            rows = slice(len(self.preparation.probes), self.voltages[1].shape[1])
            return self._frequency(self.voltages[0], self.voltages[1][:, rows], rows)
        if name in ("sustained", "reentry_duration", "phase_singularities", *ANCHORS):
            return self._of_reentry(name)
        weights, reached = self.preparation.volumes, self._all.reached
        joined = self.preparation.joined_to(self.site)
        self._require(reached[joined].all() or not self._is_moving or self._is_reentrant, TOO_SHORT)
        if name in ("activated", "block"):
            share = np.average(reached, weights=weights)
            return share if name == "activated" else float(share < _REACHED)
        # What scar cuts off does not stop the rest from being measured.
        self._require(np.average(reached[joined], weights=weights[joined]) >= _REACHED, self._why_missed)
        if name == "cv":
            return 1 / np.nanmedian(self._slowness)
        if name == "activation_time":
            return np.nanmax(self.lat_ms)
        recovery = self._all.recovery_ms[reached]
        self._require(np.isfinite(recovery).all(), TOO_SHORT if self._ended_early else NO_REPOLARISATION)
        apd = recovery - self._all.arrival_ms[reached]
        if name == "apd_mean":
            return np.average(apd, weights=weights[reached])
        return np.ptp(apd) if name == "apd_dispersion" else recovery.max() - self.stimuli_ms[-1]

    def _of_reentry(self, name: str) -> float:
        if name == "phase_singularities":
            moments = np.linspace(self._window_ms, self.end_ms, _MOMENTS)
            return float(np.mean([self.singularities(moment) for moment in moments]))
        self._require(self._is_reentrant or not self._is_moving, TOO_SHORT)
        if name in ANCHORS:
            return [*self._anchors, *[-1] * len(ANCHORS)][ANCHORS.index(name)]
        if name == "sustained":
            return float(self._is_moving)
        last = self.end_ms if self._is_moving else np.fmax.reduce(self._all.activation_ms, axis=None)
        return last - self.stimuli_ms[-1] if self._is_reentrant else 0.0

    def _frequency(self, time: FloatArray, signals: FloatArray, rows: slice) -> float:
        """Return the median over the signals. Those of nodes that hardly activate are left out."""
        start, end = self._window_ms, self.end_ms
        if self.steady and len(self.stimuli_ms) > 1 and not self._is_reentrant:
            start, end = self.stimuli_ms[len(self.stimuli_ms) // 4], self.stimuli_ms[-1]
        else:
            self._require(self._is_moving, NO_REENTRY)
        times = self.watched.activation_ms[rows]
        active = ((times >= start) & (times <= end)).sum(axis=1) >= 3
        self._require(active.any(), TOO_FEW_BEATS)
        window = (time >= start) & (time <= end)
        signals = signals[:, active] if signals.shape[1] > 1 else signals
        return np.median(waves.dominant_frequency(time[window], signals[window].T))

    @property
    def _all(self) -> Passage:
        assert self.everywhere is not None
        return self.everywhere

    @property
    def _window_ms(self) -> float:
        """Re-entry is measured from here, a quarter of the way from the last stimulus to the end."""
        return 0.75 * self.stimuli_ms[-1] + 0.25 * self.end_ms

    @property
    def _ended_early(self) -> bool:
        return self.is_cut_short and self.end_ms - self.stimuli_ms[-1] < 1000

    @cached_property
    def _anchors(self) -> list[int]:
        """The nodes about which a sustained re-entry turns, numbered as if there were no scar."""
        if not self._is_moving:
            return []
        preparation, times = self.preparation, (self._all.activation_ms, self._all.repolarisation_ms)
        phases = [waves.phase(*times, at) for at in np.linspace(self._window_ms, self.end_ms, _MOMENTS)]
        found = anchors(preparation.points, preparation.faces, preparation.rims, phases, self._core_mm)
        return preparation.whole_nodes[found].tolist()

    @property
    def _core_mm(self) -> float:
        return max(_CORE_MM, 2 * self.preparation.geometry.spacing)

    @cached_property
    def _slowness(self) -> FloatArray:
        """The size of the gradient of activation time, outside the stimulus site."""
        return np.linalg.norm(
            self.preparation.geometry.gradient(np.where(self.site, np.nan, self.lat_ms)), axis=1
        )

    @cached_property
    def _is_moving(self) -> bool:
        return self.is_cut_short and bool((self._all.activation_ms >= self.end_ms - _MOVING_MS).any())

    @cached_property
    def _is_reentrant(self) -> bool:
        """Whether some node has activated more often than the waves that the stimuli set off account for."""
        times = self._all.activation_ms
        set_off = (times <= self.stimuli_ms[-1] + _LATENCY_MS).sum(axis=1).max()
        return int(waves.counts(times).max()) > min(set_off, len(self.stimuli_ms))

    @cached_property
    def _why_missed(self) -> str:
        if self.everywhere is None:
            return BLOCK
        if self._is_moving and not self._is_reentrant:
            return TOO_SHORT
        # The stimulus alone can lift the nodes beside its site.
        answered = waves.counts(self._all.activation_ms) > 0 if self.steady else self._all.reached
        return (
            BLOCK
            if answered[~self.site].sum() > min(int(self.site.sum()), 0.02 * len(answered))
            else NO_CAPTURE
        )

    @staticmethod
    def _require(condition: bool | np.bool_, status: str) -> None:
        if not condition:
            raise Missing(status)
