"""What each file of a run store holds, known without opening thousands of them."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray, IntArray
from cardiuq.core.files import replacing

ROW = np.dtype([("hash", "u8"), ("ok", "?"), ("seconds", "f4"), ("memory_mb", "f4"), ("saved", "f8")])
"""One stored run: its point's hash, what it cost (NaN if unmeasured), and its file's modification time."""


@dataclass(frozen=True)
class Entry:
    size: int
    """The file's length. A file of another length is read afresh."""
    rows: np.ndarray
    """A `ROW` for each of its runs that can serve the study."""


def bits(points: FloatArray) -> np.ndarray:
    return np.ascontiguousarray(points, dtype=np.float64).view(np.uint64)


def point_hashes(points: FloatArray) -> np.ndarray:
    """Return 64 bits for each point. They only choose files to read, where points are compared in full."""
    hashes = np.zeros(len(points), dtype=np.uint64)
    for column in bits(points).T:
        hashes ^= column
        for _ in range(2):
            hashes = (hashes ^ (hashes >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return hashes


@dataclass(frozen=True)
class Hashes:
    """Those of some points, in rising order, with the row of each."""

    values: np.ndarray
    rows: IntArray

    @classmethod
    def of(cls, points: FloatArray) -> Hashes:
        hashes = point_hashes(points)
        rows = np.argsort(hashes)
        return cls(hashes[rows], rows)

    def hold(self, others: np.ndarray) -> BoolArray:
        """Return which of the other hashes are among these."""
        order, held = np.argsort(others), np.empty(len(others), dtype=bool)
        held[order] = self._spans(others[order])[1] > 0
        return held

    def match(self, others: np.ndarray) -> tuple[IntArray, IntArray]:
        """Return the rows whose hash is among the others, and for each, its first position there."""
        distinct, first = np.unique(others, return_index=True)
        starts, counts = self._spans(distinct)
        places = np.repeat(starts + counts - np.cumsum(counts), counts) + np.arange(counts.sum())
        return self.rows[places], np.repeat(first, counts)

    def _spans(self, rising: np.ndarray) -> tuple[IntArray, IntArray]:
        starts = np.searchsorted(self.values, rising)
        return starts, np.searchsorted(self.values, rising, "right") - starts


def read_index(path: Path) -> dict[str, Entry]:
    """Return the entries by file name. The index only saves time, so a missing or damaged one is empty."""
    try:
        with path.open("rb") as file, np.load(file) as index:
            rows = np.split(index["rows"], np.cumsum(index["counts"])[:-1])
            return dict(
                zip(
                    index["names"].tolist(),
                    map(Entry, index["sizes"].tolist(), rows, strict=False),
                    strict=True,
                )
            )
    except OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile:
        return {}


def write_index(path: Path, entries: Mapping[str, Entry]) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(
            file,
            names=np.array(list(entries), dtype=str),
            sizes=[entry.size for entry in entries.values()],
            counts=[len(entry.rows) for entry in entries.values()],
            rows=all_rows(entries),
        )


def all_rows(entries: Mapping[str, Entry]) -> np.ndarray:
    return np.concatenate([np.empty(0, ROW), *(entry.rows for entry in entries.values())])
