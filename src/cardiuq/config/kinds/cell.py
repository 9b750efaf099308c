"""`kind: cell`: a CellML or mmt model of one cell."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from cardiuq.cell.settings import CellSettings, Target
from cardiuq.config.kinds import Kind, StudySimulator
from cardiuq.config.parameters import Parameter
from cardiuq.config.schema import StudySettings
from cardiuq.core.errors import InputError

Names = str | Annotated[list[str], Field(min_length=1)]


class ModelParameter(Parameter):
    """A parameter that acts on a model's constants or initial states."""

    scales: Names | None = None
    """What the parameter multiplies."""
    sets: Names | None = None
    """What the parameter replaces, in the model file's own unit."""

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.scales is None) == (self.sets is None):
            raise ValueError(
                "Give exactly one of `scales` and `sets`. `cardiuq inspect MODEL` lists the constants."
            )
        return self

    def target(self) -> Target:
        names = self.scales or self.sets or ""
        listed = (names,) if isinstance(names, str) else tuple(names)
        return Target("sets" if self.scales is None else "scales", listed)


def build(study: StudySettings[CellSettings, ModelParameter], folder: Path) -> StudySimulator:
    from cardiuq.cell.simulator import CellSimulator

    protocols = study.simulator.protocols
    traces = [
        "voltage",
        *(name for each in protocols.values() if each.traces for name in each.traces.variables),
    ]
    if len(protocols) > 1:
        traces = [f"{protocol}.{name}" for protocol in protocols for name in traces]
    for name in study.parameters:
        if name in traces:
            raise InputError(f"{name!r} is the name of a trace. Choose another.", key=("parameters", name))
    targets = {name: parameter.target() for name, parameter in study.parameters.items()}
    return CellSimulator(study.simulator, targets, study.wanted_outputs(), folder)


KIND = Kind(CellSettings, ModelParameter, build, thread_safe=True)
