"""`kind: tissue`: the monodomain equation, with any cell model."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from cardiuq.config.kinds import Kind, StudySimulator
from cardiuq.config.kinds.cell import ModelParameter, check_uses
from cardiuq.config.schema import StudySettings
from cardiuq.config.validation import validate
from cardiuq.core.errors import InputError, under
from cardiuq.core.tables import read_table
from cardiuq.geometry.settings import FieldSettings
from cardiuq.tissue.settings import TissueSettings, TissueTarget
lazy from cardiuq.tissue.simulator import TissueSimulator

_ATRIAL = ("alpha", "beta")


class TissueParameter(ModelParameter):
    """A parameter that may also act on the diffusivities, and in only part of the tissue."""

    region: str | None = None
    """The one in which it acts."""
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
    coefficients = study.simulator.coefficients()
    for name, own in coefficients.items():
        if not set(own) & set(study.parameters) and study.simulator.fields.get(name):
            raise InputError(
                f"No parameter is a coefficient of this field. Add {own[0]} and the rest, or remove it.",
                key=("simulator", "fields", name),
            )
        for each in (
            each for each in own if each in study.parameters and study.parameters[each].target().names
        ):
            raise InputError(
                f"This is a coefficient of {name}. Give it only a prior.", key=("parameters", each)
            )
    taken = {each for own in coefficients.values() for each in own}
    check_uses(
        {name: each for name, each in study.parameters.items() if name not in taken},
        study.simulator.protocols,
    )
    targets = {name: parameter.target() for name, parameter in study.parameters.items()}
    return TissueSimulator(study.simulator, targets, study.wanted_outputs(), folder, study.seed)


def complete(content: dict[str, Any], folder: Path) -> None:
    """Read any table of probes, put each for `*` in outputs, and make parameters of all coefficients."""
    simulator = content["simulator"]
    if isinstance(simulator.get("probes"), str):
        with under("simulator", "probes"):
            simulator["probes"] = read_probes(folder / simulator["probes"])
    with under("simulator"):
        settings = validate(TissueSettings, simulator)
    for section in (content, *content.values()):
        if isinstance(section, dict) and isinstance(section.get("outputs"), list) and settings.probes:
            section["outputs"] = [
                name.replace("*", probe) if "*" in str(name) else name
                for name in section["outputs"]
                for probe in (settings.probes if isinstance(name, str) and "*" in name else [""])
            ]
    if (names := settings.coefficients()) and isinstance(given := content.get("parameters") or {}, dict):
        added = [name for own in names.values() for name in own if name not in given]
        content["parameters"] = given | {name: {"prior": "normal", "mean": 0, "sd": 1} for name in added}


def read_probes(path: Path) -> dict[str, Any]:
    table = read_table(path, ("name", *"xyz", *_ATRIAL))
    names = table.text("name")
    for row in (row for row, name in enumerate(names) if name in names[:row]):
        raise InputError(f"{table.where(row, 'name')}: {names[row]!r} is listed twice. List it once.")
    if any(each in table for each in _ATRIAL) and "x" not in table:
        return {name: {"uac": row} for name, row in zip(names, table.matrix(_ATRIAL).tolist(), strict=True)}
    axes = "xyz"[: 3 if "z" in table else 2 if "y" in table else 1]
    return dict(zip(names, table.matrix(axes).tolist(), strict=True))


KIND = Kind(TissueSettings, TissueParameter, build, complete=complete, thread_safe=True, one_at_a_time=True)
