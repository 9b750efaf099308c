"""`kind: clamp`: one current under voltage clamp."""

from pathlib import Path
from typing import Any

from cardiuq.clamp.settings import ClampSettings
from cardiuq.config.kinds import Kind, StudySimulator
from cardiuq.config.kinds.cell import ModelParameter, check_uses, targets_of
from cardiuq.config.schema import StudySettings
from cardiuq.config.validation import validate
from cardiuq.core.errors import InputError, under
lazy from cardiuq.clamp.priors import default_prior
lazy from cardiuq.clamp.simulator import ClampSimulator, clamped_model
lazy from cardiuq.compiler.gating import find_current


def complete(content: dict[str, Any], folder: Path) -> None:
    """Give the default prior to each parameter that only names the constant that it `sets`."""
    parameters = content.get("parameters")
    entries = parameters.items() if isinstance(parameters, dict) else ()
    bare = {name: entry for name, entry in entries if isinstance(entry, dict) and list(entry) == ["sets"]}
    if not bare:
        return

    with under("simulator"):
        settings = validate(ClampSettings, content["simulator"])
    model = clamped_model(settings, folder)
    current = find_current(model, settings.current, ("simulator", "current"))
    for name, entry in bare.items():
        constant = model.own_name(str(entry["sets"]))
        model.require_changeable(constant, ("parameters", name, "sets"))
        if not (prior := default_prior(model, current, constant)):
            raise InputError(
                f"{constant} is no conductance, nor A or B in a rate A exp(B V), so it has no default. "
                "Give it a `prior`.",
                key=("parameters", name),
            )
        entry |= {key: value if key == "prior" else float(f"{value:.6g}") for key, value in prior.items()}


def build(study: StudySettings[ClampSettings, ModelParameter], folder: Path) -> StudySimulator:
    traces = [name for name in study.parameters if name.rpartition(".")[2] == "current"]
    targets = targets_of(study.parameters, traces)
    return ClampSimulator(study.simulator, targets, study.wanted_outputs(), folder, study.seed)


KIND = Kind(
    ClampSettings,
    ModelParameter,
    build,
    thread_safe=True,
    check=lambda study: check_uses(study.parameters, study.simulator.protocols),
    complete=complete,
)
