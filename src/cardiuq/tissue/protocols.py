"""When and where a protocol stimulates, and the voltages that count as activation and recovery."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardiuq.cell.settings import Stimulus
from cardiuq.compiler.model import CellModel
from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.errors import InputError, under
from cardiuq.geometry.regions import coordinate, squared_distance
from cardiuq.tissue.preparation import Preparation
from cardiuq.tissue.settings import TissueProtocol, TissueSettings

FOLLOW_MS = 2000.0
"""Without a `duration`, a run ends this long after its last stimulus, if it has not come to rest."""
MAX_TRACE_SAMPLES = 1_000_000
AT = "_at_"


@dataclass(frozen=True)
class Thresholds:
    activation: float
    repolarisation: float

    @classmethod
    def of(cls, settings: TissueSettings, model: CellModel) -> Thresholds:
        scale, rest = model.range, model.system().initial[0].number
        # A file may start its cell in mid-beat.
        rest = rest if rest is not None and rest <= scale.resting else scale.resting - 0.4 * scale.span
        activation, recovery = settings.activation_threshold, settings.repolarisation_threshold
        if activation is not None and abs(activation - rest) <= 0.01 * scale.span:
            logging.getLogger("cardiuq").warning(
                f"{model.name} rests at {rest:g}, so crossing activation_threshold {activation:g} "
                f"would not mark a wave. Its default, {scale.excited:g}, is used."
            )
            activation = None
        for key, level in (("activation_threshold", activation), ("repolarisation_threshold", recovery)):
            if level is not None and not rest < level < rest + 1.6 * scale.span:
                unit = "mV" if scale.unit == "mV" else "on a scale from about 0 to 1"
                raise InputError(
                    f"{model.name} rests at {rest:.4g} {unit}, and its action potential does not cross "
                    f"{level:g}. Remove this key, or give a level within the action potential.",
                    key=("simulator", key),
                )
        activation = scale.excited if activation is None else activation
        if recovery is None:
            return cls(
                activation, min(max(scale.resting - 0.2 * scale.span, rest + 0.15 * scale.span), activation)
            )
        if recovery > activation:
            raise InputError(
                f"This is above the activation threshold, {activation:g}. Lower it.",
                key=("simulator", "repolarisation_threshold"),
            )
        return cls(activation, recovery)


class Plan:
    """A protocol that has been checked against its tissue."""

    def __init__(
        self, name: str, protocol: TissueProtocol, preparation: Preparation, model: CellModel
    ) -> None:
        self.protocol, self._preparation = protocol, preparation
        self.stimulus = protocol.stimulus or Stimulus(amplitude=0.35 * model.range.span, duration=2.0)
        with under("simulator", "protocols", name):
            with under("site"):
                self.site = self._low_end() if protocol.site is None else preparation.place(protocol.site)
            with under("s2_site"):
                self.s2_site = self._second_site()
            self._check_timing()

    @cached_property
    def times(self) -> FloatArray:
        """The stimuli at `site`."""
        protocol = self.protocol
        if protocol.times:
            return np.array(protocol.times)
        if protocol.burst and not (protocol.cycle_length or protocol.beats):
            return np.empty(0)
        intervals = np.repeat(protocol.cycle_lengths or protocol.cycle_length or 0.0, protocol.beats or 1)
        return np.concatenate([[0.0], np.cumsum(intervals[:-1])])

    @cached_property
    def burst_times(self) -> FloatArray:
        """The burst begins a cycle after the last steady beat."""
        burst = self.protocol.burst
        if burst is None:
            return np.empty(0)
        start = (
            self.times[-1] + (self.protocol.cycle_length or burst.cycle_length) if len(self.times) else 0.0
        )
        return start + burst.cycle_length * np.arange(burst.beats)

    @property
    def shock_interval(self) -> float | None:
        return getattr(self.protocol.cross_field, "interval", None)

    @property
    def last_known_ms(self) -> float:
        """The last stimulus of the main run whose time does not depend on the tissue."""
        return float(np.max([*self.times, *self.burst_times])) + (self.shock_interval or 0.0)

    @property
    def intervals(self) -> dict[str, float]:
        """The cycle lengths or coupling intervals, by the suffix of their outputs."""
        return {f"{AT}{each:.10g}": each for each in self.protocol.cycle_lengths or self.protocol.s2 or ()}

    @property
    def twins(self) -> int:
        return (self.protocol.perturb and self.protocol.perturb.twins) or 0

    @property
    def traced_ms(self) -> float:
        return self.protocol.duration or self.last_known_ms + (self.protocol.cycle_length or 1000.0)

    @cached_property
    def s2_middle(self) -> int:
        """The node of `s2_site` that is nearest its centre."""
        geometry = self._preparation.geometry
        centre = [coordinate(geometry, axis)[self.s2_site].mean() for axis in range(3)]
        return int(np.where(self.s2_site, squared_distance(geometry, centre), np.inf).argmin())

    def _low_end(self) -> BoolArray:
        """A strip wide enough that diffusion does not drain the stimulus."""
        x = coordinate(self._preparation.geometry, 0)
        width = min(max(1.5, 4 * self._preparation.settings.along**0.5), np.ptp(x) / 4)
        return x <= x.min() + width + 1e-9

    def _second_site(self) -> BoolArray:
        if self.protocol.s2_site is not None:
            return self._preparation.place(self.protocol.s2_site)
        if not self.protocol.cross_field:
            return self.site
        y = coordinate(self._preparation.geometry, 1)
        if np.ptp(y) == 0:
            raise InputError("This tissue has no width in y for a shock to cross. Give its `s2_site`.")
        return y <= (y.min() + y.max()) / 2 + 1e-9

    def _check_timing(self) -> None:
        protocol, lasting = self.protocol, self.stimulus.duration
        gaps = [*np.diff([*self.times, *self.burst_times]), *self.intervals.values()]
        if (shortest := min([*gaps, self.shock_interval or np.inf])) <= lasting:
            raise InputError(
                f"An interval of {shortest:g} ms is no longer than the stimulus, {lasting:g} ms. "
                "Give every time in ms."
            )
        if protocol.duration and protocol.duration <= self.last_known_ms:
            raise InputError(
                f"This counts from 0, and must pass the last stimulus, at {self.last_known_ms:g} ms.",
                key=("duration",),
            )
        if protocol.traces and self.traced_ms / protocol.traces.dt > MAX_TRACE_SAMPLES:
            raise InputError(f"A trace may have {MAX_TRACE_SAMPLES:,} samples. Raise dt.", key=("traces",))
