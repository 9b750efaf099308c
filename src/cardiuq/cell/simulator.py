"""The `cell` simulator: a model, protocols and parameters, checked against each other."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from cardiuq.cell.beat_by_beat import Beating
from cardiuq.cell.biomarkers import NO_ACTION_POTENTIAL
from cardiuq.cell.experiment import Measured, sample_times
from cardiuq.cell.library import load_model
from cardiuq.cell.pacing import SOLVER_FAILED
from cardiuq.cell.planning import baseline_point, default_protocol, plan
from cardiuq.cell.settings import CellSettings, Target
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest, under
from cardiuq.core.files import digest
from cardiuq.core.runs import OK, SCATTER, Runs, Trace, as_points
from cardiuq.core.signals import MISFITS
lazy from cardiuq.cell.following import Follower

# Raise this whenever a change to the solver or the biomarkers alters results: stored runs are keyed by it.
ENGINE_VERSION = 1
# Cells are simulated so many at a time, which bounds the memory that their dense output takes.
_CHUNK, _CHUNK_WITH_MUCH_OUTPUT = 1024, 128


class CellSimulator:
    """Runs every protocol on each point. `targets` says what each parameter does, in column order."""

    def __init__(
        self,
        settings: CellSettings,
        targets: Mapping[str, Target] | None = None,
        outputs: Sequence[str] | None = None,
        folder: Path = Path(),
        seed: int = 1,
    ) -> None:
        self.model = model = load_model(settings, folder)
        targets = {
            name: replace(target, names=tuple(map(model.own_name, target.names)))
            for name, target in (targets or {}).items()
        }
        self.parameters = tuple(targets)
        self.baseline = baseline_point(model, targets)
        protocols = settings.protocols or {"paced": default_protocol(model)}
        self._experiments = {
            name: plan(model, name, protocol, targets, settings.tolerance, seed)
            for name, protocol in protocols.items()
        }
        self.tracers = {
            name: self._follow(name, folder, seed) for name, each in protocols.items() if each.times
        }
        recorded = {
            name: digest(np.r_[each.time_ms, each.recorded.values].tobytes())
            for name, each in self.tracers.items()
            if each.recorded
        }
        self._identity = [
            (
                name,
                experiment.solver.model.fingerprint,
                experiment.protocol.model_dump(),
                experiment.tolerance,
                seed if experiment.protocol.channels else recorded.get(name),
            )
            for name, experiment in self._experiments.items()
        ]
        self._standard = self._locate_all(None)
        self._wanted = self._standard if outputs is None else self._locate_all(outputs)
        self._wanted = self._wanted | {
            name + SCATTER: (protocol, biomarker + SCATTER)
            for name, (protocol, biomarker) in self._wanted.items()
            if (protocols[protocol].replicates or 1) > 1 and not biomarker.endswith(SCATTER)
        }
        self.outputs = tuple(self._wanted)
        self._traces = {
            self._label(name, variable): (name, variable, sample_times(experiment.last_beat_ms, traces.dt))
            for name, experiment in self._experiments.items()
            if (traces := experiment.protocol.traces)
            for variable in traces.variables
        }
        self._parameter_units = {
            name: "1" if target.mode == "scales" else model.equations.variables[target.names[0]].unit
            for name, target in targets.items()
            if target.names
        }
        self._require_stimulus_if_silent(settings)

    @property
    def fingerprint(self) -> str:
        return digest(["cell", ENGINE_VERSION, self.parameters, self._identity, list(self._traces)])

    @property
    def units(self) -> dict[str, str]:
        return self._units(self._wanted)

    def with_voltage_traces(self) -> CellSimulator:
        """Return a simulator whose traces are each protocol's last action potential, named `voltage`."""
        traced = copy(self)
        traced._traces = {}
        for name in dict.fromkeys(protocol for protocol, _ in self._wanted.values()):
            length = min(self._experiments[name].last_beat_ms, 3000.0)
            times = sample_times(length, min(1.0, length / 500))
            traced._traces[self._label(name, "voltage")] = (name, self.model.voltage.variable, times)
        return traced

    def beat_by_beat(self, lengths_ms: FloatArray | None = None) -> Beating:
        """Return the outputs' protocol, to be continued one beat at a time."""
        protocols, biomarkers = zip(*self._wanted.values(), strict=True)
        if len(set(protocols)) > 1:
            raise InputError("These outputs are of different protocols. Keep to one.", key=("sd",))
        return Beating(self._experiments[protocols[0]], biomarkers, lengths_ms)

    def run(self, points: FloatArray, *, spare: bool = False) -> Runs:
        """Simulate (n_runs, n_parameters) points; see `cardiuq.core.runs.Simulator`."""
        points = as_points(points, len(self.parameters))
        used = {at[0] for at in self._wanted.values()} | {at[0] for at in self._traces.values()}
        columns = self._wanted | {name: at for name, at in self._standard.items() if spare and at[0] in used}
        n = len(points)
        traces = {name: Trace(time, np.empty((n, len(time)))) for name, (_, _, time) in self._traces.items()}
        status = np.empty(n, dtype=object)
        runs = Runs(
            self.parameters,
            points,
            tuple(columns),
            np.empty((n, len(columns))),
            status,
            self._units(columns),
            traces,
        )
        lengthy = traces or any(
            e.protocol.spontaneous or len(e.standard) > 20 for e in self._experiments.values()
        )
        size = _CHUNK_WITH_MUCH_OUTPUT if lengthy else _CHUNK
        for first in range(0, n, size):
            self._fill(runs.take(slice(first, first + size)), columns, used)
        return runs

    def _fill(self, runs: Runs, columns: Mapping[str, tuple[str, str]], used: set[str]) -> None:
        """Write the results into a view of the whole batch."""
        results = {
            name: self._measure(
                name,
                runs.points,
                [biomarker for protocol, biomarker in columns.values() if protocol == name],
                {variable: time for protocol, variable, time in self._traces.values() if protocol == name},
            )
            for name in used
        }
        runs.status[:] = OK
        for column, (output, (protocol, biomarker)) in reversed(list(enumerate(columns.items()))):
            runs.values[:, column], status = results[protocol][0][biomarker]
            if output in self._wanted:
                failed = np.isnan(runs.values[:, column])
                for name in set(status[failed]):
                    runs.status[failed & (status == name)] = name
        for name, (protocol, variable, _) in self._traces.items():
            runs.traces[name].values[:] = results[protocol][1][variable].values

    def _measure(
        self, protocol: str, points: FloatArray, biomarkers: Sequence[str], traces: Mapping[str, FloatArray]
    ) -> tuple[dict[str, Measured], dict[str, Trace]]:
        of_beat, tracer = [name for name in biomarkers if name not in MISFITS], self.tracers.get(protocol)
        measured, traced = (
            self._experiments[protocol].run(points, of_beat, traces) if of_beat or traces else ({}, {})
        )
        if tracer and tracer.recorded and len(of_beat) < len(biomarkers):
            misfits = tracer.recorded.misfits(tracer.sums(points, tracer.recorded))
            measured |= {
                name: (each, np.where(np.isfinite(each), OK, SOLVER_FAILED)) for name, each in misfits.items()
            }
        return measured, traced

    def _follow(self, protocol: str, folder: Path, seed: int) -> Follower:
        baseline = dict(zip(self.parameters, self.baseline.tolist(), strict=True))
        with under("simulator", "protocols", protocol, "recording"):
            return Follower.of(self._experiments[protocol], folder, baseline, (seed, protocol))

    def _label(self, protocol: str, name: str) -> str:
        return name if len(self._experiments) == 1 else f"{protocol}.{name}"

    def _locate_all(self, outputs: Sequence[str] | None) -> dict[str, tuple[str, str]]:
        """Return each output's protocol and biomarker."""
        if outputs is not None:
            return {output: self._locate(output, index) for index, output in enumerate(outputs)}
        experiments = self._experiments.items()
        return {self._label(name, marker): (name, marker) for name, e in experiments for marker in e.standard}

    def _locate(self, output: str, index: int) -> tuple[str, str]:
        protocol, _, biomarker = output.partition(".")
        if protocol not in self._experiments and len(self._experiments) == 1:
            protocol, biomarker = next(iter(self._experiments)), output
        if protocol in self._experiments and self._experiments[protocol].unit(biomarker) is not None:
            return protocol, biomarker
        known = [
            self._label(name, marker.replace("NN", "90"))
            for name, e in self._experiments.items()
            for marker in e.units
        ]
        if protocol not in self._experiments:
            hint = f"Write <protocol>.<biomarker>, where the protocols are {', '.join(self._experiments)}."
        elif biomarker.startswith(("ca_", "cad")) and not self.model.calcium:
            hint = "Name the cytosolic calcium with simulator.calcium."
        else:
            measures = [name for name in self._experiments[protocol].units if "_at_" not in name]
            hint = f"{suggest(output, known)} Protocol {protocol!r} measures {', '.join(measures)}.".strip()
        raise InputError(f"There is no output {output!r}. {hint}", key=("outputs", index))

    def _units(self, columns: Mapping[str, tuple[str, str]]) -> dict[str, str]:
        units = self._parameter_units | {
            output: self._experiments[protocol].unit(biomarker) or ""
            for output, (protocol, biomarker) in columns.items()
        }
        for name, (_, variable, _) in self._traces.items():
            is_voltage = variable == self.model.voltage.variable
            units[name] = (
                self.model.range.unit if is_voltage else self.model.equations.variables[variable].unit
            )
        return {name: unit for name, unit in units.items() if unit}

    def _require_stimulus_if_silent(self, settings: CellSettings) -> None:
        """A protocol with no stimulus is taken as spontaneous, which is wrong for a cell that never beats."""
        for name, experiment in self._experiments.items():
            asked = settings.protocols.get(name)
            if experiment.protocol.spontaneous and not (asked and asked.spontaneous):
                _, status = experiment.run(self.baseline[None], ["v_peak"], {})[0]["v_peak"]
                if status[0] == NO_ACTION_POTENTIAL:
                    raise InputError(
                        f"{self.model.name} has no stimulus and does not beat by itself. Give the protocol a "
                        "cycle_length and a stimulus, such as {amplitude: 40, duration: 1}.",
                        key=("simulator", "protocols", name),
                    )
