"""The `tissue` simulator: a model, a geometry, protocols and parameters, checked against each other."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.cell.library import load_model
from cardiuq.cell.simulator import ENGINE_VERSION
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, under
from cardiuq.core.files import digest, file_digest
from cardiuq.core.launcher import available_cores
from cardiuq.core.runs import OK, Runs, Trace, as_points
from cardiuq.geometry.settings import FieldSettings
from cardiuq.tissue.bench import Bench, Setting
from cardiuq.tissue.checkpoint import Checkpoints
from cardiuq.tissue.constants import Constants
from cardiuq.tissue.launch import Teams
from cardiuq.tissue.measure import Measured
from cardiuq.tissue.outputs import ECG_UNIT, Catalogue, Output
from cardiuq.tissue.prepace import Prepacer
from cardiuq.tissue.preparation import Preparation
from cardiuq.tissue.protocols import Plan, Thresholds
from cardiuq.tissue.settings import ONLY_HOW, TissueProtocol, TissueSettings, TissueTarget
from cardiuq.tissue.solver import SOLVER_VERSION
from cardiuq.tissue.variation import sources_of
lazy from cardiuq.tissue.maps import write_maps

# Raise this whenever a change to geometries or protocols alters results: stored runs are keyed by it.
PROTOCOLS_VERSION = 1
_STATES_PER_RANK = 20_000


class TissueSimulator:
    """Runs every protocol on each point. `targets` says what each parameter does, in column order.

    `time_refinement` divides the time step.
    """

    def __init__(
        self,
        settings: TissueSettings,
        targets: Mapping[str, TissueTarget] | None = None,
        outputs: Sequence[str] | None = None,
        folder: Path = Path(),
        seed: int = 1,
        time_refinement: int = 1,
    ) -> None:
        self.settings, self.targets, self.folder = settings, dict(targets or {}), folder.absolute()
        self.seed, self.time_refinement, self.parameters = seed, time_refinement, tuple(self.targets)
        self.model = load_model(settings, folder)
        self.preparation = Preparation(settings, folder)
        self._sources = [file_digest(path) for path in sources_of(settings, folder)]
        thresholds, protocols = (
            Thresholds.of(settings, self.model),
            settings.protocols or {"paced": TissueProtocol()},
        )
        self.benches = {name: self._bench(name, protocol, thresholds) for name, protocol in protocols.items()}
        self.baseline = next(iter(self.benches.values())).constants.baseline
        plans = {name: bench.plan for name, bench in self.benches.items()}
        self.catalogue = Catalogue(self.preparation, plans, self.model.range.unit)
        self._standard = {self.catalogue.name(output): output for output in self.catalogue.standard()}
        self._wanted = self._standard if outputs is None else dict(self._locate(outputs))
        self.outputs = tuple(self._wanted)
        self._traces = dict(self._name_traces())
        self._checkpoints: Path | None = None
        self._cores: int | None = None
        self._teams = Teams(settings.srun_mpi, self.recipe())

    @cached_property
    def ranks(self) -> int:
        """The ranks that a run uses, given the cores."""
        least = self.settings.min_nodes_per_rank or _STATES_PER_RANK // len(
            self.model.equations.named("state")
        )
        return int(np.clip(self.preparation.geometry.n_nodes // least, 1, self.settings.ranks))

    @cached_property
    def fingerprint(self) -> str:
        recipe, settings = self.recipe(), self.settings.model_dump(mode="json", exclude={*ONLY_HOW})
        # Later regions override earlier ones, and a digest ignores the order of keys.
        problem = [
            settings,
            list(self.settings.regions),
            recipe["targets"],
            self.model.fingerprint,
            self._sources,
        ]
        seed = self.seed if any(each.perturb for each in self.settings.protocols.values()) else None
        versions = [PROTOCOLS_VERSION, SOLVER_VERSION, ENGINE_VERSION]
        return digest(["tissue", versions, problem, seed, self.time_refinement])

    @property
    def units(self) -> dict[str, str]:
        return self._units(self._wanted)

    def recipe(self) -> dict[str, Any]:
        """Return the arguments as JSON, from which `from_recipe` makes the same simulator."""
        targets = [
            [name, asdict(target) | {"weight": target.weight and target.weight.model_dump()}]
            for name, target in self.targets.items()
        ]
        return {
            "settings": self.settings.model_dump(mode="json"),
            "targets": targets,
            "outputs": self.outputs,
            "folder": str(self.folder),
            "seed": self.seed,
            "time_refinement": self.time_refinement,
        }

    @classmethod
    def from_recipe(cls, recipe: Mapping[str, Any]) -> TissueSimulator:
        targets = {
            name: TissueTarget(**each | {"weight": each["weight"] and FieldSettings(**each["weight"])})
            for name, each in recipe["targets"]
        }
        settings, folder = TissueSettings(**recipe["settings"]), Path(recipe["folder"])
        return cls(settings, targets, recipe["outputs"], folder, recipe["seed"], recipe["time_refinement"])

    def checkpoint_in(self, folder: Path) -> None:
        """Have long runs save their progress there, and resume from it. A finished run leaves nothing."""
        self._checkpoints = folder.absolute()

    def limit_cores(self, cores: int | None) -> None:
        """Start no more ranks than this. By default it is this machine's cores, or in a Slurm job no limit.

        Ranks that share a core wait for each other at every step, and are far slower than one alone.
        """
        self._cores = cores

    def run(self, points: FloatArray, *, spare: bool = False) -> Runs:
        """Simulate (n_runs, n_parameters) points; see `cardiuq.core.runs.Simulator`."""
        points = as_points(points, len(self.parameters))
        answers = [self._ask("measure", point=point.tolist(), spare=spare) for point in points]
        names = tuple(dict.fromkeys([*self.outputs, *(name for each in answers for name in each["values"])]))
        values = [[each["values"].get(name, np.nan) for name in names] for each in answers]
        traces = {
            name: Trace(time, np.array([each["traces"].get(name, time * np.nan) for each in answers]))
            for name, (_, _, time) in self._traces.items()
        }
        return Runs(
            self.parameters,
            points,
            names,
            np.array(values, dtype=float).reshape(len(points), len(names)),
            np.array([each["status"] for each in answers], dtype=object),
            self._units({name: (self._standard | self._wanted)[name] for name in names}),
            traces,
        )

    def write_maps(self, point: FloatArray, path: Path, **filming: Any) -> None:
        """Write the maps and frames of one run to a netCDF file; see `cardiuq.tissue.maps.write_maps`."""
        self._ask("maps", point=np.asarray(point, dtype=float).tolist(), path=str(path.absolute()), **filming)

    def resolution(self, point: FloatArray) -> dict[str, float]:
        """Return the first protocol's `dt_ms` and `speed_ratio`, or nothing if it cannot be set up."""
        return self._ask("resolution", point=np.asarray(point, dtype=float).tolist())

    def answer(self, request: Mapping[str, Any], comm: Any = None) -> dict[str, Any]:
        """Do one run, on this process or on every rank of `comm`. Rank 0 has the answer."""
        arguments = dict(request)
        if arguments.pop("fingerprint") != self.fingerprint:
            raise InputError("A model or geometry file changed while the study ran. Run it again.")
        task, point, folder = (
            arguments.pop("task"),
            np.array(arguments.pop("point")),
            arguments.pop("checkpoints"),
        )
        checkpoints = Checkpoints(Path(folder), every_s=self.settings.checkpoint_s) if folder else None
        setting = Setting(comm, checkpoints, self.time_refinement)
        if task == "measure":
            return self._measure(point, setting, **arguments)
        if task == "resolution":
            return next(iter(self.benches.values())).resolution(point, setting)

        write_maps(
            self.benches, self.catalogue, dict(zip(self.parameters, point, strict=True)), setting, **arguments
        )
        return {}

    def _ask(self, task: str, **arguments: Any) -> dict[str, Any]:
        request = {"task": task, "fingerprint": self.fingerprint, **arguments}
        with self._checkpoint_folder([request, self.outputs]) as folder:
            request["checkpoints"] = folder and str(folder)
            cores = self._cores or (self.ranks if "SLURM_JOB_ID" in os.environ else available_cores())
            ranks = min(self.ranks, cores)
            return self.answer(request) if ranks == 1 else self._teams.ask(ranks, request)

    @contextmanager
    def _checkpoint_folder(self, key: object) -> Iterator[Path | None]:
        folder = self._checkpoints and self._checkpoints / digest(key)[:24]
        yield folder
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                folder.parent.rmdir()

    def _measure(self, point: FloatArray, setting: Setting, spare: bool) -> dict[str, Any]:
        measured: dict[Output, Measured] = {}
        traces: dict[tuple[str, str], list[float]] = {}
        for protocol, bench in self.benches.items():
            wanted = [output for output in self._wanted.values() if output.protocol == protocol]
            if wanted or bench.plan.protocol.traces:
                spares = [
                    output for output in self._standard.values() if spare and output.protocol == protocol
                ]
                findings = bench.run(point, wanted, spares, setting)
                measured |= findings.measured
                traces |= {(protocol, place): trace.tolist() for place, trace in findings.traces.items()}
        if not setting.is_root:
            return {}
        named = self._wanted | (self._standard if spare else {})
        statuses = (measured[output][1] for output in self._wanted.values())
        return {
            "values": {name: float(measured[each][0]) for name, each in named.items() if each in measured},
            "status": next((status for status in statuses if status != OK), OK),
            "traces": {name: traces[at[:2]] for name, at in self._traces.items() if at[:2] in traces},
        }

    def _bench(self, name: str, protocol: TissueProtocol, thresholds: Thresholds) -> Bench:
        constants, prepace = (
            Constants(self.model, self.preparation, self.targets, name),
            self.settings.prepace,
        )
        prepacer = (
            Prepacer(constants.model, prepace, constants.parameters(constants.baseline)) if prepace else None
        )
        plan = Plan(name, protocol, self.preparation, self.model)
        return Bench(self.preparation, plan, constants, thresholds, prepacer, self.seed)

    def _locate(self, outputs: Sequence[str]) -> Iterator[tuple[str, Output]]:
        for index, name in enumerate(outputs):
            with under("outputs", index):
                yield name, self.catalogue.locate(name)

    def _name_traces(self) -> Iterator[tuple[str, tuple[str, str, FloatArray]]]:
        kinds = dict.fromkeys(self.settings.probes, "voltage") | dict.fromkeys(
            self.settings.electrodes, "ecg"
        )
        for protocol, bench in self.benches.items():
            if (times := bench.trace_times) is None:
                continue
            if not kinds:
                key = ("simulator", "protocols", protocol, "traces")
                raise InputError("Traces are of `probes` and `electrodes`. Add some.", key=key)
            for place, kind in kinds.items():
                if (name := self.catalogue.label(protocol, place, kind)) in self.parameters:
                    raise InputError(
                        f"{name!r} is the name of a trace. Choose another.", key=("parameters", name)
                    )
                yield name, (protocol, place, times)

    def _units(self, outputs: Mapping[str, Output]) -> dict[str, str]:
        units = {name: self._unit_of(target) for name, target in self.targets.items()}
        units |= {
            name: "1" for each in self.settings.coefficients().values() for name in each if name in units
        }
        units |= {name: self.catalogue.unit(output) for name, output in outputs.items()}
        units |= {name: ECG_UNIT if name.endswith(".ecg") else self.model.range.unit for name in self._traces}
        return {name: unit for name, unit in units.items() if unit}

    def _unit_of(self, target: TissueTarget) -> str:
        if target.mode == "scales" or not target.names:
            return "1" * bool(target.names)
        if variable := self.model.equations.variables.get(self.model.own_name(target.names[0])):
            return variable.unit
        return "1" if target.names[0] == "tissue.seed" else "mm^2/ms"
