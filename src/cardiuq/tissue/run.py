"""A compiled membrane on a layout, with given steps: stimulating it, advancing it and reading it."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cardiuq.core.arrays import FloatArray
from cardiuq.core.runs import OK
from cardiuq.tissue.checkpoint import Checkpoints, Saver, fingerprint
from cardiuq.tissue.domain import Values
from cardiuq.tissue.layout import Layout
from cardiuq.tissue.membrane import Membrane
from cardiuq.tissue.patch import Patch
from cardiuq.tissue.ranks import Ranks
from cardiuq.tissue.recording import Beats, Recorder, Recording, Samples
from cardiuq.tissue.stepping import Steps

# Raise this with any change that alters a simulated value.
SOLVER_VERSION = 2
BLEW_UP = "blew_up"
# In spans: how far the voltage may go, and how fast per ms it may drift in quiet tissue.
_FURTHEST, _STILL = 20.0, 1e-4
# Checks come every so many ms, but no oftener than in this many steps of one node.
_CHECK_MS, _WATCH_MS, _LEAST_WORK = 10.0, 1.0, 100_000


@dataclass(frozen=True, eq=False)
class Stimulus:
    """One pulse, which adds `amplitude` to dV/dt."""

    nodes: ArrayLike
    start_ms: float
    duration_ms: float
    amplitude: float


@dataclass(frozen=True, eq=False)
class _Pulse:
    """A stimulus on this rank's slots. Step n stands for the times from n to n + 1 of `start` and `end`."""

    slots: NDArray[np.int32]
    start: float
    end: float
    amplitude: float
    ratio: int

    @property
    def changes(self) -> list[int]:
        """The steps at which its rate changes, between those that begin and end its short steps."""
        first, last = int(self.start), int(self.end)
        return [first - first % self.ratio, first, first + 1, last, last + 1, last + 1 + self.ratio]

    def rate(self, step: int) -> float:
        share = max(min(step + 1, self.end) - max(step, self.start), 0.0)
        return self.amplitude * share * (2 if step == 0 else 1)


class Run:
    """A run that can be stimulated, advanced, copied and read. Every rank must make the same calls."""

    def __init__(
        self,
        membrane: Membrane,
        layout: Layout,
        steps: Steps,
        parameters: Sequence[Values],
        initial: Mapping[str, Values],
        recording: Recording,
        ranks: Ranks,
    ) -> None:
        self._ranks, self._model, self.dt_ms = ranks, membrane.cell.model, steps.dt_ms
        self._limit = _FURTHEST * membrane.span
        self._recorder = Recorder(recording, layout, ranks, steps.dt_ms, 2 * self._limit)
        self._patch = Patch(membrane, layout, steps, parameters, initial, self._recorder)
        self._pulses: list[_Pulse] = []
        self._last_start = 0.0
        self.status, self.quiet = OK, False

    @property
    def time_ms(self) -> float:
        return self._patch.step * self.dt_ms

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._patch, twin._recorder, twin._pulses = self._patch.copy(), self._recorder.copy(), [*self._pulses]
        return twin

    def stimulate(self, stimulus: Stimulus) -> None:
        patch = self._patch
        start = stimulus.start_ms / self.dt_ms + 0.5
        if stimulus.start_ms < 0 or start < patch.step:
            raise ValueError(f"A stimulus at {stimulus.start_ms} ms is in the past of {self.time_ms} ms.")
        slots = np.unique(patch.layout.slot_of[np.asarray(stimulus.nodes)])
        end = start + stimulus.duration_ms / self.dt_ms
        self._pulses.append(_Pulse(slots[slots >= 0], start, end, stimulus.amplitude, patch.steps.ratio))
        self._last_start, self.quiet = max(self._last_start, start - 0.5), False

    def set_voltage(self, nodes: ArrayLike, values: Values) -> None:
        slots = self._patch.layout.slot_of[np.asarray(nodes)]
        own = slots >= 0
        self._patch.set_voltage(slots[own], np.broadcast_to(values, slots.shape)[own], self._recorder)
        self.quiet = False

    def run(
        self,
        until_ms: float,
        *,
        stop_when_quiet: bool = False,
        stop_when_activated: ArrayLike | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> str:
        """Advance to `until_ms`, or less than 1 ms beyond, and return the status.

        The run can stop sooner: once all is at rest and no stimulus is to come, or once each of some nodes
        has activated since the last stimulus began.
        """
        patch, recorder = self._patch, self._recorder
        end = self._whole_leaps(until_ms)
        if self.status != OK or end <= patch.step:
            return self.status
        watched = (
            None if stop_when_activated is None else patch.layout.slot_of[np.asarray(stop_when_activated)]
        )
        saver = checkpoints and self._resume(
            checkpoints, [end, stop_when_quiet, () if watched is None else watched]
        )
        waiting, seen = None, 0
        if watched is not None:
            waiting = np.zeros(patch.layout.nodes.size, bool)
            waiting[watched[watched >= 0]] = True
        least_ms = min(_LEAST_WORK / patch.layout.n_nodes * self.dt_ms, 2 * _CHECK_MS)
        check = self._whole_leaps(max(_CHECK_MS, least_ms))
        watch = check if waiting is None else self._whole_leaps(max(_WATCH_MS, least_ms))
        check -= check % watch
        for step in self._march(end, watch):
            if waiting is not None:
                waiting[recorder.activated_since(self._last_start, seen)] = False
                seen = len(recorder.pieces["crossings"])
            done = step == end or (waiting is not None and not any(self._ranks.each(bool(waiting.any()))))
            if done or step % check == 0:
                self._check()
                if done or self.status != OK or (stop_when_quiet and self.quiet):
                    break
                if saver and saver.is_due():
                    saver.save(step, patch.state | recorder.arrays() | {"step": np.array(step)})
                    seen = 0
        return self.status

    def _whole_leaps(self, time_ms: float) -> int:
        ratio = self._patch.steps.ratio
        return math.ceil(time_ms / self.dt_ms / ratio - 1e-9) * ratio

    def _march(self, end: int, pause: int) -> Iterator[int]:
        """Advance to the step `end`, yielding there and at each multiple of `pause`."""
        patch, recorder = self._patch, self._recorder
        if patch.step == 0:
            patch.note_jumps(recorder)
            recorder.pieces["probes"].append(patch.voltage[recorder.probed.places][None])
            recorder.sample(0, patch.state["voltage"])
        change: float = 0
        with self._ranks.halos(patch.state["voltage"], patch.layout.borders) as halos:
            halos.start(patch.step % 2)
            halos.wait(patch.step % 2)
            while (step := patch.step) < end:
                if step >= change:
                    self._pulses = [pulse for pulse in self._pulses if step < pulse.changes[-1]]
                    patch.set_pace([(p.slots, p.rate(step)) for p in self._pulses if p.changes[0] <= step])
                    change = min(
                        (at for p in self._pulses for at in p.changes if at > step), default=math.inf
                    )
                stop = int(min(end, change, recorder.next_sample(), step - step % pause + pause))
                patch.advance(stop, recorder, halos)
                recorder.sample(stop, patch.state["voltage"])
                if stop == end or stop % pause == 0:
                    yield stop

    def _check(self) -> None:
        patch = self._patch
        sound = patch.voltage.min() > -self._limit and patch.voltage.max() < self._limit
        quiet = all(pulse.changes[-1] <= patch.step for pulse in self._pulses)
        quiet = quiet and patch.is_still(_STILL * self._model.range.span)
        sound, self.quiet = np.all(self._ranks.each((bool(sound), quiet)), axis=0).tolist()
        self.status = OK if sound else BLEW_UP

    def _resume(self, checkpoints: Checkpoints, call: Sequence[ArrayLike]) -> Saver:
        """Go on from the last checkpoint of a run that began just as this one does, if there is one."""
        patch, recorder = self._patch, self._recorder
        layout = patch.layout
        identity: list[Any] = [SOLVER_VERSION, self._model.fingerprint, *call, patch.step, self._last_start]
        identity += [*patch.state.values(), patch.constants, patch.scalars, patch.steps.ratio, layout.offsets]
        identity += [layout.nodes, layout.blocks, layout.weights, layout.windows, layout.picks]
        identity += [value for pulse in self._pulses for value in astuple(pulse)]
        identity += [recorder.probed.places, recorder.framed.places, recorder.weights, str(recorder.every_ms)]
        saver = Saver(checkpoints, fingerprint([*identity, *recorder.arrays().values()]), self._ranks)
        if saved := saver.latest():
            for name, values in patch.state.items():
                values[...] = saved[name]
            recorder.restore(saved)
            patch.step = int(saved["step"])
        return saver

    def beats(self, nodes: ArrayLike | None = None) -> Beats:
        """Return the beats of some nodes, to every rank; or of all nodes, to the first rank alone."""
        return self._recorder.beats(nodes)

    def probes(self) -> Samples:
        return self._recorder.probes()

    def sums(self) -> Samples:
        return self._recorder.sums()

    def frames(self) -> Samples:
        """Only the first rank gets any columns."""
        return self._recorder.frames()

    def voltage(self) -> FloatArray:
        """Return the present voltage of every node, to the first rank alone."""
        return self._recorder.everywhere(self._patch.voltage)
