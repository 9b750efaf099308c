"""The `clamp` simulator: a current, protocols and parameters, checked against each other."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cardiuq.cell.drug import Dosing, position_of
from cardiuq.cell.planning import baseline_point, protocol_changes
from cardiuq.cell.recorded_traces import read_samples, recorded_from, sample_grid
from cardiuq.cell.settings import Target
from cardiuq.cell.simulator import ENGINE_VERSION
from cardiuq.clamp.command import commands
from cardiuq.clamp.current import Current, load_clamped
from cardiuq.clamp.experiment import AT, Experiment, Rig
from cardiuq.clamp.settings import ClampProtocol, ClampSettings
from cardiuq.compiler.gating import find_current
from cardiuq.compiler.model import CellModel, Change
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest, under
from cardiuq.core.files import digest
from cardiuq.core.runs import NOT_FINITE, OK, Runs, Trace, as_points

# Raise this whenever a change to the clamp alters results: stored runs are keyed by it.
CLAMP_VERSION = 1
RATE_OUT_OF_RANGE, NO_FIT = "rate_out_of_range", "no_fit"
_MOST_SHOWN = 2000


def clamped_model(settings: ClampSettings, folder: Path) -> CellModel:
    """Return the model with the simulator's own `sets`."""
    model = load_clamped(settings, folder)
    for name in settings.sets:
        model.require_changeable(model.own_name(name), ("simulator", "sets", name))
    for index, name in enumerate(settings.hold):
        if name not in (states := model.equations.named("state")):
            raise InputError(
                f"There is no state {name!r}. {suggest(name, states)}", key=("simulator", "hold", index)
            )
    return model.changed(
        [Change(model.own_name(name), "sets", value) for name, value in settings.sets.items()]
    )


class ClampSimulator:
    """Runs every protocol on each point. `targets` says what each parameter does, in column order."""

    def __init__(
        self,
        settings: ClampSettings,
        targets: Mapping[str, Target] | None = None,
        outputs: Sequence[str] | None = None,
        folder: Path = Path(),
        seed: int = 1,
    ) -> None:
        self.settings, self.model = settings, (model := clamped_model(settings, folder))
        self.current = find_current(model, settings.current, ("simulator", "current"))
        self._targets = {
            name: replace(target, names=tuple(map(model.own_name, target.names)))
            for name, target in (targets or {}).items()
        }
        self.parameters, self.baseline = tuple(self._targets), baseline_point(model, self._targets)
        self.tracers = {
            name: self._plan(name, each, folder, seed) for name, each in settings.protocols.items()
        }
        standard = [
            self._label(name, each) for name, tracer in self.tracers.items() for each in tracer.standard
        ]
        self._wanted = {name: self._locate(name, index) for index, name in enumerate(outputs or standard)}
        self.outputs = tuple(self._wanted)
        self._strides = {name: 1 for name, protocol in settings.protocols.items() if protocol.traces}

    @cached_property
    def _identity(self) -> str:
        sampled = [
            [*(part for each in tracer.steps for part in (each.length_ms, each.middle_mv)), *tracer.times]
            + ([tracer.recorded.values] if tracer.recorded else [])
            for tracer in self.tracers.values()
        ]
        arrays = [digest(array.tobytes()) for each in sampled for array in each]
        rigs = [
            [each.rig.current.model.fingerprint, each.rig.channels and each.rig.seed]
            for each in self.tracers.values()
        ]
        return digest([CLAMP_VERSION, ENGINE_VERSION, self.settings.model_dump(mode="json"), rigs, arrays])

    @property
    def fingerprint(self) -> str:
        return digest(["clamp", self._identity, self.parameters, self.baseline.tolist(), self._strides])

    @property
    def units(self) -> dict[str, str]:
        variables = self.model.equations.variables
        units = {
            name: "1" if target.mode == "scales" else variables[target.names[0]].unit
            for name, target in self._targets.items()
            if target.names
        }
        units |= {name: self.tracers[protocol].units[own] for name, (protocol, own) in self._wanted.items()}
        units |= {self._label(name, "current"): self.tracers[name].unit for name in self._strides}
        return {name: unit for name, unit in units.items() if unit}

    def with_voltage_traces(self) -> ClampSimulator:
        """Return a simulator that keeps each protocol's current, thinned to what a figure can show."""
        traced = copy(self)
        traced._strides = {name: -(-len(each.time_ms) // _MOST_SHOWN) for name, each in self.tracers.items()}
        return traced

    def run(self, points: FloatArray, *, spare: bool = False) -> Runs:
        """Simulate (n_runs, n_parameters) points; see `cardiuq.core.runs.Simulator`."""
        points = as_points(points, len(self.parameters))
        values, status = np.empty((len(points), len(self.outputs))), np.full(len(points), OK, dtype=object)
        for protocol, tracer in reversed(self.tracers.items()) if len(points) else ():
            columns = {k: own for k, (at, own) in enumerate(self._wanted.values()) if at == protocol}
            found = tracer.measure(points, list(columns.values()))
            for k, own in reversed(columns.items()):
                values[:, k], is_fitted = (
                    found[own],
                    own.partition(AT)[0] in ("tau", "tau_rise", "v_half", "slope"),
                )
                status[~np.isfinite(found[own])] = NO_FIT if is_fitted else NOT_FINITE
            if columns and (status != OK).any():
                status[~tracer.rig.allows(points)] = RATE_OUT_OF_RANGE
        traces = {self._label(name, "current"): self._trace(name, points) for name in self._strides}
        return Runs(self.parameters, points, self.outputs, values, status, self.units, traces)

    def _trace(self, name: str, points: FloatArray) -> Trace:
        tracer, shown = self.tracers[name], slice(None, None, self._strides[name])
        blocks = np.array_split(points, len(points) // 64 + 1)
        return Trace(tracer.time_ms[shown], np.vstack([tracer.signals(block)[:, shown] for block in blocks]))

    def _plan(self, name: str, protocol: ClampProtocol, folder: Path, seed: int) -> Experiment:
        key, settings, names = ("simulator", "protocols", name), self.settings, list(self._targets)
        dosing = Dosing(protocol.drug, names)
        changes = [
            *protocol_changes(self.model, protocol, self._targets, key),
            *dosing.changes(self.model, (*key, "drug")),
        ]
        artefacts = tuple(
            str(position_of(by, names, (*key, *place))) if isinstance(by, str) else by
            for place, by in protocol.artefacts.items()
        )
        current = Current(
            self.model.changed(changes), self.current, len(names) + len(dosing), settings.hold, artefacts
        )
        rig = Rig(
            current, dosing, self.baseline, settings.rate_limits or None, protocol.channels, (seed, name)
        )
        with under(*key):
            own, recording, values = commands(protocol, folder), protocol.recording, None
            with under("channels"):
                rig.noise  # noqa: B018  (building it checks the current)
            with under(*["recording"] * bool(recording)):
                if recording and recording.file:
                    unit = self.model.equations.variables[self.current].unit
                    sweeps = read_samples(recording, folder, unit, [command.length_ms for command in own])
                    times, values = [each for each, _ in sweeps], np.concatenate([each for _, each in sweeps])
                else:
                    times = [
                        sample_grid(each.length_ms, (recording and recording.dt) or protocol.dt)
                        for each in own
                    ]
                experiment = Experiment(rig, protocol, own, times, settings.max_step)
                experiment.steps  # noqa: B018  (this refuses too many)
                if not recording:
                    return experiment
                baseline = dict(zip(names, self.baseline.tolist(), strict=True))
                recorded = recorded_from(
                    recording, values, experiment.masked, experiment.signals, baseline, rig.seed
                )
                return replace(experiment, recorded=recorded)

    def _label(self, protocol: str, name: str) -> str:
        return name if len(self.settings.protocols) == 1 else f"{protocol}.{name}"

    def _locate(self, output: str, index: int) -> tuple[str, str]:
        known = {
            self._label(name, own): (name, own) for name, each in self.tracers.items() for own in each.units
        }
        known |= {f"{name}.{own}": (name, own) for name, own in known.values()}
        if output in known:
            return known[output]
        listing = f"The outputs are {', '.join(list(known)[:20])}{', ...' * (len(known) > 20)}."
        raise InputError(
            f"There is no output {output!r}. {suggest(output, known, listing)}", key=("outputs", index)
        )
