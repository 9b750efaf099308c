"""The frozen study that jobs work from, so that editing the study file never disturbs one under way."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from cardiuq.core.errors import InputError
from cardiuq.store.json_files import read_json, write_json
from cardiuq.store.layout import AUDIT, Layout


@dataclass(frozen=True)
class Spec:
    study: str
    """The study file's absolute path."""
    settings: dict[str, Any]
    """The study file's content, with every default filled in and any table of observations read in."""
    fingerprint: str
    """The simulator's."""
    outputs: list[str]
    units: dict[str, str]
    """Of the parameters and outputs whose unit is known."""
    baseline: list[float]
    """The point at which a cell model is as published; otherwise the priors' medians."""
    has_voltage: bool
    """Whether the simulator can record action potentials."""
    keys: dict[str, str]
    """For each scope of files, a digest of all that decides them."""
    software: dict[str, str]
    """Versions of Python, cardiuq and the libraries that bear on results, and the platform."""
    built_fingerprint: str | None = None
    """The simulator's own. `fingerprint` moves on from it when a file that it opens is edited."""
    traces_fingerprint: str | None = None
    """That of the simulator which records action potentials."""
    calls: int | None = None
    """How many calls of the simulator a design is always cut into, if that is fixed."""
    least_batch: int = 1
    """The fewest runs that make good use of a call."""
    ranks: int = 1
    """The cores that one run takes."""
    time_limit_s: float | None = None
    """After this the simulator itself ends a run."""
    imported: dict[str, Any] | None = None
    """If wave 1 is imported: its `fingerprint`, the count of runs `added`, and an `account` in words."""

    @classmethod
    def read(cls, layout: Layout) -> Spec:
        if not layout.spec.is_file():
            raise InputError(
                f"{layout.root}: No study has been started in this folder. "
                "`cardiuq run STUDY.yaml` writes to results/STUDY."
            )
        return cls(**read_json(layout.spec))

    @property
    def max_waves(self) -> int:
        return self.settings["history_matching"]["max_waves"]

    @property
    def is_offline(self) -> bool:
        """Whether the user runs the simulator, so that no job does."""
        return self.settings["simulator"]["kind"] == "offline"

    def n_runs(self, part: str) -> int:
        if self.imported and part == Layout.part(1):
            return self.imported["added"]
        return self.settings["history_matching"]["audit_runs" if part == AUDIT else "runs_per_wave"]

    def write(self, layout: Layout) -> None:
        write_json(layout.spec, asdict(self))
