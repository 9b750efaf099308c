"""Propagation and sensitivity analysis of a study: as stages of the workflow, and as calls in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from cardiuq.config.document import LocatedError, locating
from cardiuq.config.forward import PropagationSection, Samples, SensitivitySection
from cardiuq.config.parameters import check_names
from cardiuq.config.validation import validate
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.files import digest
from cardiuq.core.runs import Runs, concatenate
from cardiuq.store.json_files import write_json
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study import inputs
from cardiuq.study.analyses import analyses
from cardiuq.study.study import Study
from cardiuq.study.tally import write_design

if TYPE_CHECKING:
    from cardiuq.sensitivity.analysis import Analysis

PROPAGATION, SENSITIVITY = "propagation", "sensitivity"
SECTIONS: dict[str, Any] = {PROPAGATION: PropagationSection, SENSITIVITY: SensitivitySection}
MOST_TRACED = 2000
"""Up to so many runs all keep their action potentials."""
TRACED_APART = 500
"""The further runs that give a larger propagation its bands."""
CHANGE = "_change"


@dataclass(frozen=True, eq=False)
class Forward:
    """One of the two analyses. `study` is as its section sees it, and `draws` are any given inputs."""

    name: str
    study: Study
    section: Any
    draws: inputs.Draws | None = None

    @classmethod
    def of(cls, study: Study, name: str) -> Forward:
        """Read any inputs that lie outside the study. For its own region, `draws` are only a stand-in."""
        own, section = study.of_section(name), getattr(study.settings, name)
        if (source := getattr(section, "inputs", "prior")) == "prior":
            return cls(name, own, section)
        if not isinstance(source, Samples):
            return cls(name, own, section, inputs.region_stand_in(study.settings, own.settings, section))
        names = inputs.given_names(own.settings, section)
        draws = inputs.read_draws(source, study.folder, names)
        if source.results is not None:
            inputs.require_same_meaning(own.settings, inputs.matched_parameters(source, study.folder), names)
        return cls(name, own, section, draws)

    @property
    def fingerprint(self) -> str:
        """A digest of the given inputs."""
        return digest({name: digest(column.tobytes()) for name, column in (self.draws or {}).items()})

    def check(self) -> None:
        space, outputs = self.study.space, self.study.simulator.outputs
        changes = list(self._changes(outputs))
        check_names([(name, (self.name, "relative_to")) for name in (*space.names, *outputs, *changes)])
        known = {"outputs": [*outputs, *changes], **self._given} if self.name == PROPAGATION else {}
        self._method.check(space, self.section, **known)

    @cached_property
    def counts(self) -> list[int]:
        """The runs of each round."""
        if self.section.rounds == 1:
            return [self._method.count(self.study.space, self.section, **self._given)]
        from cardiuq.sensitivity.training import Training

        return Training(self.study.space, self.section, self._seed, **self._given).sizes

    @property
    def traces_all(self) -> bool:
        return self._wants_traces and sum(self.counts) <= MOST_TRACED

    @property
    def traced_apart(self) -> Forward | None:
        """The smaller propagation whose runs keep their action potentials, if this one's are too many."""
        if self.name != PROPAGATION or self.traces_all or not self._wants_traces:
            return None
        return replace(
            self, section=PropagationSection(samples=TRACED_APART, quantiles=self.section.quantiles)
        )

    @property
    def is_empty(self) -> bool:
        return self.draws is not None and not len(self._given["samples"])

    def design(self, earlier: Sequence[Runs] = ()) -> FloatArray:
        """Return the points of the round that follows the `earlier` ones."""
        if self.is_empty:
            return np.empty((0, len(self.study.space)))
        runs = self._joined(earlier) if earlier else None
        return self._method.design(self.study.space, self.section, self._seed, runs=runs, **self._given)

    def analyse(self, rounds: Sequence[Runs], traced: Runs | None = None) -> Analysis:
        """`traced` are the runs of `traced_apart`."""
        analysis = self._method.analyse(
            self.study.space, self.section, self._joined(rounds), self._seed, **self._given
        )
        if traced is not None and (apart := self.traced_apart):
            return replace(analysis, traces=apart.analyse([traced]).traces)
        return analysis

    @property
    def _method(self) -> Any:
        return import_module(f"cardiuq.sensitivity.{self.name}")

    @property
    def _seed(self) -> int:
        return self.study.settings.seed

    @cached_property
    def _given(self) -> dict[str, FloatArray]:
        if self.draws is None:
            return {}
        return {"samples": inputs.with_prior_draws(self.study.space, self.draws, self._seed)}

    @property
    def _wants_traces(self) -> bool:
        return (
            self.section.traces
            and getattr(self.section, "method", "sobol") == "sobol"
            and self.study.can_trace
        )

    def _changes(self, outputs: Sequence[str]) -> dict[str, tuple[str, str]]:
        """Return the name of each change, with the two outputs whose difference it is."""
        if (control := self.section.relative_to) is None:
            return {}
        pairs = {name: f"{control}.{name.partition('.')[2]}" for name in outputs}
        changes = {
            name + CHANGE: (name, base) for name, base in pairs.items() if base in outputs and base != name
        }
        if not changes:
            others = {name.partition(".")[0] for name in outputs if "." in name} - {control}
            hint = suggest(control, others, "Ask for the same biomarker under it and another protocol.")
            raise InputError(
                f"No output can be compared with one of {control!r}. {hint}", key=(self.name, "relative_to")
            )
        return changes

    def _joined(self, rounds: Sequence[Runs]) -> Runs:
        runs = concatenate(rounds)
        changes = self._changes(runs.outputs)
        return replace(
            runs,
            outputs=(*runs.outputs, *changes),
            values=np.column_stack(
                [runs.values, *(runs[name] - runs[base] for name, base in changes.values())]
            ),
            units={**runs.units, **{c: runs.units[n] for c, (n, _) in changes.items() if n in runs.units}},
        )


def check_sections(study: Study) -> None:
    """Refuse whatever in either section can be known to be wrong before anything has run."""
    for name in SECTIONS:
        if getattr(study.settings, name):
            with locating(study.path):
                Forward.of(study, name).check()


def in_memory(study: Study, name: str, changes: Mapping[str, Any], cores: int | None) -> Analysis:
    """Do what the workflow would, with `changes` to the section. Nothing is stored."""
    from cardiuq.store.datasets import points_matrix

    before = getattr(study.settings, name)
    content = (before.model_dump(exclude_unset=True) if before else {}) | dict(changes)
    given: Any = content.get("inputs")
    if is_table := hasattr(given, "keys") and not all(isinstance(each, str) for each in dict(given).values()):
        del content["inputs"]
    try:
        section = validate(SECTIONS[name], content)
    except InputError as error:
        raise InputError(f"{'.'.join(map(str, error.key)) or name}: {error}", key=error.key) from None
    if getattr(section, "inputs", None) == "region":
        raise InputError('Only the workflow has a region of its own. Pass inputs={"results": FOLDER}.')
    forward = Forward.of(replace(study, settings=study.settings.model_copy(update={name: section})), name)
    if is_table:
        names = inputs.given_names(forward.study.settings, section)
        forward = replace(forward, draws=dict(zip(names, points_matrix(given, names).T, strict=True)))
    forward.check()

    def run(points: FloatArray, traced: bool) -> Runs:
        return concatenate(list(replace(forward.study, traced=traced).run_in_blocks(points, cores)))

    rounds: list[Runs] = []
    for _ in forward.counts:
        rounds.append(run(forward.design(rounds), forward.traces_all))
    apart = forward.traced_apart
    return forward.analyse(rounds, run(apart.design(), True) if apart else None)


def _frozen(layout: Layout, name: str) -> tuple[Forward, Any]:
    """Return the analysis as the run under way began with it, and the results so far."""
    from cardiuq.store.results import Results

    spec = Spec.read(layout)
    results, study = Results(layout, spec), Study.frozen(spec)
    forward = Forward.of(study, name)
    if given := spec.given.get(name):
        if spec.analyses[name]:
            return replace(forward, draws=inputs.region_draws(results, given["parameters"])), results
        if forward.fingerprint != given["fingerprint"]:
            raise LocatedError(
                f"{spec.study}: Its `{name}.inputs` changed while the study ran. Run it again."
            )
    return forward, results


def _design(name: str, layout: Layout, round_: str = "1") -> None:
    with locating(Study.frozen(Spec.read(layout)).path):
        forward, results = _frozen(layout, name)
        number, names = int(round_), forward.study.space.names
        earlier = [results.runs(layout.round(name, each)) for each in range(1, number)]
        write_design(layout.design(layout.round(name, number)), names, forward.design(earlier))
        if number == 1 and layout.traced(name) in results.spec.parts and (apart := forward.traced_apart):
            write_design(layout.design(layout.traced(name)), names, apart.design())


def _analyse(name: str, layout: Layout) -> None:
    from cardiuq.store.analysis_files import write_analysis, write_no_analysis

    with locating(Study.frozen(Spec.read(layout)).path):
        forward, results = _frozen(layout, name)
        parts = {part: results.runs(part) for part in results.spec.parts_of(name)}
        traced = parts.pop(layout.traced(name), None)
        if forward.is_empty:
            write_no_analysis(layout, name, next(iter(parts.values())))
            summary = {"samples": 0, "runs": 0, "failed": 0, "outputs": {}, "events": {}}
        else:
            analysis = forward.analyse(list(parts.values()), traced)
            write_analysis(layout, name, analysis)
            summary = analysis.summary
    write_json(layout.summary_of(name), summary)
    print(analyses()[name].describe(summary))


design_propagation = refine_propagation = partial(_design, PROPAGATION)
design_sensitivity = refine_sensitivity = partial(_design, SENSITIVITY)
analyse_propagation, analyse_sensitivity = partial(_analyse, PROPAGATION), partial(_analyse, SENSITIVITY)
