"""Saving a long run as it goes, one file for each rank."""

import hashlib
import time
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cardiuq.core.files import replacing
from cardiuq.tissue.ranks import Ranks


@dataclass(frozen=True)
class Checkpoints:
    """Where to save, and how often by the clock. Many runs can share a folder."""

    folder: Path
    every_s: float = 300.0


def fingerprint(arrays: Iterable[ArrayLike]) -> str:
    summary = hashlib.sha256()
    for values in map(np.ascontiguousarray, arrays):
        summary.update(f"{values.dtype}{values.shape}".encode())
        summary.update(values.data)
    return summary.hexdigest()


class Saver:
    """The checkpoints of the run that this rank's `identity` is part of."""

    def __init__(self, settings: Checkpoints, identity: str, ranks: Ranks) -> None:
        self.settings, self.ranks = settings, ranks
        self.stem = f"{fingerprint([ranks.each(identity)])[:32]}-{ranks.rank}"
        self.saved_at = time.monotonic()

    def latest(self) -> dict[str, NDArray] | None:
        """Return the newest state that every rank has intact."""
        steps = set.intersection(*self.ranks.each(set(self._files())))
        for step in sorted(steps, reverse=True):
            try:
                with np.load(self._path(step), allow_pickle=False) as file:
                    arrays = dict(file)
            except OSError, ValueError, EOFError, zipfile.BadZipFile:
                arrays = None
            if all(self.ranks.each(arrays is not None)):
                return arrays
        return None

    def is_due(self) -> bool:
        return self.ranks.each(time.monotonic() - self.saved_at >= self.settings.every_s)[0]

    def save(self, step: int, arrays: Mapping[str, NDArray]) -> None:
        with replacing(self._path(step)) as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        self.ranks.each(None)  # Older files go only once every rank has the new one.
        for other, path in self._files().items():
            if other != step:
                path.unlink()
        self.saved_at = time.monotonic()

    def _path(self, step: int) -> Path:
        return self.settings.folder / f"{self.stem}-{step}.npz"

    def _files(self) -> dict[int, Path]:
        return {
            int(path.stem.split("-")[-1]): path for path in self.settings.folder.glob(f"{self.stem}-*.npz")
        }
