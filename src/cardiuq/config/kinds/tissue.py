"""`kind: tissue`: the monodomain equation, with any cell model."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Self

from pydantic import model_validator

from cardiuq.config.kinds import Kind, StudySimulator
from cardiuq.config.kinds.cell import ModelParameter, check_uses
from cardiuq.config.schema import StudySettings
from cardiuq.geometry.settings import FieldSettings
from cardiuq.tissue.settings import TissueSettings, TissueTarget


class TissueParameter(ModelParameter):
    """A parameter that may also act on the diffusivities, and in only part of the tissue."""

    region: str | None = None
    weight: FieldSettings | None = None
    """How fully it acts at each node, from 0 to 1."""

    @model_validator(mode="after")
    def _has_something_to_place(self) -> Self:
        if (self.region or self.weight) and not (self.scales or self.sets):
            raise ValueError("`region` and `weight` say where `scales` or `sets` acts. Add one of those.")
        return self

    def target(self) -> TissueTarget:
        return TissueTarget(**asdict(super().target()), region=self.region, weight=self.weight)


def build(study: StudySettings[TissueSettings, TissueParameter], folder: Path) -> StudySimulator:
    from cardiuq.tissue.simulator import TissueSimulator

    check_uses(study.parameters, study.simulator.protocols)
    targets = {name: parameter.target() for name, parameter in study.parameters.items()}
    return TissueSimulator(study.simulator, targets, study.wanted_outputs(), folder, study.seed)


KIND = Kind(TissueSettings, TissueParameter, build, thread_safe=True, one_at_a_time=True)
