"""Runs that the user supplies: an imported first wave, and the results of a simulator run elsewhere.

They never enter the run store. The user's files are their only source, so that editing one cannot go unseen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.config.document import LocatedError, locating
from cardiuq.core.arrays import FloatArray
from cardiuq.core.files import replacing
from cardiuq.core.runs import Runs
from cardiuq.core.seeds import stream
from cardiuq.external.exchange import Exchange
from cardiuq.external.imported import ImportedRuns, import_runs, uncovered
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study.study import Study
from cardiuq.study.tally import designed_parts, read_design
lazy from cardiuq.calibrate.designs import first_design
lazy from cardiuq.store.results import Results


def describe_import(study: Study) -> dict[str, Any] | None:
    """Return `Spec.imported`."""
    if study.settings.first_wave is None:
        return None
    imported = _read_import(study, study.simulator.outputs)
    added = len(_gaps(study, imported))
    account = imported.describe(Path(study.settings.first_wave).name, added)
    return {"fingerprint": imported.fingerprint, "added": added, "account": account}


def imported_runs(spec: Spec) -> Runs:
    return replace(_frozen_import(spec).runs, units=spec.units)


def points_beside_import(spec: Spec) -> FloatArray:
    """Return the points that wave 1 must still run. Usually there are none."""
    return _gaps(Study.frozen(spec), _frozen_import(spec))


def returned_runs(layout: Layout, spec: Spec, part: str) -> Runs:
    """Return the user's results for a design. If there are none yet, ask for them and stop the workflow."""
    exchange = _exchange(layout, spec, part)
    exchange.export()
    runs = exchange.returned()
    if runs is None:
        request = f"{spec.parts[part].title.capitalize()} is waiting for your simulator. {exchange.request()}"
        with replacing(layout.request(part)) as scratch:
            scratch.write_text(request)
        raise LocatedError(request)
    return replace(runs, units=spec.units)


def edited_parts(layout: Layout, spec: Spec) -> Iterator[str]:
    """Yield the parts whose returned results have been edited since they were taken in."""
    for part in designed_parts(layout, spec):
        own = spec.of_part(part)
        taken_in = own.is_offline and layout.runs(part).exists() and len(read_design(layout, part))
        if taken_in and (now := _exchange(layout, own, part).returned()):
            used = Results(layout, own).runs(part).take(slice(-len(now), None))
            if not np.array_equal(now.values, used.values, equal_nan=True) or any(now.status != used.status):
                yield part


def _exchange(layout: Layout, spec: Spec, part: str) -> Exchange:
    label, space, points = (
        part.replace("waves/", "wave-").replace("/", "-"),
        Study.frozen(spec).space,
        read_design(layout, part),
    )
    return Exchange(layout.exchange.absolute(), label, spec.fingerprint, space, spec.outputs, points)


def _read_import(study: Study, outputs: Sequence[str]) -> ImportedRuns:
    with locating(study.path, "first_wave"):
        return import_runs(study.folder / str(study.settings.first_wave), study.space, outputs)


def _frozen_import(spec: Spec) -> ImportedRuns:
    imported = _read_import(Study.frozen(spec), spec.outputs)
    if not spec.imported or imported.fingerprint != spec.imported["fingerprint"]:
        raise LocatedError(f"{spec.study}: Its `first_wave` changed while the study ran. Run it again.")
    return imported


def _gaps(study: Study, imported: ImportedRuns) -> FloatArray:
    settings = study.settings
    assert settings.history_matching
    design = first_design(study.space, settings.history_matching, settings.seed)
    return uncovered(design, imported.runs.points, study.space, stream(settings.seed, "cover"))
