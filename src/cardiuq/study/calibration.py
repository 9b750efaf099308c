"""Calibration of a study and of its rivals: as stages of the workflow, and as a call in memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cardiuq.config.document import locating
from cardiuq.config.observations import observations_of
from cardiuq.config.posterior import CalibrationSection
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
from cardiuq.study.loops import CODE, Task, conclude, with_emulator
from cardiuq.study.recorded import sources_of
from cardiuq.study.study import Study
from cardiuq.study.tally import write_design
lazy from cardiuq.calibrate.bayes.calibration import check
lazy from cardiuq.calibrate.bayes.result import Analysis
lazy from cardiuq.calibrate.identify.calibration import calibrate_to_traces
lazy from cardiuq.store.datasets import points_matrix
lazy from cardiuq.store.results import Results
lazy from cardiuq.study.draft import Draft

CALIBRATION, PREDICTION, COMPARISON = "calibration", "prediction", "comparison"
_CHEAP = f"{CALIBRATION}/cheap"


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

    @cached_property
    def predicting(self) -> Study:
        """The study as its `prediction` has it."""
        section = getattr(self.whole.settings, PREDICTION)
        named = [*(section.outputs or ()), *section.validation, *section.named_outputs()]
        variant = section.model_copy(update={"outputs": list(dict.fromkeys(named)) or None})
        return self.study.varied(variant, PREDICTION)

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
        return Task(
            title,
            self.key,
            Layout.calibration_folder(self.name),
            Layout.posterior_name(self.name),
            self.study,
            work,
            settings.chosen.most_runs(settings.max_runs),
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
        if not self.cheap:
            return None
        if layout:
            return Results(layout, Spec.read(layout)).runs(_CHEAP)
        return concatenate(list(self.cheap.run_in_blocks(self.cheap_design(None))))

    def _fit_traces(self, simulator: Any, journal: Any) -> Analysis:
        sources, seed = sources_of(self.study, simulator), self.whole.settings.seed
        return calibrate_to_traces(
            self.study.space, sources, self.settings, seed=seed, units=simulator.units, journal=journal
        )

    def causes(self, draft: Draft, simulator: str | None) -> list[Any]:
        observed = list(draft.spec.settings["observations"].items())
        # A digest sorts keys, but the order of these decides which random numbers each term gets.
        return [draft.simulator_causes(simulator), observed, self.settings.model_dump_json()]

    def check(self) -> None:
        settings, outputs = self.settings, self.study.simulator.outputs
        known = {*outputs, *(self.predicting.simulator.outputs if self.whole.settings.prediction else ())}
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
    results = Results(layout, Spec.read(layout))
    start = None if results.nroy is None else points_matrix(results.nroy, results.space.names)
    if not emulated:
        return start, None
    parts = [*(wave.runs for wave in results.waves), results.runs(AUDIT)]
    return start, concatenate([replace(runs, traces={}) for runs in parts])


def models_of(study: Study) -> Iterator[Model]:
    yield Model(study)
    yield from (
        Model(study, name) for name in (study.settings.comparison.models if study.settings.comparison else ())
    )


def check_section(study: Study, name: str) -> None:
    for model in models_of(study):
        model.check()


def calibrate_in_memory(study: Study, changes: Mapping[str, Any], cores: int | None) -> Analysis:
    model = Model(study.with_section(CALIBRATION, changes))
    model.check()
    return model.task().in_memory(cores)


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


def calibrate(layout: Layout, number: str | None = None) -> None:
    if analysis := Model.frozen(layout).task(layout).advance(layout, number):
        conclude(layout, CALIBRATION, analysis.summary)


def design_cheap_level(layout: Layout) -> None:
    model = Model.frozen(layout)
    write_design(layout.design(_CHEAP), model.study.space.names, model.cheap_design(layout))
