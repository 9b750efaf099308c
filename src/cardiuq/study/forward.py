"""Propagation and sensitivity analysis of a study: as stages of the workflow, and as calls in memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.config.document import LocatedError, locating
from cardiuq.config.forward import CHANGE, FAILED, IS, MAKERS, PropagationSection, Samples, SensitivitySection
from cardiuq.config.parameters import check_names
from cardiuq.config.validation import validate
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.files import digest
from cardiuq.core.runs import OK, Runs, concatenate
from cardiuq.sensitivity.settings import Threshold
from cardiuq.store.json_files import write_json
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study import inputs
from cardiuq.study.analyses import analyses
from cardiuq.study.study import Study
from cardiuq.study.tally import write_design
lazy from cardiuq.sensitivity.analysis import Analysis
lazy from cardiuq.sensitivity.training import Training
lazy from cardiuq.store.analysis_files import write_analysis, write_no_analysis
lazy from cardiuq.store.datasets import points_matrix
lazy from cardiuq.store.results import Results

PROPAGATION, SENSITIVITY = "propagation", "sensitivity"
SECTIONS: dict[str, Any] = {PROPAGATION: PropagationSection, SENSITIVITY: SensitivitySection}
MOST_TRACED = 2000
"""Up to so many runs all keep their action potentials."""
TRACED_APART = 500
"""The further runs that give a larger propagation its bands."""


@dataclass(frozen=True, eq=False)
class Forward:
    """One of the two analyses. `study` is as its section sees it, and `draws` are any given inputs."""

    name: str
    study: Study
    section: Any
    draws: inputs.Draws | None = None

    @classmethod
    def of(cls, study: Study, name: str) -> Forward:
        """Read any inputs that lie outside the study. For its own draws, `draws` are only a stand-in."""
        own, section = study.of_section(name), getattr(study.settings, name)
        if (source := getattr(section, "inputs", "prior")) == "prior":
            return cls(name, own, section)
        if not isinstance(source, Samples):
            return cls(name, own, section, inputs.own_stand_in(study.settings, own.settings, section))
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
        failed = [FAILED] * self.section.failure_outputs
        if failed and (taken := [name for name in (*space.names, *outputs) if name.startswith(IS)]):
            raise InputError(
                f"The outputs that this adds begin with {IS!r}, and so does {taken[0]!r}. Rename that.",
                key=(self.name, "failure_outputs"),
            )
        known = {"outputs": [*outputs, *changes, *failed], **self._given} if self.name == PROPAGATION else {}
        self._method.check(space, self.section, **known)

    @cached_property
    def counts(self) -> list[int]:
        """The runs of each round."""
        if self.section.rounds == 1:
            return [self._method.count(self.study.space, self.section, **self._given)]

        return Training(self.study.space, self.section, self._seed, **self._given).sizes

    @property
    def traces_all(self) -> bool:
        return self._wants_traces and sum(self.counts) <= MOST_TRACED

    @property
    def traces_apart(self) -> bool:
        """Whether `sampled` gives the bands, since there are too many runs to keep every trace."""
        return self.name == PROPAGATION and self._wants_traces and not self.traces_all

    @property
    def sampled(self) -> Forward:
        """A small propagation of the same inputs, on the simulator."""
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
        """`traced` are the runs of `sampled`."""
        runs, section = self._joined(rounds), self.section
        if self.name == PROPAGATION and section.failure_outputs:
            events = {name: Threshold(output=name, above=0.5) for name in runs.outputs if name.startswith(IS)}
            section = section.model_copy(update={"events": events | section.events})
        analysis = self._method.analyse(self.study.space, section, runs, self._seed, **self._given)
        return analysis if traced is None else replace(analysis, traces=self.sampled.analyse([traced]).traces)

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
        """Return the runs as one, with the outputs that the section derives from the simulator's."""
        runs = concatenate(rounds)
        changes = self._changes(runs.outputs)
        added = {change: runs[name] - runs[base] for change, (name, base) in changes.items()}
        units = {change: runs.units[name] for change, (name, _) in changes.items() if name in runs.units}
        if self.section.failure_outputs:
            marks = {IS + status: runs.status == status for status in sorted(set(runs.status) - {OK})}
            marks = {FAILED: ~runs.ok} | {name: mark for name, mark in marks.items() if name != FAILED}
            added |= {name: mark.astype(float) for name, mark in marks.items()}
            units |= dict.fromkeys(marks, "1")
        return replace(
            runs,
            outputs=(*runs.outputs, *added),
            values=np.column_stack([runs.values, *added.values()]),
            units={**runs.units, **units},
        )


def check_section(study: Study, name: str) -> None:
    with locating(study.path):
        Forward.of(study, name).check()


def describe_plans(study: Study) -> Iterator[str]:
    """Say what each of the two analyses would simulate."""
    for name in SECTIONS:
        if section := getattr(study.settings, name):
            forward = Forward.of(study, name)
            runs = sum(forward.counts) + (sum(forward.sampled.counts) if forward.traces_apart else 0)
            given = f" The draws of {', '.join(forward.draws)} are given." if forward.draws else ""
            yield f"{name.capitalize()} takes {runs:,} runs{', for emulators' * section.emulated}.{given}"


def in_memory(study: Study, name: str, changes: Mapping[str, Any], cores: int | None) -> Analysis:
    """Do what the workflow would, with `changes` to the section. Nothing is stored."""
    before = getattr(study.settings, name)
    content = (before.model_dump(exclude_unset=True) if before else {}) | dict(changes)
    given: Any = content.get("inputs")
    is_table = name == PROPAGATION and hasattr(given, "keys")
    if is_table and all(isinstance(each, str | Path | None) for each in dict(given).values()):
        folder = Path.cwd() if "inputs" in changes else study.folder
        is_table, content["inputs"] = False, {key: str(folder / at) for key, at in dict(given).items() if at}
    elif is_table:
        del content["inputs"]
    try:
        section = validate(SECTIONS[name], content)
    except InputError as error:
        raise InputError(f"{'.'.join(map(str, error.key)) or name}: {error}", key=error.key) from None
    if (source := str(getattr(section, "inputs", ""))) in MAKERS:
        raise InputError(f"Only the workflow makes a {source} of its own. Pass its draws as `inputs`.")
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
    return forward.analyse(rounds, run(forward.sampled.design(), True) if forward.traces_apart else None)


def _frozen(layout: Layout, name: str) -> tuple[Forward, Any]:
    """Return the analysis as the run under way began with it, and the results so far."""
    spec = Spec.read(layout)
    results, study = Results(layout, spec), Study.frozen(spec)
    forward = Forward.of(study, name)
    if given := spec.given.get(name):
        if spec.analyses[name]:
            draws = inputs.own_draws(results, forward.section.inputs, given["parameters"])
            return replace(forward, draws=draws), results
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
        if number == 1 and layout.traced(name) in results.spec.parts:
            write_design(layout.design(layout.traced(name)), names, forward.sampled.design())


def _analyse(name: str, layout: Layout) -> None:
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
