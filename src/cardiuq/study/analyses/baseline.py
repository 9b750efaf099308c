"""One run at the baseline, for a study that names no analysis."""

from typing import Any

lazy import numpy as np

from cardiuq.store.json_files import write_json
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study.analyses import Analysis, own_files
lazy from cardiuq.core.arrays import FloatArray
lazy from cardiuq.store.results import Results
lazy from cardiuq.study.draft import Draft
lazy from cardiuq.study.tally import write_design

NAME = "baseline"


def _draft(draft: Draft) -> None:
    layout, simulator = draft.layout, draft.simulator(traced=True)
    draft.scope(NAME, draft.simulator_causes(simulator))
    draft.step("design_baseline", outputs=[layout.design(NAME)], local=True)
    draft.part(NAME, "the baseline", 1, simulator)
    draft.step("conclude_baseline", inputs=[layout.runs(NAME)], outputs=[layout.summary_of(NAME)], local=True)


def _point(layout: Layout, spec: Spec, part: str) -> FloatArray:
    return np.array([spec.baseline], dtype=float)


def design_baseline(layout: Layout) -> None:
    spec = Spec.read(layout)
    write_design(layout.design(NAME), list(spec.settings["parameters"]), _point(layout, spec, NAME))


def conclude_baseline(layout: Layout) -> None:
    runs = Results(layout, Spec.read(layout)).runs(NAME)
    summary = {"status": runs.status[0], "outputs": {name: runs[name].item() for name in runs.outputs}}
    write_json(layout.summary_of(NAME), summary)
    print(_describe(summary))


def _describe(summary: dict[str, Any]) -> str:
    return (
        "The baseline has run." if summary["status"] == "ok" else f"The baseline fails: {summary['status']}."
    )


ANALYSIS = Analysis(
    scopes=own_files(NAME),
    draft=_draft,
    stages=dict.fromkeys(("design_baseline", "conclude_baseline"), __name__),
    report=(NAME,),
    applies=lambda settings: not settings.analyses(),
    describe=_describe,
    foresee=_point,
)
