"""The analyses. To add one, write a module here that defines `ANALYSIS`, and list it in `NAMES`.

Every job imports these modules, so they import nothing numerical until a function of theirs is called.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec

if TYPE_CHECKING:
    from cardiuq.core.arrays import FloatArray
    from cardiuq.study.draft import Draft

NAMES = (
    "baseline",
    "activation_map",
    "history_matching",
    "calibration",
    "prediction",
    "comparison",
    "population",
    "hierarchical",
    "assimilation",
    "identifiability",
    "protocol_design",
    "propagation",
    "sensitivity",
    "fields",
    "ablation",
    "maps",
)
"""In the order of the report. Each may take the results of those before it."""

SHARED_STAGES = {
    "pilot": "cardiuq.study.simulation",
    "simulate": "cardiuq.study.simulation",
    "collect": "cardiuq.study.simulation",
    "summarise": "cardiuq.study.status",
    "report": "cardiuq.cli",
}

Files = Callable[[Layout], Iterable[Path]]


@dataclass(frozen=True)
class Analysis:
    """All that the workflow knows of one analysis. It is done once `Layout.summary_of` its name exists."""

    scopes: Mapping[str, Files]
    """Its files and folders, in groups that go stale together. Each group goes stale with those before it."""
    draft: Callable[[Draft], None]
    """Declares what decides each scope, and the designs and jobs. Bad input raises `InputError` here."""
    stages: Mapping[str, str]
    """The module of each function that its jobs call, with the `Layout` and the step's arguments."""
    report: Sequence[str] = ()
    """Modules of `cardiuq.report.sections`, each with a `build`."""
    applies: Callable[[Any], bool] | None = None
    """Takes the `StudySettings`. By default it runs if the study has a section of its name."""
    check: Callable[[Any], object] = lambda study: None
    """Takes the `Study` as it is loaded, and refuses what can be known to be wrong before anything runs."""
    describe: Callable[[dict[str, Any]], str] = lambda summary: ""
    """Its summary in a sentence or two, for `cardiuq status`."""
    foresee: Callable[[Layout, Spec, str], FloatArray | None] = lambda layout, spec, part: None
    """A part's points, for a dry run, if no result is needed to choose them."""
    stored: Callable[[Layout, Spec], Iterable[Path]] = lambda layout, spec: ()
    """The files of the run store that it uses besides those of its parts, which `prune` must keep."""

    # The rest serve an analysis whose jobs depend on its own results, and so cannot be listed as steps.
    rules: Sequence[str] = ()
    """Files in workflow/rules. Each adds its input functions to `TARGETS`."""
    dropped: Callable[[Layout, Spec], Iterable[str]] = lambda layout, spec: ()
    """The parts that its results so far have made needless."""
    remark: Callable[[Layout, str], str] = lambda layout, part: ""
    """What came of a part, for `cardiuq status`."""
    made_from: Callable[[Layout, str], Iterable[Path]] = lambda layout, part: ()
    """What its rules made from a part's runs."""


@cache
def analyses() -> dict[str, Analysis]:
    return {name: import_module(f"{__name__}.{name}").ANALYSIS for name in NAMES}


def own_files(name: str, *files: str) -> dict[str, Files]:
    """Return the one scope of an analysis that keeps a folder of its name, and `files` beside that."""
    return {name: lambda layout: [layout.summary_of(name), *(layout.root / each for each in (*files, name))]}


def find_stage(name: str) -> Callable[..., None]:
    modules = SHARED_STAGES | {stage: at for each in analyses().values() for stage, at in each.stages.items()}
    return getattr(import_module(modules[name]), name)


def modules_of(spec: Spec) -> list[str]:
    """Return what several of a study's jobs would each import."""
    stages = [module for name in spec.analyses for module in analyses()[name].stages.values()]
    shared = ["cardiuq.study.simulation", "cardiuq.store.results", "netCDF4"]
    return list(dict.fromkeys([*shared, *stages]))


def parts_due(layout: Layout, spec: Spec) -> list[str]:
    """Return the parts that have run or may yet run, in order."""
    dropped = {part for name in spec.analyses for part in analyses()[name].dropped(layout, spec)}
    return [part for part in spec.parts if part not in dropped]
