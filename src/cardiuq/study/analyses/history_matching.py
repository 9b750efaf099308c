"""History matching: waves until the region settles, then an audit."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cardiuq.core.errors import InputError
from cardiuq.store.json_files import read_json
from cardiuq.store.layout import AUDIT, Layout, wave_of
from cardiuq.store.spec import Spec
from cardiuq.study.analyses import Analysis
lazy from cardiuq.calibrate.implausibility import Measure
lazy from cardiuq.core.arrays import FloatArray
lazy from cardiuq.store.datasets import runs_from_dataset
lazy from cardiuq.store.netcdf import read_dataset
lazy from cardiuq.store.results import Results
lazy from cardiuq.store.run_store import RunStore
lazy from cardiuq.study.design import first_points
lazy from cardiuq.study.draft import Draft

NAME = "history_matching"
ENDINGS = {
    "converged": "The waves have converged.",
    "max_waves": "The waves stopped at max_waves. Raise it to go on.",
    "empty": "The region is empty.",
}


def _draft(draft: Draft) -> None:
    spec, section = draft.spec, draft.spec.settings[NAME]
    first = [draft.simulator_causes(), section["runs_per_wave"], section["design"], spec.imported]
    draft.scope("first_wave", first, code=["design", "calibrate"])
    draft.part(
        Layout.part(1), "wave 1", spec.imported["added"] if spec.imported else section["runs_per_wave"]
    )
    rule = {name: value for name, value in section.items() if name != "max_waves"}
    draft.scope("waves", [list(spec.settings["observations"].items()), rule], code=["gp", "emulate"])
    for wave in range(2, spec.max_waves + 1):
        draft.part(Layout.part(wave), f"wave {wave}", section["runs_per_wave"])
    draft.scope("ending", spec.max_waves)
    draft.part(AUDIT, "the audit", section["audit_runs"])


def _check(study: Any) -> None:
    if (matching := study.settings.history_matching).measure != "worst":
        with study.locating():
            Measure.of(matching, len(study.settings.observations))


def _after_runs(layout: Layout, wave: int) -> list[Path]:
    later = [folder for number, folder in layout.wave_folders().items() if number > wave]
    return [*later, *layout.wave_files(wave)[2:]]


def _ending(layout: Layout) -> list[Path]:
    return [layout.summary_of(NAME), layout.nroy, layout.projections, layout.traces, layout.root / AUDIT]


def _made_from(layout: Layout, part: str) -> list[Path]:
    if part == AUDIT:
        return [layout.summary_of(NAME), layout.audit]
    return [*_ending(layout), *_after_runs(layout, wave_of(part))]


def _dropped(layout: Layout, spec: Spec) -> list[str]:
    if not layout.stamp("waves", spec.keys["waves"]).exists():
        return []
    for wave in range(1, spec.max_waves):
        try:
            if read_json(layout.decision(wave))["verdict"] != "continue":
                return [layout.part(later) for later in range(wave + 1, spec.max_waves + 1)]
        except InputError:
            break
    return []


def _foresee(layout: Layout, spec: Spec, part: str) -> FloatArray | None:
    return first_points(Results(layout, spec)) if part == layout.part(1) else None


def _stored(layout: Layout, spec: Spec) -> Iterator[Path]:
    if spec.traces_fingerprint:
        store = RunStore(layout.store, spec.traces_fingerprint, tuple(spec.outputs), {})
        yield from store.files_with(runs_from_dataset(read_dataset(layout.traces)).points)


def _remark(layout: Layout, part: str) -> str:
    decided = part != AUDIT and layout.decision(wave_of(part)).exists()
    return _volume(read_json(layout.decision(wave_of(part)))) if decided else ""


def _volume(decision: dict[str, Any]) -> str:
    return f"volume {decision['volume']:.3g} (standard error {decision['volume_se']:.2g})"


def describe_wave(wave: int, decision: dict[str, Any]) -> str:
    return f"Wave {wave}: {decision['runs']} runs, {decision['failed']} failed; {_volume(decision)}."


def describe_ending(summary: dict[str, Any]) -> str:
    audit = summary["audit"]
    shares = [
        f"{name.replace('_', ' ')} {audit[name]:.1%}"
        for name in ("yield", "wrongly_excluded")
        if audit.get(name) is not None
    ]
    sentences = [ENDINGS[summary["stopped"]], summary.get("explanation")]
    sentences += [f"Audit: {', '.join(shares)}."] if shares else []
    return " ".join(filter(None, sentences))


ANALYSIS = Analysis(
    scopes={
        "first_wave": lambda layout: [layout.waves],
        "waves": lambda layout: _after_runs(layout, 1),
        "ending": _ending,
    },
    draft=_draft,
    check=_check,
    stages={
        **dict.fromkeys(("design", "draw_region"), "cardiuq.study.design"),
        **dict.fromkeys(
            ("emulate", "decide", "design_audit", "project", "conclude"), "cardiuq.study.matching"
        ),
        "record_traces": "cardiuq.study.traces",
    },
    report=(
        *("parameters", "conflict", "published", "action_potentials", "outputs"),
        *("pairs", "waves", "emulators", "failures", "audit"),
    ),
    describe=describe_ending,
    foresee=_foresee,
    stored=_stored,
    rules=("waves.smk", "ending.smk"),
    dropped=_dropped,
    remark=_remark,
    made_from=_made_from,
)
