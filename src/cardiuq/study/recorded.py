"""Identifiability and protocol design, and the recordings that they and calibration fit."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from cardiuq.config.document import locating
from cardiuq.config.observations import observations_of
from cardiuq.core.errors import InputError
from cardiuq.study.loops import CODE, Task, advance_section, is_costly
from cardiuq.study.study import Study
lazy from cardiuq.calibrate.bayes.result import Analysis
lazy from cardiuq.calibrate.identify.analysis import sets_of
lazy from cardiuq.calibrate.identify.data import OBSERVATIONS, Scalars, Source
lazy from cardiuq.calibrate.identify.design import design, plan_of
lazy from cardiuq.study.draft import Draft

IDENTIFIABILITY, PROTOCOL_DESIGN = "identifiability", "protocol_design"


def sources_of(study: Study, simulator: Any = None) -> dict[str, Source]:
    """Return every recording by its protocol's name, and any observations as one more."""
    _require_determinism(study)
    tracers = getattr(study.simulator, "tracers", {})
    sources = {name: Source(each, each.recorded) for name, each in tracers.items() if each.recorded}
    if OBSERVATIONS in sources:
        raise InputError(f"A recorded protocol cannot be called {OBSERVATIONS}. Rename it.")
    if observations := observations_of(study.settings.observations):
        scalars = Scalars(simulator or study.simulator, observations, lambda: study.refined.simulator)
        sources[OBSERVATIONS] = Source(scalars, scalars.recorded)
    return sources


def _require_determinism(study: Study) -> None:
    for name, protocol in (getattr(study.settings.simulator, "protocols", None) or {}).items():
        if getattr(protocol, "channels", None):
            raise InputError(
                f"This follows slopes, and the `channels` of {name} open at random. Remove them, or use "
                "history matching on its summaries."
            )


def _identifiability(study: Study) -> Task:
    from cardiuq.calibrate.identify.analysis import identify

    settings, seed = study.settings.identifiability, study.settings.seed
    assert settings is not None
    if is_costly(study):
        raise InputError("This takes tens of thousands of runs, so it needs a cell, a clamp or a function.")
    searches = len(sets_of(settings, study.space, sources_of(study))) * (1 + settings.truths)

    def work(simulator: Any, journal: Any) -> Analysis:
        return identify(study.space, sources_of(study, simulator), settings, seed=seed, journal=journal)

    return Task.of_section(IDENTIFIABILITY, "identifiability", study, work, searches * settings.max_runs)


def _protocol_design(study: Study) -> Task:
    settings, seed = study.settings.protocol_design, study.settings.seed
    assert settings is not None
    tracers, is_clamp = getattr(study.simulator, "tracers", {}), study.settings.simulator.kind == "clamp"
    if not len(study.space):
        raise InputError("There is nothing to learn. Give at least one parameter a prior.")
    _require_determinism(study)
    plan = plan_of(settings, tracers, is_clamp=is_clamp)

    def work(simulator: Any, journal: Any) -> Analysis:
        return design(study.space, tracers, settings, is_clamp=is_clamp, seed=seed, journal=journal)

    trials = 4 * len(tracers) + (plan.settings.trials if plan else 0)
    return Task.of_section(
        PROTOCOL_DESIGN, "protocol design", study, work, trials * settings.draws * (len(study.space) + 1)
    )


def task_of(study: Study, name: str) -> Task:
    """Return either analysis, or refuse whatever can be known to be wrong with it."""
    with locating(study.path, name):
        return {IDENTIFIABILITY: _identifiability, PROTOCOL_DESIGN: _protocol_design}[name](study)


def in_memory(study: Study, name: str, changes: Mapping[str, Any], cores: int | None) -> Analysis:
    return task_of(study.with_section(name, changes), name).in_memory(cores)


def _draft(stage: str, draft: Draft) -> None:
    name, settings = draft.analysis, draft.spec.settings
    observed = list(settings["observations"].items()) * (name == IDENTIFIABILITY)
    own = getattr(draft.study.settings, name).model_dump_json()
    draft.scope(name, [draft.simulator_causes(None), observed, own], [*CODE, "cell", "clamp"])
    task_of(draft.study, name).draft(draft, None, stage, summary=[draft.layout.summary_of(name)])


check_section, _advance = task_of, partial(advance_section, task_of)
draft_identifiability, identify = partial(_draft, "identify"), partial(_advance, IDENTIFIABILITY)
draft_protocol_design, design_protocol = (
    partial(_draft, "design_protocol"),
    partial(_advance, PROTOCOL_DESIGN),
)
