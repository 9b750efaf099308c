"""Keeping a results folder free of anything stale or damaged. No stored run is ever touched."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import netCDF4
import numpy as np

from cardiuq.config.document import LocatedError
from cardiuq.core.errors import InputError
from cardiuq.store.json_files import read_json
from cardiuq.store.layout import Layout
from cardiuq.store.run_store import RunStore
from cardiuq.store.spec import Spec
from cardiuq.study.analyses import Files, analyses
from cardiuq.study.batches import owners
from cardiuq.study.tally import designed_parts, read_design

SCOPES: dict[str, Files] = {
    **{scope: files for analysis in analyses().values() for scope, files in analysis.scopes.items()},
    "report": lambda layout: (layout.report, layout.figures, layout.summary),
}
"""Groups of files that go stale together, each after those that it may be made from."""


@dataclass(frozen=True)
class ResultsFolder:
    """While a scope's stamp exists, every file of that scope was made from what the stamp's name digests."""

    layout: Layout

    def require_ours(self, scopes: Iterable[str]) -> None:
        """Refuse a folder in which a study would overwrite or remove the user's own files."""
        root = self.layout.root
        if root.exists() and not root.is_dir():
            raise LocatedError(f"{root}: This is a file. Give a folder for the results.")
        try:
            ours = read_json(self.layout.spec)["keys"]
        except InputError:
            ours = SCOPES if self.layout.spec.exists() or self.layout.lock.exists() else ()
        for path in self._files(
            *(scope for scope in scopes if scope not in ours and not self._stamps(scope))
        ):
            if path.exists():
                raise LocatedError(
                    f"{root}: It holds {path.name}, which a study would replace. "
                    "Move that away, or give another folder for the results."
                )

    def remove_stale(self, keys: Mapping[str, str]) -> None:
        """Remove the files of every scope that lacks the stamp of its key, or that the study has lost."""
        for scope in reversed(SCOPES):
            if scope not in keys and self._stamps(scope):
                remove([*self._files(scope), *self._stamps(scope)])
            elif scope in keys and not self.layout.stamp(scope, keys[scope]).exists():
                remove([*self._stamps(scope), *self._files(scope)])

    def remove_waves_after(self, last: int) -> None:
        remove(folder for wave, folder in self.layout.wave_folders().items() if wave > last)

    def remove_from(self, spec: Spec, part: str) -> None:
        """Remove a part's runs, after all that was made from them. Its design stays."""
        layout, name = self.layout, spec.parts[part].analysis
        stale = [layout.runs(part), *analyses()[name].made_from(layout, part)]
        for step in spec.steps:
            if {layout.root / path for path in step.inputs} & set(stale):
                outputs = [layout.root / path for path in step.outputs]
                stale += [
                    *outputs,
                    *(layout.runs(each) for each in spec.parts if layout.design(each) in outputs),
                ]
        followers = {name}
        for later, followed in spec.analyses.items():
            if followers & set(followed):
                followers.add(later)
                stale += self._files(*analyses()[later].scopes)
        remove([*self._files("report"), *reversed(stale)])

    def remove_damaged(self) -> None:
        """Remove files that were cut short. Snakemake rebuilds what is missing, but trusts what exists."""
        layout = self.layout
        owned = list(self._files(*(scope for scope in SCOPES if self._stamps(scope))))
        inside = [path for folder in owned for path in folder.rglob("*")]
        for path in dict.fromkeys([*owned, *inside, layout.spec, layout.driver]):
            if path.suffix in (".nc", ".json", ".html") and path.is_file() and not _is_whole(path):
                print(f"{path} is damaged, and will be rebuilt.", flush=True)
                path.unlink()
        if not layout.spec.exists():
            remove(self._stamps("report"))  # No rule writes the spec; any job that is due has it written.

    def remove_false_receipts(self, spec: Spec) -> None:
        """Remove the receipts of runs that the store has lost, so that jobs redo them and not the driver."""
        layout, stores = self.layout, {}
        for name in dict.fromkeys(part.simulator for part in spec.parts.values()):
            stores[name] = RunStore.of(layout.store, spec.with_simulator(name))
            stores[name].catalogue()  # This names any damaged file.
        for part in designed_parts(layout, spec):
            if layout.runs(part).exists():
                continue
            stored, _ = stores[spec.parts[part].simulator].look_up(read_design(layout, part))
            for receipt in (layout.root / part).glob(layout.receipt(part, "*").name):
                job, jobs = map(int, re.findall(r"\d+", receipt.name))
                if not np.all(stored[owners(spec.of_part(part), len(stored), jobs) == job]):
                    receipt.unlink()

    def remove_scratch(self) -> None:
        """Remove what killed jobs were in the middle of writing."""
        layout, pattern = self.layout, f".*.{'?' * 12}.part"
        remove([layout.running])
        folders = ("", "spec/", "store/*/", "logs/usage/")
        remove(path for folder in folders for path in layout.root.glob(folder + pattern))
        remove(path for folder in self._files(*SCOPES) for path in folder.rglob(pattern))

    def _stamps(self, scope: str) -> list[Path]:
        return list(self.layout.spec.parent.glob(self.layout.stamp(scope, "*").name))

    def _files(self, *scopes: str) -> Iterator[Path]:
        for scope in scopes:
            yield from SCOPES[scope](self.layout)


def remove(paths: Iterable[Path]) -> None:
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
    except OSError, ValueError:
        return False
    return True
