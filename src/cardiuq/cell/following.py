"""The voltage throughout a protocol of stimulus times, to set against a recording."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.cell.experiment import Experiment
from cardiuq.cell.recorded_traces import read_samples, recorded_from, sample_grid
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.signals import Recorded

_DT_MS, _USUAL_SAMPLES, _CHUNK = 1.0, 1_000_000, 64


@dataclass(frozen=True, eq=False)
class Follower:
    """The `Tracer` of a cell. Times count from the start of the protocol."""

    experiment: Experiment
    time_ms: FloatArray
    recorded: Recorded | None = None

    @classmethod
    def of(
        cls, experiment: Experiment, folder: Path, baseline: Mapping[str, float], seed: tuple[int, str]
    ) -> Follower:
        settings, length, values = experiment.protocol.recording, _length_ms(experiment), None
        if settings and settings.file:
            [(times, values)] = read_samples(settings, folder, experiment.solver.model.range.unit, [length])
        else:
            usual_ms = max(_DT_MS, length / _USUAL_SAMPLES)
            times = sample_grid(length, (settings and settings.dt) or usual_ms)
        follower = cls(experiment, times)
        if settings is None:
            return follower
        return cls(
            experiment,
            times,
            recorded_from(settings, values, follower.masked, follower.signals, baseline, seed),
        )

    @property
    def unit(self) -> str:
        return self.experiment.solver.model.range.unit

    @property
    def length_ms(self) -> float:
        return _length_ms(self.experiment)

    @property
    def masked(self) -> BoolArray:
        return np.zeros(len(self.time_ms), dtype=bool)

    def signals(self, points: FloatArray) -> FloatArray:
        signals = np.hstack([values for _, values in self._beats(points)])
        signals[np.isnan(signals).any(axis=1)] = np.nan
        return signals

    def sums(self, points: FloatArray, recorded: Recorded) -> FloatArray:
        sums = np.zeros((len(points), 2))
        for first in range(0, len(points), _CHUNK):
            total, before = sums[first : first + _CHUNK], np.zeros((len(points[first : first + _CHUNK]), 1))
            for (start, stop), values in self._beats(points[first : first + _CHUNK]):
                kept = slice(*np.searchsorted(recorded.kept, [start, stop]))
                rows, lags = recorded.kept[kept], recorded.lags[kept]
                errors = np.hstack([before, values.take(rows - start, axis=1) - recorded.values[rows]])
                total[:, 0] += np.square(errors[:, 1:]).sum(axis=1)
                total[:, 1] += (np.square(errors[:, 1:] - lags * errors[:, :-1]) / (1 - lags**2)).sum(axis=1)
                before = errors[:, -1:]
        return sums

    def finer(self) -> Follower:
        tolerance = max(self.experiment.tolerance / 100, 1e-10)
        return replace(self, experiment=replace(self.experiment, tolerance=tolerance))

    @property
    def sampling(self) -> dict[str, Any]:
        return self.experiment.protocol.model_dump(include={"stimulus"}, exclude_defaults=True)

    def redesigned(self, changes: Mapping[str, Any]) -> Follower:
        experiment = replace(self.experiment, protocol=self.experiment.protocol.model_copy(update=changes))
        return Follower(
            experiment, sample_grid(_length_ms(experiment), float(np.median(np.diff(self.time_ms))))
        )

    def _beats(self, points: FloatArray) -> Iterator[tuple[tuple[int, int], FloatArray]]:
        """Yield a range of samples and their values, from each stimulus to the next."""
        experiment = self.experiment
        pacer = experiment.pacer(experiment.dosing.extend(points), (), (), experiment.tolerance)
        edges, cells = [0.0, *(experiment.protocol.times or ()), _length_ms(experiment)], pacer.start()
        cuts = np.searchsorted(np.maximum(self.time_ms, 0), edges).tolist()
        for index, length in enumerate(np.diff(edges)):
            if length > 0:
                cells, outcome = (pacer if index else replace(pacer, pulse=None)).record(cells, length)
                delays = np.maximum(self.time_ms[cuts[index] : cuts[index + 1]] - edges[index], 0)
                yield (cuts[index], cuts[index + 1]), outcome.sweep.voltage.sample(0.0, delays)


def _length_ms(experiment: Experiment) -> float:
    return (experiment.protocol.times or [0.0])[-1] + experiment.last_beat_ms
