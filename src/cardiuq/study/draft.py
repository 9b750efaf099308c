"""Freezing a study: each analysis says what decides its files, and which designs and jobs it needs."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cardiuq
from cardiuq.config.document import locating
from cardiuq.core.files import digest
from cardiuq.store.data_files import current_fingerprint
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Part, Spec, Step
from cardiuq.study.analyses import analyses
from cardiuq.study.study import Study
from cardiuq.study.supplied import describe_import

LIBRARIES = (
    "numpy",
    "scipy",
    "scikit-learn",
    "chaospy",
    "numba",
    "llvmlite",
    "myokit",
    "xarray",
    "snakemake",
)
VECTOR_BATCH = 64
"""Runs enough to keep a vectorised simulator's lanes full."""
REPORT = "report"


class Draft:
    """One analysis's hold on the spec while that is put together. Parts and steps join the latest scope."""

    def __init__(self, study: Study, layout: Layout, spec: Spec, analysis: str) -> None:
        self.study, self.layout, self.spec, self.analysis = study, layout, spec, analysis
        self._scope = ""
        self._key: Any = [spec.settings["seed"], *map(_code, ("core", "store", "study"))]

    def follow(self, analysis: str) -> None:
        """Wait for an earlier analysis, and go stale with it. Call this before `scope`."""
        self.spec.analyses[self.analysis].append(analysis)
        self._key = [self._key, self.spec.keys[list(analyses()[analysis].scopes)[-1]]]

    def scope(self, name: str, causes: Any, code: Sequence[str] = ()) -> None:
        """Begin a scope, which anything in `causes` or in the source of the packages `code` makes stale."""
        self._scope, self._key = name, digest([self._key, causes, *map(_code, code)])[:16]
        self.spec.keys[name] = self._key

    @property
    def latest_scope(self) -> str:
        return self._scope

    def simulator(
        self, study: Study | None = None, *, traced: bool = False, label: str | None = None
    ) -> str | None:
        """Return the name by which parts run a variant of the study, such as `Study.of_section` gives.

        With `traced`, it records action potentials if it `can_trace`. A `label` tells several variants apart.
        """
        study = study or self.study
        changes = {} if study is self.study else _describe(study, self.layout)
        spec = replace(self.spec, **changes)
        if traced := traced and study.can_trace:
            changes |= dict.fromkeys(("fingerprint", "built_fingerprint"), spec.traces_fingerprint)
            changes |= {"traced": True, "units": dict(replace(study, traced=True).simulator.units)}
        if not changes:
            return None
        name = self.analysis + f" of {label}" * bool(label) + ", traced" * traced
        self.spec.simulators[name] = changes
        return name

    def simulator_causes(self, simulator: str | None = None) -> list[Any]:
        """Return all that decides the runs at given points, and the parameters' priors."""
        spec = self.spec.with_simulator(simulator)
        sections = [spec.settings["simulator"], list(spec.settings["parameters"].items())]
        sections.append(spec.settings["correlations"])
        return [sections, spec.outputs, spec.units, spec.fingerprint]

    def part(self, name: str, title: str, runs: int, simulator: str | None = None) -> None:
        """Have `Layout.runs(name)` made from `Layout.design(name)`, which some step or rule must write."""
        self.spec.parts[name] = Part(self.analysis, self._scope, title, runs, simulator)

    def step(
        self, stage: str, *arguments: str, inputs: Sequence[Path] = (), outputs: Sequence[Path], **traits: Any
    ) -> None:
        """Add a job, with any other fields of `Step`. It also waits for the analyses that are followed."""
        followed = map(self.layout.summary_of, self.spec.analyses[self.analysis])
        before, after = (
            [path.relative_to(self.layout.root).as_posix() for path in paths]
            for paths in ([*followed, *inputs], outputs)
        )
        self.spec.steps.append(Step(self._scope, stage, list(arguments), before, after, **traits))


def freeze(study: Study, layout: Layout) -> Spec:
    software = {"cardiuq": cardiuq.__version__, "python": platform.python_version()}
    software |= {name: version(name) for name in LIBRARIES}
    software["platform"] = f"{platform.system()} {platform.machine()}"
    spec = Spec(
        study=str(study.path.absolute()),
        software=software,
        imported=describe_import(study),
        **_describe(study, layout),
    )
    for name, analysis in analyses().items():
        if analysis.applies(study.settings) if analysis.applies else name in study.settings.analyses():
            spec.analyses[name], spec.report[name] = [], list(analysis.report)
            with locating(study.path, name):
                analysis.draft(Draft(study, layout, spec, name))
    spec.keys[REPORT] = digest([spec.keys, spec.settings, study.path.name, _code(REPORT)])[:16]
    return spec


def _describe(study: Study, layout: Layout) -> dict[str, Any]:
    """Return the fields of `Spec` that tell of a simulator."""
    simulator, kind, section = study.simulator, study.settings.kind(), study.settings.simulator
    traced = simulator.with_voltage_traces() if hasattr(simulator, "with_voltage_traces") else None
    return {
        "settings": study.settings.model_dump(mode="json"),
        "section": study.section,
        "fingerprint": current_fingerprint(layout.store, simulator.fingerprint, study.folder.resolve()),
        "built_fingerprint": simulator.fingerprint,
        "outputs": list(simulator.outputs),
        "units": dict(simulator.units),
        "baseline": simulator.baseline.tolist(),
        "has_voltage": traced is not None,
        "traces_fingerprint": traced.fingerprint if traced else None,
        "calls": kind.fixed_batches(section),
        "least_batch": 1 if kind.one_at_a_time or kind.fixed_batches(section) else VECTOR_BATCH,
        "ranks": study.ranks,
        "time_limit_s": kind.time_limit_s(section),
    }


@cache
def _code(package: str) -> str:
    """Digest the stages' own source, since Snakemake cannot see that it has changed."""
    files = sorted((Path(cardiuq.__file__).parent / package).rglob("*.*"))
    return digest([digest(file.read_bytes()) for file in files if file.suffix in (".py", ".html")])
