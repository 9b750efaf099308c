"""Keeping a results folder free of anything stale or damaged. No stored run is ever touched."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import netCDF4
import numpy as np

from cardiuq.config.document import LocatedError
from cardiuq.store.layout import AUDIT, Layout, wave_of
from cardiuq.store.run_store import RunStore
from cardiuq.store.spec import Spec
from cardiuq.study.batches import owners
from cardiuq.study.tally import read_design

SCOPES = ("first_wave", "waves", "ending", "report")
"""Groups of files that go stale together. Whatever makes one stale makes the later ones stale too."""


@dataclass(frozen=True)
class ResultsFolder:
    """While a scope's stamp exists, every file of that scope was made from what the stamp's name digests."""

    layout: Layout

    def require_ours(self) -> None:
        """Refuse a folder in which a study would overwrite or remove the user's own files."""
        root = self.layout.root
        if root.exists() and not root.is_dir():
            raise LocatedError(f"{root}: This is a file. Give a folder for the results.")
        if self.layout.spec.exists() or self.layout.lock.exists():
            return
        for path in (self.layout.waves, *self._files("ending"), *self._files("report")):
            if path.exists():
                raise LocatedError(
                    f"{root}: It holds no study, but holds {path.name}, which a study would replace. "
                    "Move that away, or give another folder for the results."
                )

    def remove_stale(self, keys: Mapping[str, str]) -> None:
        """Remove the files of every scope that lacks the stamp of its key."""
        for scope in reversed(SCOPES):
            if not self.layout.stamp(scope, keys[scope]).exists():
                _remove([*self._stamps(scope), *self._files(scope)])

    def remove_waves_after(self, last: int) -> None:
        _remove(folder for wave, folder in self.layout.wave_folders().items() if wave > last)

    def remove_from(self, part: str) -> None:
        """Remove a part's runs, after all that was made from them. Its design stays."""
        layout = self.layout
        _remove([*self._files("report"), layout.summary, layout.audit])
        if part != AUDIT:
            wave = wave_of(part)
            _remove(self._files("ending"))
            self.remove_waves_after(wave)
            _remove(layout.wave_files(wave)[2:])
        layout.runs(part).unlink()

    def remove_damaged(self) -> None:
        """Remove files that were cut short. Snakemake rebuilds what is missing, but trusts what exists."""
        layout = self.layout
        parts = [*layout.wave_folders().values(), layout.root / AUDIT]
        files = [path for part in parts for pattern in ("*.nc", "*.json") for path in part.glob(pattern)]
        for path in [*files, *self._files("ending"), layout.report, layout.spec, layout.driver]:
            if path.is_file() and not _is_whole(path):
                print(f"{path} is damaged, and will be rebuilt.", flush=True)
                path.unlink()
        if not layout.spec.exists():
            _remove(self._stamps("report"))  # No rule writes the spec; any job that is due has it written.

    def remove_false_receipts(self, spec: Spec) -> None:
        """Remove the receipts of runs that the store has lost, so that jobs redo them and not the driver."""
        layout, store = self.layout, RunStore.of(self.layout.store, spec)
        store.catalogue()  # This names any damaged file.
        for part in layout.parts():
            if layout.runs(part).exists() or not layout.stamp("first_wave", spec.keys["first_wave"]).exists():
                continue
            stored, _ = store.look_up(read_design(layout, part))
            for receipt in (layout.root / part).glob(layout.receipt(part, "*").name):
                job, jobs = map(int, re.findall(r"\d+", receipt.name))
                if not np.all(stored[owners(spec, len(stored), jobs) == job]):
                    receipt.unlink()

    def remove_scratch(self) -> None:
        """Remove what killed jobs were in the middle of writing."""
        _remove([self.layout.running])
        folders = ("", "spec/", "waves/*/", f"{AUDIT}/", "store/*/", "logs/usage/")
        _remove(path for folder in folders for path in self.layout.root.glob(f"{folder}.*.{'?' * 12}.part"))

    def _stamps(self, scope: str) -> list[Path]:
        return list(self.layout.spec.parent.glob(self.layout.stamp(scope, "*").name))

    def _files(self, scope: str) -> Iterator[Path]:
        layout = self.layout
        match scope:
            case "first_wave":
                yield from layout.wave_folders().values()
            case "waves":
                yield from (folder for wave, folder in layout.wave_folders().items() if wave > 1)
                yield from (layout.emulators(1), layout.region(1), layout.decision(1), layout.next_design(1))
            case "ending":
                yield from (
                    layout.summary,
                    layout.nroy,
                    layout.projections,
                    layout.traces,
                    layout.root / AUDIT,
                )
            case "report":
                yield from (layout.report, layout.figures)


def _remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _is_whole(path: Path) -> bool:
    try:
        if path.suffix == ".nc":
            netCDF4.Dataset(path).close()  # HDF5 compares the file's length with the one in its header.
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        else:
            return path.read_bytes().rstrip().endswith(b"</html>")
    except (OSError, ValueError):
        return False
    return True
