"""What a user needs to know of a model to write a study."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cardiuq.cell.planning import default_protocol, plan
from cardiuq.cell.settings import CellSettings, Protocol, Stimulus, Target
from cardiuq.compiler.model import CellModel
from cardiuq.core.errors import InputError

_CONDUCTANCE = re.compile(r"[gGP]_?(?i:bar_?|max_?)?(?i:(na|k|ca|to|f|x|s|l|b|p)\w*)?")
_TIME_CONSTANT = re.compile(r"tau\w*", re.IGNORECASE)
_MAX_STARTER_PARAMETERS = 8


@dataclass(frozen=True)
class Starter:
    """A protocol as a study file would have it, and constants worth scaling, the most influential first."""

    protocol: dict[str, Any]
    constants: list[str]


def describe(model: CellModel, *, clamped: bool = False) -> str:
    """Return what was found in the model, then its states and constants."""
    unit = model.equations.variables[model.voltage.variable].unit or "no unit"
    reported = "mV" if model.range.unit == "mV" else "its own normalised scale"
    declared = "" if model.equations.time_unit_ms else " (the file gives none)"
    found = {
        "voltage": f"{model.voltage.variable} [{unit}], reported in {reported}",
        "stimulus": "none under a clamp" if clamped else _stimulus_text(model),
        "calcium": model.calcium or "not found; simulator.calcium can name it",
        "time": f"in units of {model.time_unit_ms:g} ms{declared}",
    }
    lines = [model.name, *(f"  {role:9} {text}" for role, text in found.items())]
    width = max(map(len, model.values))
    for title, kind in (("States, with their initial values", "state"), ("Constants", "constant")):
        lines += ["", title]
        lines += [
            f"  {name:{width}} {model.values[name]:>13.7g} {variable.unit:10} {variable.description}".rstrip()
            for name, variable in model.equations.named(kind).items()
        ]
    return "\n".join(lines)


def _stimulus_text(model: CellModel) -> str:
    own, rate = model.stimulus, model.stimulus_rate()
    if own.irregular:
        return f"{own.variable}, which is not one rectangular pulse; a protocol must give its own"
    if own.pulse is None or rate == 0:
        return "none; the model beats by itself, or a protocol gives one"
    every = f", every {own.pulse.period:g} ms" if own.pulse.period else ""
    return f"{own.variable}: {rate:.4g} {model.range.unit}/ms for {own.pulse.duration:g} ms{every}"


def starter(model: CellModel) -> Starter:
    """Find a protocol under which the model beats normally, and the conductances that matter most."""
    names = [name for name in _scalable(model) if _CONDUCTANCE.fullmatch(name.rpartition(".")[2])]
    if len(names) < 3:
        names += [name for name in _scalable(model) if _TIME_CONSTANT.fullmatch(name.rpartition(".")[2])]
    names = (names or _scalable(model))[:64]
    targets = {name: Target("scales", (name,)) for name in names}
    points = np.vstack([np.ones(len(names)), 1 + 0.1 * np.eye(len(names))])
    for protocol in _protocols(model):
        experiment = plan(model, "paced", protocol, targets, CellSettings(model=model.name).tolerance)
        measured, _ = experiment.run(points, ["apd90", "apd50", "amplitude", "dvdt_max"], {})
        values = np.column_stack([values for values, _ in measured.values()])
        if np.isfinite(values[0]).all():
            effect = np.nan_to_num(np.abs(values[1:] / values[0] - 1).max(axis=1))
            chosen = [names[i] for i in np.argsort(-effect, kind="stable") if effect[i] > 1e-3]
            return Starter(
                protocol.model_dump(exclude_defaults=True), (chosen or names)[:_MAX_STARTER_PARAMETERS]
            )
    raise InputError(
        f"{model.name} gives no normal action potential with its own stimulus, a standard one, or none. "
        f"Check what `cardiuq inspect {model.name}` finds, and write the study by hand."
    )


def _scalable(model: CellModel) -> list[str]:
    """Return the non-zero constants that the equations use, except those computed from a conductance."""
    equations = model.equations
    used = equations.cone(state.rate for state in equations.named("state").values())
    constants = {
        name: c.term
        for name, c in equations.named("constant").items()
        if c.term in used and model.values[name]
    }
    main = {term for name, term in constants.items() if _CONDUCTANCE.fullmatch(name.rpartition(".")[2])}
    return [name for name, term in constants.items() if not main & (equations.cone([term]) - {term})]


def _protocols(model: CellModel) -> Iterator[Protocol]:
    cycle_length = default_protocol(model).cycle_length
    if model.stimulus_rate():
        yield Protocol(cycle_length=cycle_length, beats=20)
    yield Protocol(spontaneous=True)
    for charge in (0.4, 0.6):
        stimulus = Stimulus(amplitude=charge * model.range.span, duration=1.0)
        yield Protocol(cycle_length=1000.0, beats=20, stimulus=stimulus)
