"""Given draws of the parameters: a history-matched region, a posterior or a table."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.config.forward import MAKERS, PropagationSection, Samples
from cardiuq.config.schema import ANALYSES, StudySettings
from cardiuq.config.validation import validate
from cardiuq.config.variants import suited
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.external.columns import read_columns
lazy from cardiuq.store.results import Results, open_results

NAME = "propagation"
USUAL_DRAWS = 10_000
"""What a plan assumes of a posterior, whose size is known only once it has converged."""
Draws = dict[str, FloatArray]


def given_names(
    settings: StudySettings, section: PropagationSection, among: Collection[str] | None = None
) -> list[str]:
    """Return the parameters that come from given draws. Of a region, only those `among` its own can."""
    for index, name in enumerate(section.from_prior):
        if name not in settings.parameters:
            hint = suggest(name, settings.parameters, "Add it to `parameters`.")
            raise InputError(f"There is no parameter {name!r}. {hint}", key=(NAME, "from_prior", index))
    names = [n for n in settings.parameters if n not in section.from_prior and (among is None or n in among)]
    if not names:
        raise InputError("No parameter comes from these inputs. Remove `inputs`.", key=(NAME, "inputs"))
    for index, entry in enumerate(settings.correlations):
        if len(set(entry.between) & set(names)) == 1:
            raise InputError(
                f"Only one of {' and '.join(entry.between)} comes from `propagation.inputs`, so they "
                "cannot be correlated. Take both from there, or both from the prior.",
                key=("correlations", index),
            )
    return names


def read_draws(source: Samples, folder: Path, names: Sequence[str]) -> Draws:
    try:
        if source.table is None:
            return region_draws(_finished_match(folder / str(source.results)), names)
        columns = read_columns(folder / source.table, names, ())
        _require_all(names, columns, columns.names, source.table)
        draws = columns.matrix(names)
    except InputError as error:
        raise InputError(str(error), key=(NAME, "inputs")) from None
    if len(draws) < 2:
        raise InputError(f"{source.table} needs a row for each of at least two draws.", key=(NAME, "inputs"))
    return dict(zip(names, draws.T, strict=True))


def region_draws(results: Results, names: Sequence[str]) -> Draws:
    """An empty region has no rows."""
    _require_all(names, results.space.names, results.space.names, f"The study in {results.layout.root}")
    return {name: np.empty(0) if results.nroy is None else results.nroy[name].values for name in names}


def own_draws(results: Results, source: str, names: Sequence[str]) -> Draws:
    """Return a study's own `region`, or its `posterior` with the chains end to end."""
    if source == "region":
        return region_draws(results, names)
    return {name: results.posterior[name].values.ravel() for name in names}


def best_source(settings: StudySettings) -> str:
    """Return the most informed draws that a study makes. An optimiser's one point is no posterior."""
    if settings.calibration and settings.calibration.method != "optimise":
        return "posterior"
    return "region" if settings.history_matching else "prior"


def draws_from(results: Results, source: str, count: int) -> FloatArray:
    """Return all of a study's own draws as (n_draws, n_parameters), or `count` from the prior."""
    space = results.space
    if source == "prior":
        return space.sample(count, stream(results.seed, "prior draws"))
    return np.column_stack(list(own_draws(results, source, space.names).values()))


def own_stand_in(study: StudySettings, own: StudySettings, section: PropagationSection) -> Draws:
    """Return rows in the shape of the draws that the study will make, so that runs can be counted."""
    maker = MAKERS[str(section.inputs)]
    if (making := getattr(study, maker)) is None:
        raise InputError(f"This study has no {section.inputs}. Add `{maker}`.", key=(NAME, "inputs"))
    if getattr(making, "method", None) == "optimise":
        raise InputError("An optimiser gives one point, and no posterior. Use mcmc.", key=(NAME, "inputs"))
    names = given_names(own, section, study.parameters)
    require_same_meaning(own, study.model_dump()["parameters"], names)
    return dict.fromkeys(
        names, np.linspace(1, 2, making.samples if section.inputs == "region" else USUAL_DRAWS)
    )


def require_same_meaning(settings: StudySettings, others: dict[str, Any], names: Sequence[str]) -> None:
    """Refuse to take a multiplier for a value, or a value for a multiplier."""
    for name in names:
        for ours, theirs in (("sets", "scales"), ("scales", "sets")):
            if getattr(settings.parameters[name], ours, None) and others[name].get(theirs):
                raise InputError(
                    f"Where it was drawn, {name} {theirs} a constant, but here it {ours} one. "
                    f"Use `{theirs}`, or list it in `from_prior`.",
                    key=(NAME, "inputs"),
                )


def matched_parameters(source: Samples, folder: Path) -> dict[str, Any]:
    try:
        return _finished_match(folder / str(source.results)).spec.settings["parameters"]
    except InputError as error:
        raise InputError(str(error), key=(NAME, "inputs")) from None


def with_prior_draws(space: ParameterSpace, draws: Draws, seed: int) -> FloatArray:
    """Return (n_draws, n_parameters) points in which the parameters that were not given follow the prior."""
    points = space.sample(len(next(iter(draws.values()))), stream(seed, NAME, "from_prior"))
    for name, column in draws.items():
        points[:, space.names.index(name)] = column
    return points


def complete_parameters(content: dict[str, Any], folder: Path) -> None:
    """Spare a study file from describing the parameters that `propagation.inputs` reads.

    With none of its own, it takes another study's. One without a prior gets a stand-in about the draws'
    median, which only places the baseline, so no other analysis may share that parameter.
    """
    section, simulator = content.get(NAME), content.get("simulator")
    if not (
        isinstance(section, dict) and isinstance(section.get("inputs"), dict) and isinstance(simulator, dict)
    ):
        return
    try:
        checked = validate(PropagationSection, section)
    except InputError as error:
        raise InputError(str(error), key=(NAME, *error.key)) from None
    source = checked.inputs
    assert isinstance(source, Samples)
    if source.results is not None and "parameters" not in content:
        matched = matched_parameters(source, folder)
        content["parameters"] = {name: suited(entry, simulator) for name, entry in matched.items()}
    shared = content.get("parameters")
    shared = shared if isinstance(shared, dict) else {}
    alone = not set(content) & set(ANALYSES) - {NAME}
    own = section.get("parameters") or {}
    for entries, names in ((shared, shared if alone else ()), (own, [n for n in own if n not in shared])):
        lacking = [
            name
            for name in names
            if isinstance(entries[name], dict)
            and "prior" not in entries[name]
            and name not in checked.from_prior
        ]
        for name, column in (read_draws(source, folder, lacking) if lacking else {}).items():
            entries[name] = _stand_in(column) | entries[name]


def _stand_in(column: FloatArray) -> dict[str, Any]:
    middle = float(np.median(column))
    if column.min() > 0:
        return {"prior": "loguniform", "low": middle / 2, "high": middle * 2}
    reach = middle - float(column.min())
    return {
        "prior": "uniform",
        "low": middle - reach,
        "high": middle + (reach or 1e-9 * abs(middle) or 1e-12),
    }


def _finished_match(folder: Path) -> Results:
    results = open_results(folder)
    if results.nroy is None:
        raise InputError(f"{folder}: Its region is empty, so there is nothing to propagate.")
    return results


def _require_all(names: Sequence[str], source: Any, known: Sequence[str], title: str) -> None:
    for name in names:
        if name not in source:
            hint = suggest(
                name, set(known) - set(names), "To draw it from its prior, list it in `from_prior`."
            )
            raise InputError(f"{title} has no draws of {name!r}. {hint}")
