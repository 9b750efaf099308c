"""Removing stored runs, which nothing else does."""

from pathlib import Path

import numpy as np

from cardiuq.core.errors import InputError
from cardiuq.store.datasets import runs_from_dataset
from cardiuq.store.layout import AUDIT, Layout
from cardiuq.store.netcdf import read_dataset
from cardiuq.store.run_store import RunStore
from cardiuq.store.spec import Spec
from cardiuq.study.driver import Driver
from cardiuq.study.tally import read_design


def prune_store(layout: Layout, dry_run: bool) -> str:
    """Remove each store file that holds no run of the study as it last ran, and say how much that was."""
    spec = Spec.read(layout)
    if layout.store.is_symlink():
        raise InputError(
            f"{layout.store}: It is a link, so other studies may use its runs. Prune it by hand."
        )
    with Driver.take(layout).lock:
        if not layout.report.exists():
            raise InputError(
                f"{layout.root}: The study has not finished, so it may yet use any run. Finish it first."
            )
        unused = sorted(set(layout.store.glob("*/*.nc")) - _used(layout, spec))
        amount = (
            f"{len(unused):,} files of unused runs ({sum(p.stat().st_size for p in unused) / 1e6:.1f} MB)"
        )
        if dry_run:
            return f"Would remove {amount} from {layout.store}."
        for path in unused:
            path.unlink()
        for folder in {path.parent for path in unused}:
            for index in folder.glob("index-*.npz"):
                index.unlink()
            if not any(folder.iterdir()):
                folder.rmdir()
        RunStore.of(layout.store, spec).save_index()
    return f"Removed {amount} from {layout.store}."


def _used(layout: Layout, spec: Spec) -> set[Path]:
    parts = [*map(layout.part, layout.wave_folders()), AUDIT]
    points = np.concatenate([read_design(layout, part) for part in parts])
    used = RunStore.of(layout.store, spec).files_with(points)
    if spec.traces_fingerprint:
        traced = runs_from_dataset(read_dataset(layout.traces)).points
        used += RunStore(layout.store, spec.traces_fingerprint, tuple(spec.outputs), {}).files_with(traced)
    return set(used)
