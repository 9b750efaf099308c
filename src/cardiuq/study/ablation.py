"""Ablation plans: the same draws of the parameters, provoked under each plan and under none."""

from typing import Any

import numpy as np

from cardiuq.config.document import locating
from cardiuq.config.forward import MAKERS
from cardiuq.config.patient import NO_ABLATION, AblationSection
from cardiuq.config.schema import parse_settings
from cardiuq.config.validation import validate
from cardiuq.core.errors import InputError, under
from cardiuq.core.seeds import stream
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study.inputs import best_source, draws_from
from cardiuq.study.loops import conclude
from cardiuq.study.study import Study
from cardiuq.study.tally import write_design
from cardiuq.tissue.outputs import ANCHORS
from cardiuq.tissue.settings import TissueSettings
lazy from cardiuq.calibrate.bayes.result import Analysis
lazy from cardiuq.store.posterior_files import write_result
lazy from cardiuq.store.results import Results
lazy from cardiuq.study.draft import Draft
lazy from cardiuq.tissue.plans import compare

NAME = "ablation"


def _section(study: Study) -> AblationSection:
    return getattr(study.settings, NAME)


def _source(study: Study) -> str:
    source = _section(study).inputs or best_source(study.settings)
    if source in MAKERS and not getattr(study.settings, MAKERS[source]):
        raise InputError(f"There is no {source} without `{MAKERS[source]}`. Add it.", key=("inputs",))
    return source


def _part(plan: str) -> str:
    return f"{NAME}/{plan}"


def plans_of(study: Study) -> dict[str, Study]:
    """Return the study of each plan, after that of none. Probes are dropped, as a line may cross one."""
    study.tissue(NAME)
    section, content = _section(study), study.settings.model_dump(mode="json")
    simulator = content["simulator"] | {"probes": {}, "electrodes": {}}
    simulator["protocols"] = section.protocols or simulator["protocols"]
    scar = (
        simulator["scar"] if isinstance(simulator["scar"], list) else list(filter(None, [simulator["scar"]]))
    )
    with locating(study.path, NAME):
        protocols = validate(TissueSettings, simulator).protocols
        provoking = [name for name, protocol in protocols.items() if protocol.seeks_reentry]
        if not provoking or (section.protocols and len(provoking) < len(protocols)):
            raise InputError("Each protocol here needs a `burst` or a `cross_field`.", key=("protocols",))
    simulator["protocols"] = {name: simulator["protocols"][name] for name in provoking}
    outputs = [f"{name}.{each}" for name in provoking for each in ("sustained", *ANCHORS)]
    shared = {key: content[key] for key in ("seed", "parameters", "correlations")} | {"outputs": outputs}
    studies = {}
    for name, place in {NO_ABLATION: [], **section.plans}.items():
        lesions = [*(place if isinstance(place, list) else [place]), *scar]
        with locating(study.path, NAME):
            try:
                with under("simulator"):
                    validate(TissueSettings, simulator | {"scar": lesions or None})
                settings = parse_settings(shared | {"simulator": simulator | {"scar": lesions or None}})
                studies[name] = Study(study.path, settings, study.folder)
                vars(studies[name])["simulator"] = settings.kind().build(settings, study.folder)
            except InputError as error:
                error.key = _own_key(error.key, name, isinstance(place, list))
                raise
    return studies


def _own_key(key: tuple[Any, ...], plan: str, is_list: bool) -> tuple[Any, ...]:
    match key:
        case ("simulator", "scar", *rest):
            return ("plans", plan, *(rest if is_list else rest[1:]))
        case ("simulator", "protocols", *rest) if plan == NO_ABLATION:
            return ("protocols", *rest)
    return ("plans", plan) if plan != NO_ABLATION else ()


def check_section(study: Study, name: str) -> None:
    with locating(study.path, NAME):
        _source(study)
    plans_of(study)


def draft_ablation(draft: Draft) -> None:
    layout, section, source = draft.layout, _section(draft.study), _source(draft.study)
    if source in MAKERS:
        draft.follow(MAKERS[source])
    simulators = {name: draft.simulator(each, label=name) for name, each in plans_of(draft.study).items()}
    causes = [[name, draft.simulator_causes(each)] for name, each in simulators.items()]
    draft.scope(NAME, [causes, section.runs, source], ["tissue"])
    for name, simulator in simulators.items():
        draft.part(_part(name), f"the plan {name}", section.runs, simulator)
    draft.step("design_ablation", outputs=[layout.design(_part(name)) for name in simulators], local=True)
    inputs = [layout.runs(_part(name)) for name in simulators]
    draft.step("compare_plans", inputs=inputs, outputs=[layout.result(NAME), layout.summary_of(NAME)])


def design_ablation(layout: Layout) -> None:
    study = Study.frozen(spec := Spec.read(layout))
    section = _section(study)
    with locating(study.path, NAME):
        draws = draws_from(Results(layout, spec), _source(study), section.runs)
        if len(np.unique(draws, axis=0)) < section.runs and len(study.space):
            raise InputError(
                f"There are not {section.runs} different draws. Lower `runs`, or change `inputs`."
            )
    points = stream(study.settings.seed, NAME).permutation(
        np.unique(draws, axis=0) if len(study.space) else draws
    )
    for name in (NO_ABLATION, *section.plans):
        write_design(layout.design(_part(name)), study.space.names, points[: section.runs])


def compare_plans(layout: Layout) -> None:
    study = Study.frozen(spec := Spec.read(layout))
    tissues = {name: each.tissue(NAME).preparation for name, each in plans_of(study).items()}
    groups, summary = compare(tissues, {name: Results(layout, spec).runs(_part(name)) for name in tissues})
    analysis = Analysis.of(groups, summary | {"inputs": _source(study)}, {})
    write_result(layout.result(NAME), analysis)
    conclude(layout, NAME, analysis.summary)
