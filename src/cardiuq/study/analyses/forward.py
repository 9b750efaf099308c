"""What `propagation` and `sensitivity` share: rounds of runs, then one job that analyses them."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from cardiuq.core.errors import InputError
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study.analyses import Analysis, analyses, own_files
lazy from cardiuq.config.forward import MAKERS, Samples
lazy from cardiuq.core.arrays import FloatArray
lazy from cardiuq.study.draft import Draft
lazy from cardiuq.study.forward import Forward
lazy from cardiuq.study.study import Study


def forward_analysis(
    name: str, report: tuple[str, ...], describe: Callable[[dict[str, Any]], str]
) -> Analysis:
    return Analysis(
        scopes=own_files(name, f"{name}.nc"),
        draft=_draft,
        check=lambda study: import_module("cardiuq.study.forward").check_section(study, name),
        stages={f"{verb}_{name}": "cardiuq.study.forward" for verb in ("design", "refine", "analyse")},
        report=report,
        describe=describe,
        foresee=_foresee,
    )


def _draft(draft: Draft) -> None:
    name, layout = draft.analysis, draft.layout
    forward = Forward.of(draft.study, name)
    if isinstance(source := getattr(forward.section, "inputs", "prior"), Samples):
        _require_elsewhere(draft.study.folder / str(source.table or source.results), layout)
    elif source in MAKERS:
        draft.follow(MAKERS[source])
    if forward.draws is not None:
        draft.spec.given[name] = {"parameters": list(forward.draws), "fingerprint": forward.fingerprint}
    simulator = draft.simulator(forward.study, traced=forward.traces_all)
    causes = [draft.simulator_causes(simulator), draft.spec.settings[name], draft.spec.given.get(name)]
    draft.scope(name, causes, code=["design", "gp", "emulate", "sensitivity"])

    rounds = [layout.round(name, number + 1) for number in range(len(forward.counts))]
    for number, (part, count) in enumerate(zip(rounds, forward.counts, strict=True), start=1):
        draft.part(part, f"the {name}" if len(rounds) == 1 else f"{name} round {number}", count, simulator)
        if number > 1:
            earlier = [layout.runs(each) for each in rounds[: number - 1]]
            draft.step(f"refine_{name}", str(number), inputs=earlier, outputs=[layout.design(part)])
    first = rounds[:1]
    if forward.traces_apart:
        first.append(layout.traced(name))
        traced = draft.simulator(forward.study, traced=True)
        draft.part(first[1], f"the {name}'s traces", sum(forward.sampled.counts), traced)
    draft.step(f"design_{name}", outputs=[layout.design(part) for part in first], local=True)
    draft.step(
        f"analyse_{name}",
        inputs=[layout.runs(part) for part in draft.spec.parts_of(name)],
        outputs=[layout.result(name), layout.details(name), layout.summary_of(name)],
        all_cores=forward.section.emulated,
    )


def _require_elsewhere(source: Path, layout: Layout) -> None:
    """A run removes and rewrites its own results, so they cannot be its inputs."""
    scopes = [files for analysis in analyses().values() for files in analysis.scopes.values()]
    owned = [path.resolve() for files in scopes for path in files(layout)]
    if source.resolve() == layout.root.resolve() or any(map(source.resolve().is_relative_to, owned)):
        raise InputError(
            "This study itself writes these results. Use `inputs: region`, or give --out another folder.",
            key=("inputs",),
        )


def describe_gaps(summary: dict[str, Any]) -> str:
    """Return any sentence on the outputs that have no result."""
    statuses = {name: one["status"] for name, one in summary["outputs"].items()}
    gaps = [name for name, status in statuses.items() if status not in ("ok", "constant")]
    named = ", ".join(gaps[:6]) + f" and {len(gaps) - 6} more" * (len(gaps) > 6)
    return f" There is no result for {named}; the report says why." if gaps else ""


def _foresee(layout: Layout, spec: Spec, part: str) -> FloatArray | None:
    name = spec.parts[part].analysis
    if spec.analyses[name] or part not in (layout.round(name, 1), layout.traced(name)):
        return None
    forward = Forward.of(Study.frozen(spec), name)
    return (forward.sampled if part == layout.traced(name) else forward).design()
