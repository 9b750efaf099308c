"""Populations, the hierarchical model and assimilation: the analyses of a table of cells or beats."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from cardiuq.config.document import locating
from cardiuq.config.posterior import CYCLE_LENGTH, Spread
from cardiuq.core.arrays import FloatArray
from cardiuq.core.copula import correlation_matrix
from cardiuq.core.errors import InputError
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.study.loops import CODE, Task, advance_section, with_emulator
from cardiuq.study.study import Study
lazy from cardiuq.calibrate.assimilate import filters
lazy from cardiuq.calibrate.population import hierarchy, members
lazy from cardiuq.core.priors import Normal
lazy from cardiuq.study.draft import Draft

POPULATION, HIERARCHICAL, ASSIMILATION = "population", "hierarchical", "assimilation"


def _population(whole: Study) -> Task:
    section, seed = whole.settings.population, whole.settings.seed
    assert section is not None
    cells = _cells_like(section.spread, seed) if section.spread else _arrays(section.cells)
    if not (cells or section.ranges):
        raise InputError("There is nothing to match. Give `cells`, `spread` or `ranges`.")
    study = _study(whole, POPULATION, [*cells, *section.ranges])
    settings = with_emulator(section, study)
    members.check(settings, cells, study.simulator.outputs)

    def work(simulator: Any, journal: Any) -> Any:
        return members.populate(simulator, study.space, cells, settings, seed=seed, journal=journal)

    return Task.of_section(
        POPULATION, "population", study, work, settings.max_runs, settings.emulator, [settings.size]
    )


def _hierarchical(whole: Study) -> Task:
    section, seed = whole.settings.hierarchical, whole.settings.seed
    assert section is not None
    study, cells = _study(whole, HIERARCHICAL, list(section.sd)), _arrays(section.cells)
    settings = with_emulator(section, study)
    hierarchy.check(settings, cells, study.simulator.outputs)

    def work(simulator: Any, journal: Any) -> Any:
        return hierarchy.calibrate_cells(simulator, study.space, cells, settings, seed=seed, journal=journal)

    return Task.of_section(
        HIERARCHICAL, "hierarchical model", study, work, settings.max_runs, settings.emulator
    )


def _assimilation(whole: Study) -> Task:
    section, seed = whole.settings.assimilation, whole.settings.seed
    assert section is not None
    study, beats = _study(whole, ASSIMILATION, list(section.sd)), _arrays(section.beats)
    kind, dynamics = study.settings.simulator.kind, None
    if kind == "offline":
        raise InputError(
            "A filter runs the simulator at every beat, so it cannot be one that you run yourself."
        )
    lengths = None if CYCLE_LENGTH in section.sd else beats.pop(CYCLE_LENGTH, None)
    if kind == "cell":
        beating = study.simulator.beat_by_beat(lengths)  # type: ignore[attr-defined]
        dynamics = filters.Dynamics(study.simulator.outputs, beating.advance)
    elif lengths is not None:
        raise InputError(
            f"Only `kind: cell` can follow a {CYCLE_LENGTH}. Remove that column.", key=("beats",)
        )
    filters.check(section, study.space, beats, study.simulator.outputs)

    def work(simulator: Any, journal: Any) -> Any:
        return filters.assimilate(
            dynamics or simulator, study.space, beats, section, seed=seed, journal=journal
        )

    return Task.of_section(ASSIMILATION, "assimilation", study, work, 0)


_TASKS: dict[str, Callable[[Study], Task]] = {
    POPULATION: _population,
    HIERARCHICAL: _hierarchical,
    ASSIMILATION: _assimilation,
}


def task_of(study: Study, name: str) -> Task:
    """Return one of the three analyses, or refuse whatever can be known to be wrong with it."""
    with locating(study.path, name):
        return _TASKS[name](study)


def _study(whole: Study, name: str, measured: list[str]) -> Study:
    """Return the study as a section sees it, with the measured outputs before any others that it names."""
    section = getattr(whole.settings, name)
    outputs = list(dict.fromkeys([*measured, *(section.outputs or ())]))
    study = whole.varied(section.model_copy(update={"outputs": outputs}), name)
    if not len(study.space):
        raise InputError("There is nothing to calibrate. Give at least one parameter a prior.")
    return study


def _arrays(columns: Mapping[str, list[float | None]]) -> dict[str, FloatArray]:
    return {name: np.array(column, dtype=float) for name, column in columns.items()}


def _cells_like(spread: Spread, seed: int) -> dict[str, FloatArray]:
    """Return normally distributed cells that have exactly these means, sds and correlations."""
    names = list(spread.outputs)
    if spread.cells < 2 * len(names):
        raise InputError(
            f"{len(names)} outputs need at least {2 * len(names)} cells.", key=("spread", "cells")
        )
    try:
        matrix = correlation_matrix(names, spread.correlations)
        ParameterSpace(dict.fromkeys(names, Normal(0, 1)), matrix)
    except InputError as error:
        message = str(error).replace("`parameters`", "`outputs`").replace("parameter", "output")
        raise InputError(message, key=("spread", *error.key)) from None
    scores = stream(seed, "spread").normal(size=(spread.cells, len(names)))
    scores -= scores.mean(axis=0)
    scores = np.linalg.solve(np.linalg.cholesky(scores.T @ scores / (spread.cells - 1)), scores.T)
    scores = scores if matrix is None else np.linalg.cholesky(matrix) @ scores
    return {
        name: each.mean + each.sd * row
        for (name, each), row in zip(spread.outputs.items(), scores, strict=True)
    }


def _draft(stage: str, draft: Draft) -> None:
    name = draft.analysis
    task = task_of(draft.study, name)
    simulator = draft.simulator(task.study)
    causes = [draft.simulator_causes(simulator), getattr(draft.study.settings, name).model_dump_json()]
    draft.scope(name, causes, [*CODE, *["cell"] * (name == ASSIMILATION)])
    task.draft(draft, simulator, stage, summary=[draft.layout.summary_of(name)])


check_section, _advance = task_of, partial(advance_section, task_of)
draft_population, populate = partial(_draft, "populate"), partial(_advance, POPULATION)
draft_hierarchical, calibrate_cells = partial(_draft, "calibrate_cells"), partial(_advance, HIERARCHICAL)
draft_assimilation, assimilate = partial(_draft, "assimilate"), partial(_advance, ASSIMILATION)
