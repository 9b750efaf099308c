"""What the Snakefile needs to know of a study: its files and what makes each stale."""

from __future__ import annotations

import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cardiuq
from cardiuq.config.document import LocatedError
from cardiuq.core.files import digest, require_space
from cardiuq.store.data_files import current_fingerprint
from cardiuq.store.json_files import read_json
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study.driver import Driver, DriverRecord
from cardiuq.study.folder import ResultsFolder
from cardiuq.study.study import Study, load_study
from cardiuq.study.supplied import describe_import, edited_part

LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "llvmlite", "myokit", "xarray", "snakemake")
VECTOR_BATCH = 64
"""Runs enough to keep a vectorised simulator's lanes full."""


@dataclass
class Plan:
    layout: Layout
    spec: Spec
    _driver: Driver | None = field(default=None, init=False)

    @property
    def folder(self) -> ResultsFolder:
        return ResultsFolder(self.layout)

    def stamp(self, scope: str) -> Path:
        return self.layout.stamp(scope, self.spec.keys[scope])

    def last_wave(self, decision: Callable[[str], Path]) -> int:
        """Follow the waves' decisions to the end. `decision` may raise if one has not been made yet."""
        for wave in range(1, self.spec.max_waves + 1):
            if read_json(decision(f"{wave:02}"))["verdict"] != "continue":
                break
        return wave

    def is_empty(self, wave: int) -> bool:
        return read_json(self.layout.decision(wave))["verdict"] == "empty"

    def prepare(self) -> None:
        """Before jobs are planned, let a killed driver's jobs end, and remove what cannot be trusted."""
        if self.layout.lock.exists() or self.layout.spec.exists():
            self._driver = Driver.take(self.layout)
            self.folder.remove_scratch()
            self.folder.remove_damaged()
            self.folder.remove_false_receipts(self.spec)
            if self.spec.is_offline and (part := edited_part(self.layout, self.spec)):
                self.folder.remove_from(part)

    def begin(self, record: DriverRecord) -> None:
        """Take the folder for as long as this process lives, clear what is stale, and freeze the study."""
        self._driver = self._driver or Driver.take(self.layout)
        require_space(self.layout.root)
        self.layout.refusal.unlink(missing_ok=True)
        self.layout.request.unlink(missing_ok=True)
        self.folder.remove_stale(self.spec.keys)
        self.folder.remove_waves_after(self.spec.max_waves)
        self.spec.write(self.layout)
        record.write(self.layout)


def results_layout(study: Path, out: Path | None) -> Layout:
    return Layout(out or Path("results") / study.stem)


def load_plan(path: Path, out: Path | None) -> Plan:
    """Check a study and its results folder. Nothing is written."""
    study = load_study(path)
    if study.settings.history_matching is None:
        raise LocatedError(
            f"{study.path}: It names no analysis to run. Add `history_matching: {{}}`, "
            "or use `cardiuq simulate` to run the simulator alone."
        )
    layout = results_layout(path, out)
    plan = Plan(layout, _freeze(study, layout))
    plan.folder.require_ours()
    return plan


def frozen_plan(path: Path, out: Path | None) -> Plan:
    """Return the plan that the run under way began with."""
    layout = results_layout(path, out)
    return Plan(layout, Spec.read(layout))


def _freeze(study: Study, layout: Layout) -> Spec:
    simulator, settings = study.simulator, study.settings.model_dump(mode="json")
    software = {"cardiuq": cardiuq.__version__, "python": platform.python_version()}
    software |= {name: version(name) for name in LIBRARIES}
    software["platform"] = f"{platform.system()} {platform.machine()}"
    kind, section = study.settings.kind(), study.settings.simulator
    traced = simulator.with_voltage_traces() if hasattr(simulator, "with_voltage_traces") else None
    imported = describe_import(study)
    fingerprint = current_fingerprint(layout.store, simulator.fingerprint, study.folder.resolve())
    return Spec(
        study=str(study.path.absolute()),
        settings=settings,
        fingerprint=fingerprint,
        built_fingerprint=simulator.fingerprint,
        outputs=list(simulator.outputs),
        units=dict(simulator.units),
        baseline=simulator.baseline.tolist(),
        has_voltage=traced is not None,
        keys=_keys(study, settings, [fingerprint, imported]),
        software=software,
        traces_fingerprint=traced.fingerprint if traced else None,
        calls=kind.fixed_batches(section),
        least_batch=1 if kind.one_at_a_time or kind.fixed_batches(section) else VECTOR_BATCH,
        ranks=kind.ranks(section),
        time_limit_s=kind.time_limit_s(section),
        imported=imported,
    )


def _keys(study: Study, settings: dict[str, Any], sources: list[Any]) -> dict[str, str]:
    simulator, matching = study.simulator, settings["history_matching"]
    causes = {
        "first_wave": [
            settings["seed"],
            list(settings["parameters"].items()),
            settings["simulator"],
            [simulator.outputs, dict(simulator.units)],
            [matching["runs_per_wave"], matching["design"]],
            sources,
            _code("core", "design", "calibrate", "store", "study"),
        ],
        "waves": [
            list(settings["observations"].items()),
            {name: value for name, value in matching.items() if name != "max_waves"},
            _code("gp", "emulate"),
        ],
        "ending": matching["max_waves"],
        "report": [study.path.name, _code("report")],
    }
    return {scope: digest(list(causes.values())[: i + 1])[:16] for i, scope in enumerate(causes)}


def _code(*packages: str) -> list[str]:
    """Digest the stages' own source, since Snakemake cannot see that it has changed."""
    root = Path(cardiuq.__file__).parent
    files = [file for package in packages for file in sorted((root / package).rglob("*.*"))]
    return [digest(file.read_bytes()) for file in files if file.suffix in (".py", ".html")]
