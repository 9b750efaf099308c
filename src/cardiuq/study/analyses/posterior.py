"""What the analyses that yield draws have in common."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study.analyses import Analysis, Files
lazy from cardiuq.study.tally import designed_parts, read_design


def drawing_analysis(
    name: str,
    module: str,
    stages: tuple[str, ...],
    scopes: Mapping[str, Files],
    headline: Callable[[dict[str, Any]], str],
) -> Analysis:
    """`module` of `cardiuq.study` has the stages, `draft_<name>` and `check_section`."""
    home = f"cardiuq.study.{module}"
    return Analysis(
        scopes=scopes,
        draft=lambda draft: getattr(import_module(home), f"draft_{name}")(draft),
        check=lambda study: import_module(home).check_section(study, name),
        stages=dict.fromkeys(stages, home),
        report=(name,),
        describe=lambda summary: " ".join([headline(summary), *summary["notes"]]),
        dropped=lambda layout, spec: _needless(layout, spec, name),
    )


def _needless(layout: Layout, spec: Spec, name: str) -> list[str]:
    """Return the batches from the first that was found to be empty."""
    own, designed = spec.parts_of(name), designed_parts(layout, spec)
    empty = [part for part in own if part in designed and not len(read_design(layout, part))]
    return [part for part in own if any(part >= each and part[:-2] == each[:-2] for each in empty)]
