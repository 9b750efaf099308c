"""Removing stored runs, which nothing else does."""

from pathlib import Path

from cardiuq.core.errors import InputError
from cardiuq.store.layout import Layout
from cardiuq.store.run_store import RunStore
from cardiuq.store.spec import Spec
from cardiuq.study.analyses import analyses
from cardiuq.study.driver import Driver
from cardiuq.study.folder import remove
from cardiuq.study.tally import designed_parts, read_design
lazy from cardiuq.external.command import failure_name
lazy from cardiuq.store.results import Results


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
        failures = _unused_failures(layout, spec)
        size = sum(path.stat().st_size for path in unused)
        size += sum(path.lstat().st_size for folder in failures for path in folder.rglob("*"))
        amount = f"{len(unused):,} files of unused runs"
        amount += (
            f" and {len(failures):,} folders of failed ones" * bool(failures) + f" ({size / 1e6:.1f} MB)"
        )
        if dry_run:
            return f"Would remove {amount} from {layout.root}."
        remove([*unused, *failures])
        for folder in {path.parent for path in [*unused, *failures]}:
            remove(folder.glob("index-*.npz"))
            if not any(folder.iterdir()):
                folder.rmdir()
        for name in {part.simulator for part in spec.parts.values()}:
            RunStore.of(layout.store, spec.with_simulator(name)).save_index()
    return f"Removed {amount} from {layout.root}."


def _used(layout: Layout, spec: Spec) -> set[Path]:
    used = {path for name in spec.analyses for path in analyses()[name].stored(layout, spec)}
    for part in designed_parts(layout, spec):
        used.update(RunStore.of(layout.store, spec.of_part(part)).files_with(read_design(layout, part)))
    return used


def _unused_failures(layout: Layout, spec: Spec) -> list[Path]:
    """Return the kept folders of a program's failed runs that are in none of the study's designs."""
    kept = set(layout.failed_runs("").glob("*/*"))
    for part in designed_parts(layout, spec):
        if kept and layout.runs(part).exists():
            runs, folder = (
                Results(layout, spec).runs(part),
                layout.failed_runs(spec.of_part(part).fingerprint),
            )
            failed = runs.take(~runs.ok)
            kept -= {folder / name for name in map(failure_name, failed.status, failed.points, strict=True)}
    return sorted(kept)
