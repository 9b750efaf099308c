"""Calibration, prediction and comparison of a study: as stages of the workflow, and as calls in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cardiuq.config.document import locating
from cardiuq.config.observations import observations_of
from cardiuq.config.posterior import CalibrationSection, PredictionSection
from cardiuq.config.validation import validate
from cardiuq.config.variants import Variant
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, Key, suggest
from cardiuq.core.observations import Observations
from cardiuq.core.runs import SCATTER, Runs, concatenate
from cardiuq.core.seeds import stream
from cardiuq.design.cube import latin_hypercube
from cardiuq.store.layout import AUDIT, Layout
from cardiuq.store.spec import Spec
from cardiuq.study.loops import CODE, Task, conclude, is_costly, with_emulator
from cardiuq.study.recorded import sources_of
from cardiuq.study.study import Study
from cardiuq.study.tally import write_design

if TYPE_CHECKING:
    from cardiuq.calibrate.bayes.result import Analysis
    from cardiuq.study.draft import Draft

CALIBRATION, PREDICTION, COMPARISON = "calibration", "prediction", "comparison"
_CHEAP = f"{CALIBRATION}/cheap"
COSTLY_PREDICTION_RUNS = 150
NUMERICAL_RUNS = {"cell": 16, "clamp": 16, "tissue": 1}


@dataclass(frozen=True)
class Model:
    """The study's own model, or with a `name`, one that its `comparison` sets against it."""

    whole: Study
    name: str | None = None

    @classmethod
    def frozen(cls, layout: Layout, name: str | None = None) -> Model:
        return cls(Study.frozen(Spec.read(layout)), name)

    @property
    def key(self) -> Key:
        return (COMPARISON, "models", self.name, CALIBRATION) if self.name else (CALIBRATION,)

    @property
    def _rival(self) -> Any:
        return getattr(self.whole.settings, COMPARISON).models[self.name]

    @cached_property
    def study(self) -> Study:
        if not self.name:
            return self.whole
        variant = Variant(
            **self._rival.model_dump(exclude={CALIBRATION}), outputs=list(self.whole.simulator.outputs)
        )
        return self.whole.varied(variant, f"{COMPARISON}.models.{self.name}")

    @cached_property
    def settings(self) -> CalibrationSection:
        section = getattr(self.whole.settings, CALIBRATION)
        with locating(self.whole.path, *self.key):
            if self.name:
                changes = self._rival.calibration
                unused = {section.method} if changes.get("method", section.method) != section.method else None
                section = validate(CalibrationSection, section.model_dump(exclude=unused) | changes)
            return with_emulator(section, self.study)

    @cached_property
    def observations(self) -> Observations:
        observations = observations_of(self.whole.settings.observations)
        assert observations is not None
        return observations

    def task(self, layout: Layout | None = None) -> Task:
        """With a results folder, the study's own model starts from any history matching there."""

        def work(simulator: Any, journal: Any) -> Analysis:
            from cardiuq.calibrate.bayes.calibration import calibrate

            if self.study.settings.fits_traces():
                return self._fit_traces(simulator, journal)
            matched = layout and not self.name and self.whole.settings.history_matching
            start, runs = _matched(layout, bool(settings.emulator)) if layout and matched else (None, None)
            seed, space = self.whole.settings.seed, self.study.space
            found = calibrate(
                simulator,
                space,
                self.observations,
                settings,
                seed=seed,
                start=start,
                runs=runs,
                cheap=self._cheap_runs(layout),
                journal=journal,
            )
            if matched and start is None:
                found.summary["notes"].insert(
                    0, "History matching ruled out every point. A posterior exists even so."
                )
            return found

        settings, title = self.settings, f"calibration of {self.name}" if self.name else CALIBRATION
        most = {"glue": settings.glue.runs, "abc": settings.abc.runs * (settings.abc.scheme == "rejection")}
        return Task(
            title,
            self.key,
            Layout.calibration_folder(self.name),
            Layout.posterior_name(self.name),
            self.study,
            work,
            0 if settings.method == "eki" else most.get(settings.method) or settings.max_runs,
            settings.emulator or False,
        )

    @cached_property
    def cheap(self) -> Study | None:
        """The study on its coarser mesh. Rivals have no cheap level."""
        if self.name or not (level := self.settings.cheap_level):
            return None
        geometry = getattr(self.study.settings.simulator, "geometry", None)
        with locating(self.whole.path, *self.key, "cheap_level"):
            if not (geometry and geometry.is_surface and self.settings.emulator):
                raise InputError("This needs tissue on a mesh, and emulators. Remove it.")
            simulator = self.study.settings.simulator.model_dump(mode="json")
            simulator["geometry"]["coarsen"] *= level.coarsen
            variant = Variant(simulator=simulator, outputs=list(self.observations.outputs))
            return self.study.varied(variant, f"{CALIBRATION}.cheap_level")

    def cheap_design(self, layout: Layout | None) -> FloatArray:
        """Fill the region that history matching kept, or else the prior."""
        assert self.settings.cheap_level is not None
        count, space, rng = (
            self.settings.cheap_level.runs,
            self.study.space,
            stream(self.whole.settings.seed, _CHEAP),
        )
        start = _matched(layout, False)[0] if layout and self.whole.settings.history_matching else None
        return (
            space.from_unit(latin_hypercube(count, len(space), rng))
            if start is None
            else rng.permutation(start)[:count]
        )

    def _cheap_runs(self, layout: Layout | None) -> Runs | None:
        from cardiuq.store.results import Results

        if not self.cheap:
            return None
        if layout:
            return Results(layout, Spec.read(layout)).runs(_CHEAP)
        return concatenate(list(self.cheap.run_in_blocks(self.cheap_design(None))))

    def _fit_traces(self, simulator: Any, journal: Any) -> Analysis:
        from cardiuq.calibrate.identify.calibration import calibrate_to_traces

        sources, seed = sources_of(self.study, simulator), self.whole.settings.seed
        return calibrate_to_traces(
            self.study.space, sources, self.settings, seed=seed, units=simulator.units, journal=journal
        )

    def causes(self, draft: Draft, simulator: str | None) -> list[Any]:
        observed = list(draft.spec.settings["observations"].items())
        # A digest sorts keys, but the order of these decides which random numbers each term gets.
        return [draft.simulator_causes(simulator), observed, self.settings.model_dump_json()]

    def check(self) -> None:
        from cardiuq.calibrate.bayes.calibration import check

        settings, outputs = self.settings, self.study.simulator.outputs
        known = {
            *outputs,
            *(Predictor(self).study.simulator.outputs if self.whole.settings.prediction else ()),
        }
        with locating(self.whole.path, *self.key):
            if not len(self.study.space):
                raise InputError("There is nothing to calibrate. Give at least one parameter a prior.")
            if self.cheap:
                self.cheap.simulator  # noqa: B018  (building it checks the coarser mesh)
            if self.study.settings.fits_traces():
                from cardiuq.calibrate.identify import calibration

                sources_of(self.study)
                return calibration.check(settings)
            check(settings, self.study.space, self.observations, outputs)
            for name in (name for name in self.observations.outputs if name + SCATTER in outputs):
                raise InputError(
                    f"{name} is random, and a likelihood would ignore its replicates' scatter. Use history "
                    "matching, or `method: abc` without `replicates`."
                )
            for label, group in settings.discrepancy.items():
                for name in sorted(set(group.inputs) - known):
                    hint = suggest(
                        name, known - set(group.inputs), "Add it to `prediction.outputs`, or remove it."
                    )
                    key = ("discrepancy", label, "inputs", name)
                    raise InputError(f"{name!r} is neither simulated nor predicted. {hint}", key=key)
            unmatched = self.name or not self.whole.settings.history_matching
            if getattr(settings.emulator, "max_rounds", 1) == 0 and unmatched:
                raise InputError(
                    "With no rounds, emulators need the runs of `history_matching`. Raise it.",
                    key=("emulator", "max_rounds"),
                )


def _matched(layout: Layout, emulated: bool) -> tuple[FloatArray | None, Runs | None]:
    """Return the draws from the region, unless it is empty, and for emulators, the runs that were made."""
    from cardiuq.store.datasets import points_matrix
    from cardiuq.store.results import Results

    results = Results(layout, Spec.read(layout))
    start = None if results.nroy is None else points_matrix(results.nroy, results.space.names)
    if not emulated:
        return start, None
    parts = [*(wave.runs for wave in results.waves), results.runs(AUDIT)]
    return start, concatenate([replace(runs, traces={}) for runs in parts])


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

    @cached_property
    def study(self) -> Study:
        section = self.section
        named = [*(section.outputs or ()), *section.validation, *section.named_outputs()]
        variant = section.model_copy(update={"outputs": list(dict.fromkeys(named)) or None})
        return self.model.study.varied(variant, PREDICTION)

    @property
    def runs(self) -> int:
        """The most draws that are simulated."""
        draws = 1 if self.model.settings.method == "optimise" else self.model.settings.predictive_draws
        return min(draws, self.section.runs or (COSTLY_PREDICTION_RUNS if is_costly(self.study) else draws))

    def check(self) -> None:
        from cardiuq.calibrate.predict.prediction import check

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
        from cardiuq.calibrate.predict.prediction import prediction_points

        return prediction_points(calibration, self.study.space, self.study.settings.seed)[: self.runs]

    def analyse(self, calibration: Analysis, runs: Runs) -> Analysis:
        from cardiuq.calibrate.predict.prediction import analyse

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


_OPPOSITES = (("sets", "scales"), ("scales", "sets"))


def _check_statuses(section: PredictionSection) -> None:
    """A misspelt status would have a probability of zero."""
    from cardiuq.calibrate.predict.decisions import ANY_FAILURE
    from cardiuq.cell.experiment import FAILURES

    known = [ANY_FAILURE, *FAILURES]
    for name, event in section.events.items():
        for status in sorted(set(event.status) - set(known)):
            hint = suggest(status, known, f"The statuses are {', '.join(known)}.")
            raise InputError(f"No run of a cell ends in {status!r}. {hint}", key=("events", name, "status"))


def models_of(study: Study) -> Iterator[Model]:
    yield Model(study)
    yield from (
        Model(study, name) for name in (study.settings.comparison.models if study.settings.comparison else ())
    )


def check_section(study: Study, name: str) -> None:
    if name == COMPARISON:
        return _check_comparison(study, study.settings.comparison)
    for model in models_of(study):
        (model if name == CALIBRATION else Predictor(model)).check()


def _check_comparison(study: Study, section: Any) -> None:
    from cardiuq.calibrate.predict.comparison import check

    prediction = study.settings.prediction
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


def calibrate_in_memory(study: Study, changes: Mapping[str, Any], cores: int | None) -> Analysis:
    model = Model(study.with_section(CALIBRATION, changes))
    model.check()
    return model.task().in_memory(cores)


def predict_in_memory(
    study: Study, calibration: Analysis, changes: Mapping[str, Any], cores: int | None
) -> Analysis:
    study = study.with_section(CALIBRATION, {}).with_section(PREDICTION, changes)
    predictor = Predictor(Model(study))
    predictor.check()
    runs = concatenate(list(predictor.study.run_in_blocks(predictor.design(calibration), cores)))
    return predictor.analyse(calibration, runs)


def draft_calibration(draft: Draft) -> None:
    model = Model(draft.study)
    if draft.study.settings.history_matching:
        draft.follow("history_matching")
    draft.scope(CALIBRATION, model.causes(draft, None), CODE)
    layout, after = draft.layout, []
    if model.cheap and (level := model.settings.cheap_level):
        draft.part(
            _CHEAP, "the cheap level", level.runs, draft.simulator(model.cheap, label="the cheap level")
        )
        draft.step("design_cheap_level", outputs=[layout.design(_CHEAP)], local=True)
        after = [layout.runs(_CHEAP)]
    model.task().draft(draft, None, "calibrate", summary=[layout.summary_of(CALIBRATION)], after=after)


def draft_prediction(draft: Draft) -> None:
    predictor = Predictor(Model(draft.study))
    draft.follow(CALIBRATION)
    simulator = draft.simulator(predictor.study)
    draft.scope(PREDICTION, [draft.simulator_causes(simulator), predictor.section.model_dump_json()])
    predictor.draft(draft, simulator, [draft.layout.summary_of(PREDICTION)])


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


def calibrate(layout: Layout, number: str | None = None) -> None:
    if analysis := Model.frozen(layout).task(layout).advance(layout, number):
        conclude(layout, CALIBRATION, analysis.summary)


def design_cheap_level(layout: Layout) -> None:
    model = Model.frozen(layout)
    write_design(layout.design(_CHEAP), model.study.space.names, model.cheap_design(layout))


def calibrate_rival(layout: Layout, name: str, number: str | None = None) -> None:
    Model.frozen(layout, name).task().advance(layout, number)


def design_prediction(layout: Layout, name: str | None = None) -> None:
    from cardiuq.store.posterior_files import read_result

    predictor = Predictor(Model.frozen(layout, name))
    points = predictor.design(read_result(layout.root / layout.posterior_name(name)))
    write_design(layout.design(layout.prediction_part(name)), predictor.study.space.names, points)


def predict(layout: Layout, name: str | None = None) -> None:
    from cardiuq.store.posterior_files import read_result, write_result
    from cardiuq.store.results import Results

    runs = Results(layout, Spec.read(layout)).runs(layout.prediction_part(name))
    calibration = read_result(layout.root / layout.posterior_name(name))
    analysis = Predictor(Model.frozen(layout, name)).analyse(calibration, runs)
    write_result(layout.root / layout.prediction_name(name), analysis)
    if not name:
        conclude(layout, PREDICTION, analysis.summary)


def compare(layout: Layout) -> None:
    from cardiuq.calibrate.predict import comparison
    from cardiuq.store.posterior_files import write_result
    from cardiuq.store.results import Results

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
