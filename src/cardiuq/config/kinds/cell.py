"""`kind: cell`: a CellML or mmt model of one cell."""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from cardiuq.cell.drug import position_of
from cardiuq.cell.settings import CellSettings, Target
from cardiuq.config.kinds import Kind, StudySimulator
from cardiuq.config.parameters import Parameter
from cardiuq.config.schema import StudySettings
from cardiuq.core.errors import InputError
lazy from cardiuq.cell.simulator import CellSimulator

ONE_TARGET = (
    "Give exactly one of `scales` and `sets`, unless a protocol names this parameter. "
    "`cardiuq inspect MODEL` lists the constants."
)
Names = str | Annotated[list[str], Field(min_length=1)]


class ModelParameter(Parameter):
    """A parameter that acts on a model's constants or initial states."""

    scales: Names | None = None
    """What the parameter multiplies."""
    sets: Names | None = None
    """What the parameter replaces, in the model file's own unit."""

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if self.scales is not None and self.sets is not None:
            raise ValueError(ONE_TARGET)
        return self

    def target(self) -> Target:
        names = self.scales if self.sets is None else self.sets
        if names is None:
            return Target("sets", (), float(self.distribution().quantile(np.array(0.5))))
        return Target(
            "sets" if self.scales is None else "scales", (names,) if isinstance(names, str) else tuple(names)
        )


def check_uses(parameters: Mapping[str, ModelParameter], protocols: Mapping[str, Any]) -> None:
    """Refuse a parameter that acts on nothing, or could make a drug's curve meaningless.

    Each protocol has `named_parameters`, as `cardiuq.cell.settings.Protocol` does.
    """
    uses = [(*use, title) for title, protocol in protocols.items() for use in protocol.named_parameters()]
    for name, key, title in uses:
        position_of(name, list(parameters), ("simulator", "protocols", title, *key))
        if key[0] == "drug" and parameters[name].distribution().quantile(np.array(0.0)) < 0:
            raise InputError(
                f"A drug's {key[-1]} cannot be negative. Choose a log prior, or set `low`.",
                key=("parameters", name),
            )
    for name, parameter in parameters.items():
        if not parameter.target().names and name not in (use[0] for use in uses):
            raise InputError(ONE_TARGET, key=("parameters", name))


def targets_of(parameters: Mapping[str, ModelParameter], traces: Container[str]) -> dict[str, Target]:
    """Return what each parameter does. None may have the name of a trace."""
    for name in parameters:
        if name in traces:
            raise InputError(f"{name!r} is the name of a trace. Choose another.", key=("parameters", name))
    return {name: parameter.target() for name, parameter in parameters.items()}


def build(study: StudySettings[CellSettings, ModelParameter], folder: Path) -> StudySimulator:
    protocols = study.simulator.protocols
    traces = [
        "voltage",
        *(name for each in protocols.values() if each.traces for name in each.traces.variables),
    ]
    if len(protocols) > 1:
        traces = [f"{protocol}.{name}" for protocol in protocols for name in traces]
    targets = targets_of(study.parameters, traces)
    return CellSimulator(study.simulator, targets, study.wanted_outputs(), folder, study.seed)


KIND = Kind(
    CellSettings,
    ModelParameter,
    build,
    thread_safe=True,
    check=lambda study: check_uses(study.parameters, study.simulator.protocols),
)
