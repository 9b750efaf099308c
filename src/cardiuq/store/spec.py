"""The frozen study that jobs work from, so that editing the study file never disturbs one under way."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from cardiuq.core.errors import InputError
from cardiuq.store.json_files import read_json, write_json
from cardiuq.store.layout import Layout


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

    @classmethod
    def read(cls, layout: Layout) -> Spec:
        if not layout.spec.is_file():
            raise InputError(
                f"{layout.root}: No study has been started in this folder. "
                "`cardiuq run STUDY.yaml` writes to results/STUDY."
            )
        return cls(**read_json(layout.spec))

    def write(self, layout: Layout) -> None:
        write_json(layout.spec, asdict(self))
