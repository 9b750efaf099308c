"""Observations simulated from a truth, so that a study can be tried where the answer is known."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.config.patient import SyntheticSection
from cardiuq.config.posterior import PredictionSection
from cardiuq.config.schema import parse_settings
from cardiuq.config.validation import validate
from cardiuq.core.cache import cached_arrays
from cardiuq.core.errors import InputError, suggest, under
from cardiuq.core.runs import OK
from cardiuq.core.seeds import stream
from cardiuq.study.study import Study

NAME = "synthetic"
_TRIES = 20
_KEPT = ("seed", "simulator", "parameters", "correlations", "outputs")


def complete_synthetic(content: dict[str, Any], path: Path) -> None:
    """Fill in the whole truth, the observations, and the validation of a prediction under other protocols."""
    with under(NAME):
        section = validate(SyntheticSection, content[NAME])
        if content.get("observations"):
            raise InputError("This makes the `observations`. Remove one of the two.")
    study = Study(path, parse_settings({key: content[key] for key in _KEPT if key in content}), path.parent)
    if study.settings.simulator.kind == "offline":
        raise InputError("You run this simulator yourself, so simulate the truth too.", key=(NAME,))
    for name in sorted(set(section.truth) - set(study.space.names)):
        hint = suggest(name, study.space.names, "Remove it.")
        raise InputError(f"There is no parameter {name!r}. {hint}", key=(NAME, "truth", name))
    truth, values = _run_truth(study, section, section.truth)
    content[NAME] = section.model_dump() | {"truth": truth}
    content["observations"] = _observed(values, section, "observations")
    given = content.get("prediction")
    if (
        isinstance(given, dict)
        and not given.get("validation")
        and (given.get("protocols") or given.get("simulator"))
    ):
        with under("prediction"):
            variant = validate(PredictionSection, given)
        values = _run_truth(study.varied(variant, "prediction"), section, truth)[1]
        given["validation"] = _observed(values, section, "validation")


def _run_truth(
    study: Study, section: SyntheticSection, known: Mapping[str, float]
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the truth and its outputs. A draw whose run fails could not be observed, so is redrawn."""
    simulator, names = study.simulator, study.space.names
    for drawn in study.space.sample(_TRIES, stream(section.seed, NAME))[
        : _TRIES if set(names) - set(known) else 1
    ]:
        truth = {name: known.get(name, _rounded(value)) for name, value in zip(names, drawn, strict=True)}
        point = np.array([list(truth.values())])

        def run(point: Any = point) -> dict[str, Any]:
            [runs] = study.run_in_blocks(point, 1)
            return {"values": runs.select(simulator.outputs).values[0], "status": str(runs.status[0])}

        # A function or program may read files that its fingerprint does not yet know of.
        is_whole = study.settings.simulator.kind == "tissue"
        found = (
            cached_arrays(NAME, [simulator.fingerprint, simulator.outputs, point], run) if is_whole else run()
        )
        if found["status"] == OK:
            return truth, dict(zip(simulator.outputs, found["values"].tolist(), strict=True))
    raise InputError(f"At the truth, the run ends in {found['status']}. Give another `truth`.", key=(NAME,))


def _observed(values: Mapping[str, float], section: SyntheticSection, purpose: str) -> dict[str, Any]:
    entries = {}
    for name, value in values.items():
        sd = section.sd.get(name) if isinstance(section.sd, dict) else section.sd
        if sd is None:
            raise InputError(f"{name} has no standard deviation. Add one.", key=(NAME, "sd"))
        entries[name] = {
            "value": _rounded(value + sd * stream(section.seed, purpose, name).normal()),
            "sd": sd,
        }
    return entries


def _rounded(value: float) -> float:
    return float(f"{value:.10g}")
