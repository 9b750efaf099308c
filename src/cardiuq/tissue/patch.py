"""The state of one rank's nodes, and the calls that advance it."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.tissue.domain import CHUNK, Values
from cardiuq.tissue.kernel import N_MODES, Argument, Scalar
from cardiuq.tissue.layout import PACE, PLACE, Layout, aligned, aligned_copy
from cardiuq.tissue.marching import LOG_SLACK, LOGGED, is_still, march
from cardiuq.tissue.membrane import Membrane
from cardiuq.tissue.ranks import Halos
from cardiuq.tissue.recording import Recorder
from cardiuq.tissue.schedule import RECEIVE, SEND, plan_round, steps_in_round
from cardiuq.tissue.stepping import CALM, Steps


class Patch:
    """`state` holds all that changes. `voltage[step % 2]` is the present, and the other row a step before."""

    def __init__(
        self,
        membrane: Membrane,
        layout: Layout,
        steps: Steps,
        parameters: Sequence[Values],
        initial: Mapping[str, Values],
        recorder: Recorder,
    ) -> None:
        self.membrane, self.layout, self.steps, self.step = membrane, layout, steps, 0
        self.function, dtype = membrane.code.address("step"), membrane.dtype
        slots = layout.nodes.shape
        self.state: dict[str, NDArray] = {
            "voltage": aligned((2, layout.n_places), dtype),
            "history": aligned((2, *slots), dtype),
            "held": aligned((2, slots[0] * membrane.multirate, slots[1]), dtype),
            "memory": aligned((slots[0], membrane.n_rows, slots[1]), dtype),
            "near": np.ones(slots[0], np.uint8),
            "counts": np.where(layout.nodes >= 0, np.int32(0), np.int32(-1)),
        }
        for first in range(0, slots[0], CHUNK // slots[1]):
            self._fill(slice(first, first + CHUNK // slots[1]), parameters, initial)
        levels = recorder.recording.activation, recorder.recording.repolarisation
        self.levels = np.array(levels, dtype)
        self.constants, self.first_constants = self._constants(np.array([np.ravel(p)[0] for p in parameters]))
        self.scalars = self._vectors(
            [*np.multiply(steps.weights, steps.dt_ms), *levels, CALM * membrane.span]
        )
        self.blocks, self.pace = layout.blocks.copy(), aligned((1, slots[1]), dtype)
        self._plan(recorder.probed.slots)
        self._bind()

    def copy(self) -> Patch:
        twin = copy.copy(self)
        twin.state = {name: aligned_copy(values) for name, values in self.state.items()}
        twin.blocks = self.blocks.copy()
        twin._bind()
        return twin

    def _plan(self, probed: NDArray[np.int32]) -> None:
        layout, state = self.layout, self.state
        busy = [state["voltage"], state["history"], layout.weights, layout.picks]
        busy.append(state["held"][0] if self.membrane.multirate else state["memory"])
        self.depth = steps_in_round(layout.halo, sum(part.nbytes for part in busy) / max(len(self.blocks), 1))
        if len(layout.stripes) > 1:  # Longer rounds would leave most of a stripe to be stepped singly.
            thinnest = min(stripe.last - stripe.first for stripe in layout.stripes)
            self.depth = max(min(self.depth, thinnest // (5 * layout.halo)), 1)
        rows, order = plan_round(layout.stripes, layout.numbers, layout.halo, self.depth), np.argsort(probed)
        self.schedule = np.hstack([rows, np.searchsorted(probed[order], rows[:, 1:] * self.membrane.lanes)])
        self.probes = np.column_stack([layout.places(probed[order]), order])

    def _bind(self) -> None:
        """Make the scratch arrays, and the table of addresses that the compiled step reads."""
        state, layout = self.state, self.layout
        longest = np.max(self.schedule[:, 2] - self.schedule[:, 1], initial=0)
        self.crossed = np.empty((longest, 2), np.int32)
        size = LOG_SLACK + longest * self.membrane.lanes
        self.log, self.log_steps = np.empty((size, 2), np.int32), np.empty(size)
        arrays = [*state["voltage"], *state["history"], *state["held"], state["memory"], state["near"]]
        arrays += [self.blocks, layout.weights, layout.windows, layout.picks, self.pace]
        arrays += [self.constants, self.scalars, self.crossed]
        addresses = [array.ctypes.data for array in arrays]
        self.arguments = np.array([*addresses, self.steps.ratio, *layout.offsets], np.int64)

    @property
    def voltage(self) -> NDArray:
        return self.state["voltage"][self.step % 2]

    def _fill(self, blocks: slice, parameters: Sequence[Values], initial: Mapping[str, Values]) -> None:
        membrane, layout = self.membrane, self.layout

        def in_slots(values: Values) -> FloatArray:
            return layout.spread(np.asarray(values), blocks) if np.ndim(values) else np.full((1, 1), values)

        local = [in_slots(values) for values in parameters]
        table = np.stack(np.broadcast_arrays(np.zeros((1, 1)), *local), axis=-1)[..., 1:]
        own = membrane.initial(table.reshape(table.shape[0] * table.shape[1], len(local)))
        own = own.T.reshape(-1, *table.shape[:2])
        states = [
            in_slots(initial[name]) if name in initial else own[i] for i, name in enumerate(membrane.states)
        ]
        remainders = [states[i] - states[i].astype(membrane.dtype) for i in membrane.remainders]
        fields = [values for values, given in zip(local, parameters, strict=True) if np.ndim(given)]
        for i, values in enumerate([*states[1:], *remainders, *fields]):
            self.state["memory"][blocks, i] = values
        self.state["voltage"][:, layout.blocks[blocks, PLACE, None] + np.arange(membrane.lanes)] = states[0]

    def _constants(self, parameters: FloatArray) -> tuple[NDArray, NDArray]:
        """Return the constants of each mode, and those of the first step, which has nothing before it."""
        ratio = self.steps.ratio
        halves = np.array([[ratio, ratio], [ratio, 1], [1, ratio], [1, 1], [0, 1]]) * self.steps.dt_ms / 2
        # A held rate stands for its mean over the steps to come.
        ahead = (halves[:, 1] - self.steps.dt_ms / 2) / (ratio * self.steps.dt_ms)
        table = np.column_stack([self.membrane.constants(parameters, halves), ahead])
        return self._vectors(table[:N_MODES]), self._vectors(table[[N_MODES] * N_MODES])

    def _vectors(self, values: Sequence[float] | FloatArray) -> NDArray:
        vectors = aligned((*np.shape(values), self.membrane.lanes), self.membrane.dtype)
        with np.errstate(over="ignore"):
            vectors[...] = np.asarray(values)[..., None]
        return vectors

    def set_pace(self, pulses: Sequence[tuple[NDArray[np.int32], float]]) -> None:
        """Give each set of slots its rate. Their blocks take short steps, even at a rate of 0."""
        lanes = self.membrane.lanes
        self.blocks[:, PACE] = 0
        for slots, _ in pulses:
            self.blocks[slots // lanes, PACE] = 1
        paced = np.flatnonzero(self.blocks[:, PACE])
        self.blocks[paced, PACE] = 1 + np.arange(len(paced))
        self.pace = aligned((1 + len(paced), lanes), self.membrane.dtype)
        for slots, rate in pulses:
            self.pace[self.blocks[slots // lanes, PACE], slots % lanes] += rate
        self.arguments[Argument.PACE] = self.pace.ctypes.data

    def set_voltage(self, slots: NDArray[np.int32], values: FloatArray, recorder: Recorder) -> None:
        self.state["voltage"][:, self.layout.places(slots)] = values
        self.note_jumps(recorder)
        self.state["held"][1] = 2 * CALM * self.membrane.span  # All blocks take short steps for a while.

    def note_jumps(self, recorder: Recorder) -> None:
        """Record as crossing now those nodes that have been put beyond their next level."""
        counts, slots = self.state["counts"].ravel(), self.layout.filled
        voltage, excited = self.voltage[self.layout.places(slots)], counts[slots] % 2 == 1
        slots = slots[np.where(excited, voltage < self.levels[1], voltage >= self.levels[0])]
        recorder.add_crossings(np.column_stack([slots, counts[slots]]), np.full(len(slots), float(self.step)))
        counts[slots] += 1

    def is_still(self, limit: float) -> bool:
        """Say whether no node is excited, or has a dV/dt as large as `limit`."""
        return is_still(self.state["counts"].ravel(), self.state["history"][1 - self.step % 2].ravel(), limit)

    def advance(self, stop: int, recorder: Recorder, halos: Halos) -> None:
        """Go to the step `stop`, with the stimulus as it is."""
        if self.step == 0:
            # The rates start with a jump from nothing, whose value at the jump is half its height.
            scalars = aligned_copy(self.scalars)
            scalars[Scalar.NEWEST] /= 2
            scalars[Scalar.CALM] = -1
            arguments = self.arguments.copy()
            arguments[Argument.CONSTANTS] = self.first_constants.ctypes.data
            arguments[Argument.SCALARS] = scalars.ctypes.data
            self._march(1, arguments, recorder, halos)
            self.state["history"] /= 2
        self._march(stop, self.arguments, recorder, halos)

    def _march(self, stop: int, arguments: IntArray, recorder: Recorder, halos: Halos) -> None:
        traces = np.empty((stop - self.step, len(self.probes)), self.membrane.dtype)

        def keep(n: int) -> None:
            recorder.add_crossings(self.log[:n], self.log_steps[:n])

        actions = {SEND: halos.start, RECEIVE: halos.wait, LOGGED: keep}
        plan = self.function, arguments, self.step, stop, self.schedule, self.depth
        arrays = self.state["voltage"], self.blocks, self.crossed, self.levels, self.state["counts"]
        for action, value in march(*plan, *arrays, self.log, self.log_steps, self.probes, traces):
            actions[action](value)
        recorder.pieces["probes"].append(traces)
        self.step = stop
