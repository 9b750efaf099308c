"""Prediction from a posterior: as stages of the workflow, and as a call in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cardiuq.config.document import locating
from cardiuq.config.observations import observations_of
from cardiuq.config.posterior import PredictionSection
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.runs import Runs, concatenate
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study.calibration import CALIBRATION, PREDICTION, Model, models_of
from cardiuq.study.loops import conclude, is_costly
from cardiuq.study.study import Study
from cardiuq.study.tally import write_design
lazy from cardiuq.calibrate.bayes.result import Analysis
lazy from cardiuq.calibrate.predict.decisions import ANY_FAILURE
lazy from cardiuq.calibrate.predict.prediction import analyse, check, prediction_points
lazy from cardiuq.cell.experiment import FAILURES
lazy from cardiuq.store.posterior_files import read_result, write_result
lazy from cardiuq.store.results import Results
lazy from cardiuq.study.draft import Draft

COSTLY_PREDICTION_RUNS = 150
NUMERICAL_RUNS = {"cell": 16, "clamp": 16, "tissue": 1}
_OPPOSITES = (("sets", "scales"), ("scales", "sets"))


@dataclass(frozen=True)
class Predictor:
    """The study's `prediction`, made with one model."""

    model: Model

    @property
    def section(self) -> PredictionSection:
        return getattr(self.model.whole.settings, PREDICTION)

    @property
    def same_outputs(self) -> bool:
        """Whether a name means what it did in calibration."""
        return self.section.simulator is None and self.section.protocols is None

    @property
    def study(self) -> Study:
        return self.model.predicting

    @property
    def runs(self) -> int:
        """The most draws that are simulated."""
        draws = 1 if self.model.settings.method == "optimise" else self.model.settings.predictive_draws
        return min(draws, self.section.runs or (COSTLY_PREDICTION_RUNS if is_costly(self.study) else draws))

    def check(self) -> None:
        outputs, kind = self.study.simulator.outputs, self.study.settings.simulator.kind
        with locating(self.study.path, PREDICTION, "validation"):
            validation = observations_of(self.section.validation)
        with locating(self.study.path, PREDICTION):
            check(self.section, outputs, validation, self.model.observations.outputs * self.same_outputs)
            for name, entry in (self.section.parameters or {}).items():
                before = self.model.study.settings.parameters.get(name)
                if entry and before and set(entry) & {"prior", "low", "high", "mean", "sd"}:
                    raise InputError(
                        f"{name} comes from the posterior. Remove its prior here.", key=("parameters", name)
                    )
                if entry and before and any(entry.get(a) and getattr(before, b, None) for a, b in _OPPOSITES):
                    raise InputError(
                        "A multiplier cannot become a value, nor a value a multiplier. Keep to `scales` or "
                        "`sets`.",
                        key=("parameters", name),
                    )
            if kind == "cell":
                _check_statuses(self.section)

    def design(self, calibration: Analysis) -> FloatArray:
        return prediction_points(calibration, self.study.space, self.study.settings.seed)[: self.runs]

    def analyse(self, calibration: Analysis, runs: Runs) -> Analysis:
        with locating(self.study.path, PREDICTION):
            return analyse(
                calibration,
                self.study.space,
                runs,
                self.section,
                observations_of(self.section.validation),
                numerical=self._numerical(runs),
                same_outputs=self.same_outputs,
                seed=self.study.settings.seed,
            )

    def _numerical(self, runs: Runs) -> FloatArray | None:
        """Return the mean squared error of the solver for each output, if the simulator can be refined."""
        settings, asked = self.study.settings, self.section.numerical_runs
        kind = settings.simulator.kind
        best = np.argsort(np.isnan(runs.values).sum(axis=1), kind="stable")
        runs = runs.take(best[: NUMERICAL_RUNS.get(kind, 0) if asked is None else asked])
        if kind not in NUMERICAL_RUNS or not len(runs):
            return None
        if kind == "tissue":
            errors = self.study.numerical_error(dict(zip(runs.parameters, runs.points.T, strict=True)))[
                "error"
            ].values
        else:
            errors = runs.values - self.study.refined.simulator.run(runs.points).values
        return np.ma.masked_invalid(errors**2).mean(axis=0).filled(np.nan)

    def draft(self, draft: Draft, simulator: str | None, summary: list[Any]) -> None:
        layout, name = draft.layout, self.model.name
        part, posterior = layout.prediction_part(name), layout.root / layout.posterior_name(name)
        arguments = [name] if name else []
        draft.part(part, f"the prediction of {name}" if name else "the prediction", self.runs, simulator)
        draft.step(
            "design_prediction", *arguments, inputs=[posterior], outputs=[layout.design(part)], local=True
        )
        draft.step(
            "predict",
            *arguments,
            inputs=[posterior, layout.runs(part)],
            outputs=[layout.root / layout.prediction_name(name), *summary],
            ranks=self.study.ranks,
        )


def _check_statuses(section: PredictionSection) -> None:
    """A misspelt status would have a probability of zero."""
    known = [ANY_FAILURE, *FAILURES]
    for name, event in section.events.items():
        for status in sorted(set(event.status) - set(known)):
            hint = suggest(status, known, f"The statuses are {', '.join(known)}.")
            raise InputError(f"No run of a cell ends in {status!r}. {hint}", key=("events", name, "status"))


def check_section(study: Study, name: str) -> None:
    for model in models_of(study):
        Predictor(model).check()


def predict_in_memory(
    study: Study, calibration: Analysis, changes: Mapping[str, Any], cores: int | None
) -> Analysis:
    study = study.with_section(CALIBRATION, {}).with_section(PREDICTION, changes)
    predictor = Predictor(Model(study))
    predictor.check()
    runs = concatenate(list(predictor.study.run_in_blocks(predictor.design(calibration), cores)))
    return predictor.analyse(calibration, runs)


def draft_prediction(draft: Draft) -> None:
    predictor = Predictor(Model(draft.study))
    draft.follow(CALIBRATION)
    simulator = draft.simulator(predictor.study)
    draft.scope(PREDICTION, [draft.simulator_causes(simulator), predictor.section.model_dump_json()])
    predictor.draft(draft, simulator, [draft.layout.summary_of(PREDICTION)])


def design_prediction(layout: Layout, name: str | None = None) -> None:
    predictor = Predictor(Model.frozen(layout, name))
    points = predictor.design(read_result(layout.root / layout.posterior_name(name)))
    write_design(layout.design(layout.prediction_part(name)), predictor.study.space.names, points)


def predict(layout: Layout, name: str | None = None) -> None:
    runs = Results(layout, Spec.read(layout)).runs(layout.prediction_part(name))
    calibration = read_result(layout.root / layout.posterior_name(name))
    analysis = Predictor(Model.frozen(layout, name)).analyse(calibration, runs)
    write_result(layout.root / layout.prediction_name(name), analysis)
    if not name:
        conclude(layout, PREDICTION, analysis.summary)
