"""Steady pacing of a cell whose channels open at random: each biomarker over a window of beats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardiuq.cell.biomarkers import NO_REPOLARISATION, STANDARD, VOLTAGE_UNITS, family
from cardiuq.cell.chains import keys_of
from cardiuq.cell.channels import counts_of
from cardiuq.cell.experiment import Experiment, Measured
from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import OK, SCATTER, Trace

VARIABILITY = ("apd90_sd", "stv")
_MOST_CELLS = 512


@dataclass(frozen=True)
class NoisyExperiment(Experiment):
    """A biomarker is the mean over the window, and then over the replicates."""

    seed: int = 1

    @cached_property
    def units(self) -> dict[str, str]:
        units = {name: unit.format(V=self.solver.model.range.unit) for name, unit in VOLTAGE_UNITS.items()}
        return units | dict.fromkeys(VARIABILITY, "ms")

    def unit(self, biomarker: str) -> str | None:
        return self.units.get(family(biomarker.removesuffix(SCATTER) if self._replicates > 1 else biomarker))

    @property
    def standard(self) -> list[str]:
        return [*STANDARD, *VARIABILITY]

    @property
    def _replicates(self) -> int:
        return self.protocol.replicates or 1

    def run(
        self, points: FloatArray, biomarkers: Sequence[str], traces: Mapping[str, FloatArray]
    ) -> tuple[dict[str, Measured], dict[str, Trace]]:
        """Traces are of the first replicate's last beat."""
        size = max(_MOST_CELLS // self._replicates, 1)
        parts = [self._run(points[at : at + size], biomarkers, traces) for at in range(0, len(points), size)]
        measured = {
            name: (
                np.concatenate([part[name][0] for part, _ in parts]),
                np.concatenate([part[name][1] for part, _ in parts]),
            )
            for name in biomarkers
        }
        return measured, {
            name: Trace(time, np.concatenate([part[name] for _, part in parts]))
            for name, time in traces.items()
        }

    def _run(
        self, points: FloatArray, biomarkers: Sequence[str], traces: Mapping[str, FloatArray]
    ) -> tuple[dict[str, Measured], dict[str, FloatArray]]:
        protocol, n, length = self.protocol, len(points), self.last_beat_ms
        counts = counts_of(protocol.channels, self.dosing.parameters, points)
        own = np.column_stack([self.dosing.extend(points), counts])
        seed = [self.seed, protocol.model_dump_json(exclude={"replicates", "traces"})]
        cells_at = np.vstack(
            [np.column_stack([own, keys_of(points, *seed, k)]) for k in range(self._replicates)]
        )
        pacer, beats = self.pacer(cells_at, (), list(traces), self.tolerance), protocol.beats or 50
        window = min(protocol.window or 30, beats)
        cells, status = (
            pacer.pace(pacer.start(), np.full(beats - window, length)),
            np.full(len(cells_at), OK, object),
        )
        names = {name.removesuffix(SCATTER) for name in biomarkers}
        series: dict[str, list[FloatArray]] = {name: [] for name in {*names, "apd90"} - set(VARIABILITY)}
        for _ in range(window):
            cells, outcome = pacer.record(cells, length)
            status = np.where(status == OK, outcome.status, status)
            for name, values in series.items():
                values.append(outcome.measure(name))
        apd = np.column_stack(series["apd90"])
        found = {name: np.column_stack(values).mean(axis=1) for name, values in series.items()}
        found |= {"apd90_sd": apd.std(axis=1, ddof=1), "stv": np.abs(np.diff(apd)).mean(axis=1) / np.sqrt(2)}
        first = status.reshape(-1, n)[(status.reshape(-1, n) != OK).argmax(axis=0), np.arange(n)]
        measured = {}
        for name in biomarkers:
            each = found[name.removesuffix(SCATTER)].reshape(-1, n).T.copy()
            value = each.mean(axis=1)
            if name.endswith(SCATTER):
                value = each.std(axis=1, ddof=1) * np.sqrt(1 + 1 / self._replicates)
            measured[name] = (
                value,
                np.where(np.isfinite(value), OK, np.where(first == OK, NO_REPOLARISATION, first)),
            )
        probes = {
            name: self._probe(name).sample(outcome.sweep, cells_at, 0.0, at)[:n]
            for name, at in traces.items()
        }
        return measured, probes
