"""What a run keeps: crossings of two levels, and samples of the voltage."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.tissue.layout import Layout
from cardiuq.tissue.marching import weighted_sums
from cardiuq.tissue.ranks import Ranks


@dataclass(frozen=True, eq=False)
class Recording:
    """A node activates as it rises through `activation`, and again only after falling through the other."""

    activation: float
    repolarisation: float
    probes: ArrayLike = ()
    """Nodes whose voltage is kept at every step."""
    frames_every_ms: float | None = None
    frame_nodes: ArrayLike | None = None
    frames_from_ms: float = 0.0
    sums_every_ms: float | None = None
    sum_weights: ArrayLike | None = None
    """(n_sums, n_nodes)"""

    def __post_init__(self) -> None:
        if self.repolarisation > self.activation:
            raise ValueError("The level of repolarisation cannot be above that of activation.")


@dataclass(frozen=True)
class Beats:
    """(n_nodes, n_beats), padded with NaN. Column k is each node's own k-th beat."""

    activation_ms: FloatArray
    repolarisation_ms: FloatArray


@dataclass(frozen=True)
class Samples:
    """`values` has a row for each time."""

    time_ms: FloatArray
    values: NDArray


class _Chosen:
    """This rank's share of some nodes: their positions in the list, and their slots."""

    def __init__(self, layout: Layout, nodes: ArrayLike | None) -> None:
        slots = layout.slot_of if nodes is None else layout.slot_of[np.asarray(nodes, np.int64).ravel()]
        self.n, self.columns = len(slots), np.flatnonzero(slots >= 0)
        self.slots = slots[self.columns]
        self.places = layout.places(self.slots)


class Recorder:
    """One rank's records. Each is a list of pieces, which copies share and never change."""

    def __init__(
        self, recording: Recording, layout: Layout, ranks: Ranks, dt_ms: float, limit: float
    ) -> None:
        self.recording, self.layout, self.ranks, self.dt_ms = recording, layout, ranks, dt_ms
        self.probed = _Chosen(layout, recording.probes)
        self.framed = _Chosen(layout, recording.frame_nodes if recording.frames_every_ms else ())
        weights = np.array(recording.sum_weights if recording.sums_every_ms else np.zeros((0, 0)), ndmin=2)
        # No sum of voltages within the limit can overflow.
        self.sum_unit = np.maximum(np.abs(weights).sum(axis=1), 1e-250) * limit / 2.0**62
        summed = _Chosen(layout, None if recording.sums_every_ms else ())
        self.weights = np.zeros((len(weights), layout.n_places))
        self.weights[:, summed.places] = weights[:, summed.columns] / self.sum_unit[:, None]
        self.pieces: dict[str, list[NDArray]] = {
            "crossings": [np.zeros((0, 2), np.int32)],
            "crossing_steps": [np.zeros(0)],
            "probes": [np.zeros((0, len(self.probed.slots)), layout.weights.dtype)],
            "frames": [np.zeros((0, len(self.framed.slots)), np.float32)],
            "sums": [np.zeros((0, len(weights)), np.int64)],
        }
        self.taken = {"frames": 0, "sums": 0}
        every = {"frames": recording.frames_every_ms, "sums": recording.sums_every_ms}
        self.every_ms = {name: interval for name, interval in every.items() if interval}

    def copy(self) -> Recorder:
        twin = copy.copy(self)
        twin.pieces, twin.taken = {name: list(kept) for name, kept in self.pieces.items()}, dict(self.taken)
        return twin

    def arrays(self) -> dict[str, NDArray]:
        return {name: self._joined(name) for name in self.pieces}

    def restore(self, arrays: Mapping[str, NDArray]) -> None:
        self.pieces = {name: [arrays[name]] for name in self.pieces}
        self.taken = {name: len(arrays[name]) for name in self.taken}

    def add_crossings(self, crossings: NDArray[np.int32], steps: FloatArray) -> None:
        """Keep the slot and number of each crossing, (n, 2), and its time in steps."""
        if len(steps):
            self.pieces["crossings"].append(crossings.astype(np.int32))
            self.pieces["crossing_steps"].append(steps.copy())

    def next_sample(self) -> float:
        """Return the first step at which a frame or sum can be taken."""
        return np.ceil(min(map(self._due, self.every_ms), default=np.inf))

    def sample(self, step: int, voltage: NDArray) -> None:
        """Take the frames and sums that fell within the last step."""
        for name in self.every_ms:
            while (back := step - self._due(name)) >= 0:
                rows = voltage.take(self.framed.places, axis=1) if name == "frames" else voltage
                now, before = rows[step % 2], rows[1 - step % 2]
                between = now + now.dtype.type(back) * (before - now)
                values = (
                    between.astype(np.float32) if name == "frames" else weighted_sums(between, self.weights)
                )
                self.pieces[name].append(values[None])
                self.taken[name] += 1

    def _due(self, name: str) -> float:
        start_ms = self.recording.frames_from_ms if name == "frames" else 0.0
        return round((start_ms + self.taken[name] * self.every_ms[name]) / self.dt_ms, 6)

    def _joined(self, name: str) -> NDArray:
        if len(self.pieces[name]) > 1:
            self.pieces[name] = [np.concatenate(self.pieces[name])]
        return self.pieces[name][0]

    def activated_since(self, step: float, first_piece: int) -> IntArray:
        """Return the slots that activated at or after a step, among the pieces from `first_piece` on."""
        pairs = zip(
            self.pieces["crossings"][first_piece:], self.pieces["crossing_steps"][first_piece:], strict=True
        )
        slots = [crossings[(steps >= step) & (crossings[:, 1] % 2 == 0), 0] for crossings, steps in pairs]
        return np.concatenate([np.zeros(0, np.int64), *slots])

    def beats(self, nodes: ArrayLike | None) -> Beats:
        chosen = _Chosen(self.layout, nodes)
        (slots, numbers), steps = self._joined("crossings").T, self._joined("crossing_steps")
        # A node may be listed twice, so each gets one column first.
        columns = np.full(self.layout.nodes.size, -1, np.int32)
        columns[chosen.slots] = np.arange(len(chosen.slots))
        wanted = columns[slots] >= 0
        n_beats = max(self.ranks.each(int(numbers[wanted].max(initial=0)) // 2 + 1))
        times = np.full((2 * n_beats, len(chosen.slots)), np.nan)
        times[numbers[wanted], columns[slots[wanted]]] = steps[wanted] * self.dt_ms
        times = self.ranks.columns(
            times[:, columns[chosen.slots]], chosen.columns, chosen.n, everywhere=nodes is not None
        )
        return Beats(times[::2].T, times[1::2].T)

    def probes(self) -> Samples:
        values = self.ranks.columns(
            self._joined("probes"), self.probed.columns, self.probed.n, everywhere=True
        )
        return Samples(np.arange(len(values), dtype=float) * self.dt_ms, values.astype(float))

    def frames(self) -> Samples:
        values = self.ranks.columns(
            self._joined("frames"), self.framed.columns, self.framed.n, everywhere=False
        )
        times_ms = self.recording.frames_from_ms + np.arange(len(values), dtype=float) * self.every_ms.get(
            "frames", 0.0
        )
        return Samples(times_ms, values)

    def sums(self) -> Samples:
        values = np.sum(self.ranks.each(self._joined("sums")), axis=0) * self.sum_unit
        return Samples(np.arange(len(values), dtype=float) * self.every_ms.get("sums", 0.0), values)

    def everywhere(self, voltage: NDArray) -> FloatArray:
        """Return a row of voltage for all nodes, on the first rank."""
        chosen = _Chosen(self.layout, None)
        values = voltage[chosen.places][None].astype(float)
        return self.ranks.columns(values, chosen.columns, chosen.n, everywhere=False)[0]
