"""What the Snakefile needs to know of a study: its files, its batches and what makes each stale."""

from __future__ import annotations

import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import cardiuq
from cardiuq.config.document import LocatedError
from cardiuq.config.schema import parse_settings
from cardiuq.core.files import digest
from cardiuq.store.json_files import read_json
from cardiuq.store.layout import AUDIT, Layout
from cardiuq.store.spec import Spec
from cardiuq.study.folder import ResultsFolder
from cardiuq.study.study import Study, load_study

LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "llvmlite", "myokit", "xarray", "snakemake")


@dataclass
class Plan:
    layout: Layout
    spec: Spec
    _lock: IO[bytes] | None = field(default=None, init=False)

    @property
    def folder(self) -> ResultsFolder:
        return ResultsFolder(self.layout)

    @property
    def max_waves(self) -> int:
        return self.spec.settings["history_matching"]["max_waves"]

    def stamp(self, scope: str) -> Path:
        return self.layout.stamp(scope, self.spec.keys[scope])

    def receipts(self, part: str, cores: int) -> list[Path]:
        """Return one receipt for each job that simulates a part. No result depends on their number."""
        settings = parse_settings(self.spec.settings)
        most = settings.kind().fixed_batches(settings.simulator) or max(self._n_runs(part) // 8, 1)
        jobs = min(cores, most)
        return [self.layout.receipt(part, f"{job}of{jobs}") for job in range(1, jobs + 1)]

    def last_wave(self, decision: Callable[[str], Path]) -> int:
        """Follow the waves' decisions to the end. `decision` may raise if one has not been made yet."""
        for wave in range(1, self.max_waves + 1):
            if read_json(decision(f"{wave:02}"))["verdict"] != "continue":
                break
        return wave

    def is_empty(self, wave: int) -> bool:
        return read_json(self.layout.decision(wave))["verdict"] == "empty"

    def begin(self) -> None:
        """Take the folder for as long as this process lives, clear what is stale, and freeze the study."""
        self._lock = self.folder.locked()
        self.folder.remove_stale(self.spec.keys)
        self.folder.remove_waves_after(self.max_waves)
        self.spec.write(self.layout)

    def _n_runs(self, part: str) -> int:
        return self.spec.settings["history_matching"]["audit_runs" if part == AUDIT else "runs_per_wave"]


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
    plan = Plan(results_layout(path, out), _freeze(study))
    plan.folder.require_ours()
    return plan


def frozen_plan(path: Path, out: Path | None) -> Plan:
    """Return the plan that the run under way began with."""
    layout = results_layout(path, out)
    return Plan(layout, Spec.read(layout))


def _freeze(study: Study) -> Spec:
    simulator, settings = study.simulator, study.settings.model_dump(mode="json")
    software = {"cardiuq": cardiuq.__version__, "python": platform.python_version()}
    software |= {name: version(name) for name in LIBRARIES}
    software["platform"] = f"{platform.system()} {platform.machine()}"
    return Spec(
        study=str(study.path.absolute()),
        settings=settings,
        fingerprint=simulator.fingerprint,
        outputs=list(simulator.outputs),
        units=dict(simulator.units),
        baseline=simulator.baseline.tolist(),
        has_voltage=hasattr(simulator, "with_voltage_traces"),
        keys=_keys(study, settings),
        software=software,
    )


def _keys(study: Study, settings: dict[str, Any]) -> dict[str, str]:
    simulator, matching = study.simulator, settings["history_matching"]
    causes = {
        "first_wave": [
            settings["seed"],
            list(settings["parameters"].items()),
            settings["simulator"],
            [simulator.fingerprint, simulator.outputs, dict(simulator.units)],
            [matching["runs_per_wave"], matching["design"]],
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
