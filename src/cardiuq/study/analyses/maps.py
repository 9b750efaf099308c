"""Maps and frames of one run, for any study of tissue."""

from typing import Any

from cardiuq.study.analyses import Analysis
lazy from cardiuq.study.draft import Draft

NAME = "maps"


def _has_tissue(settings: Any) -> bool:
    """The study's own simulator may be tissue, or one that a section names."""
    others = [getattr(getattr(settings, name), "simulator", None) or {} for name in settings.analyses()]
    return "tissue" in [settings.simulator.kind, *(other.get("kind") for other in others)]


def _draft(draft: Draft) -> None:
    spec, layout = draft.spec, draft.layout
    kinds = {
        name: spec.with_simulator(name).settings["simulator"]["kind"] for name in (None, *spec.simulators)
    }
    name = next(name for name, kind in kinds.items() if kind == "tissue")
    if name is None and "history_matching" in spec.analyses:
        draft.follow("history_matching")
    draft.scope(NAME, draft.simulator_causes(name), code=["tissue"])
    outputs, ranks = [layout.maps, layout.summary_of(NAME)], spec.with_simulator(name).ranks
    draft.step("record_maps", *filter(None, [name]), outputs=outputs, long=True, ranks=ranks)


ANALYSIS = Analysis(
    scopes={NAME: lambda layout: [layout.summary_of(NAME), layout.maps]},
    draft=_draft,
    stages={"record_maps": "cardiuq.study.maps"},
    report=("tissue",),
    applies=_has_tissue,
)
