"""Comparison of a study's model with its rivals, as stages of the workflow."""

from cardiuq.config.document import locating
from cardiuq.config.observations import observations_of
from cardiuq.core.errors import InputError
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study.calibration import CALIBRATION, COMPARISON, PREDICTION, Model, models_of
from cardiuq.study.loops import CODE, conclude
from cardiuq.study.prediction import Predictor
from cardiuq.study.study import Study
lazy from cardiuq.calibrate.predict import comparison
lazy from cardiuq.calibrate.predict.comparison import check
lazy from cardiuq.store.posterior_files import write_result
lazy from cardiuq.store.results import Results
lazy from cardiuq.study.draft import Draft


def check_section(study: Study, name: str) -> None:
    section, prediction = getattr(study.settings, name), study.settings.prediction
    with locating(study.path, COMPARISON):
        check(section, [section.name, *section.models], validated=bool(prediction and prediction.validation))
        if prediction and prediction.simulator is not None:
            raise InputError("Each model predicts with its own simulator. Remove `prediction.simulator`.")
        for model in models_of(study):
            has_evidence = model.settings.method == "mcmc" and model.settings.likelihood.power == 1
            if section.weights == "evidence" and not has_evidence:
                raise InputError(
                    "Only mcmc with a power of 1 gives the evidence. Use that, or `weights: validation` or "
                    "`equal`.",
                    key=("weights",),
                )


def draft_comparison(draft: Draft) -> None:
    """The rivals' posteriors outlast a change to the prediction, and their predictions one to the weights."""
    layout, settings, rivals = draft.layout, draft.study.settings, list(models_of(draft.study))[1:]
    simulators = [draft.simulator(model.study, label=model.name) for model in rivals]
    causes = [[model.name, model.causes(draft, each)] for model, each in zip(rivals, simulators, strict=True)]
    draft.scope("rival_posteriors", causes, CODE)
    for model, simulator in zip(rivals, simulators, strict=True):
        model.task().draft(draft, simulator, "calibrate_rival", str(model.name))
    predictors = list(map(Predictor, rivals)) if settings.prediction else []
    simulators = [draft.simulator(each.study, label=f"{each.model.name}, predicting") for each in predictors]
    asked = settings.prediction.model_dump_json() if settings.prediction else None
    draft.scope("rival_predictions", [asked, *map(draft.simulator_causes, simulators)])
    for predictor, simulator in zip(predictors, simulators, strict=True):
        predictor.draft(draft, simulator, [])
    draft.follow(PREDICTION if predictors else CALIBRATION)
    draft.scope(COMPARISON, draft.spec.settings[COMPARISON])
    files = [layout.posterior_name(each.name) for each in models_of(draft.study)]
    files += [layout.prediction_name(each.name) for each in models_of(draft.study) if predictors]
    outputs = [layout.result(COMPARISON), layout.summary_of(COMPARISON)]
    draft.step("compare", inputs=[layout.root / name for name in files], outputs=outputs, local=True)


def calibrate_rival(layout: Layout, name: str, number: str | None = None) -> None:
    Model.frozen(layout, name).task().advance(layout, number)


def compare(layout: Layout) -> None:
    results = Results(layout, spec := Spec.read(layout))
    settings = Study.frozen(spec).settings
    with locating(Study.frozen(spec).path, COMPARISON):
        analysis = comparison.compare(
            results.calibrations,
            settings.comparison,
            predictions=results.predictions if settings.prediction else None,
            prediction=settings.prediction,
            validation=observations_of(settings.prediction.validation if settings.prediction else {}),
            seed=settings.seed,
        )
    write_result(layout.result(COMPARISON), analysis)
    conclude(layout, COMPARISON, analysis.summary)
