"""The definitions of the biomarkers of one beat, for simulated and recorded traces alike."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from cardiuq.cell.curves import Curves
from cardiuq.compiler.voltage import MILLIVOLTS, VoltageRange
from cardiuq.core.arrays import FloatArray, TextArray
from cardiuq.core.runs import OK

NO_ACTION_POTENTIAL = "no_action_potential"
NO_REPOLARISATION = "no_repolarisation"
EARLY_AFTERDEPOLARISATION = "early_afterdepolarisation"
SPONTANEOUS_ACTIVITY = "spontaneous_activity"

STANDARD = ("v_rest", "v_peak", "amplitude", "dvdt_max", "apd30", "apd40", "apd50", "apd90")
# In a unit, {V} stands for the voltage's and {Ca} for the calcium's. NN is a percentage, 1 to 99.
VOLTAGE_UNITS = {
    "v_rest": "{V}",
    "v_peak": "{V}",
    "amplitude": "{V}",
    "dvdt_max": "{V}/ms",
    "apdNN": "ms",
    "widthNN": "ms",
    "triangulation": "ms",
    "v_plateau": "{V}",
}
CALCIUM_UNITS = {"ca_rest": "{Ca}", "ca_peak": "{Ca}", "ca_amplitude": "{Ca}", "cadNN": "ms"}

# A climb that begins within this time of the upstroke is the dome that follows a notch.
DOME_MS = 100.0


def family(name: str) -> str:
    """Return the biomarker's key in the tables of units: `apdNN` for `apd90`."""
    return "" if name.endswith("NN") else re.sub(r"^(apd|width|cad)[1-9][0-9]?$", r"\1NN", name)


@dataclass(frozen=True)
class Beat:
    """One beat of each run, from `start_ms`, when the cell is at rest, to `end_ms`."""

    voltage: Curves
    start_ms: ArrayLike
    end_ms: ArrayLike
    scale: VoltageRange = MILLIVOLTS
    calcium: Curves | None = None

    def measure(self, name: str) -> FloatArray:
        """Return a biomarker of `VOLTAGE_UNITS` or `CALCIUM_UNITS`, with NaN where the beat is abnormal."""
        return np.where(self.normal, self._raw(name), np.nan)

    @cached_property
    def normal(self) -> np.ndarray:
        return self.status == OK

    @cached_property
    def status(self) -> TextArray:
        """Return `OK`, or what is abnormal about the beat."""
        half, (_, recovered) = self.v_rest + 0.5 * self.amplitude, self._first_excursion
        # From the least to the most basic fault: the last that applies is the one named.
        faults = {
            EARLY_AFTERDEPOLARISATION: self.afterdepolarises,
            SPONTANEOUS_ACTIVITY: np.isfinite(self.voltage.rises_to(half, recovered, self.end_ms)),
            NO_REPOLARISATION: np.isnan(recovered),
            NO_ACTION_POTENTIAL: ~self.excited,
        }
        status = np.full(len(self.voltage), OK, dtype=object)
        for name, found in faults.items():
            status[found] = name
        status[~self.rested & ~self.recovers] = NO_REPOLARISATION
        return status

    @cached_property
    def _first_excursion(self) -> tuple[FloatArray, FloatArray]:
        """Return when the first action potential rises and ends; the peak may belong to a second one."""
        fired = self.voltage.rises_to(self.v_rest + 0.5 * self.amplitude, self.start_ms, self.end_ms)
        return fired, self.voltage.falls_to(self.v_rest + 0.1 * self.amplitude, fired, self.end_ms)

    @cached_property
    def afterdepolarises(self) -> np.ndarray:
        fired, recovered = self._first_excursion
        climb = self.voltage.rebound(fired + DOME_MS, np.fmin(recovered, self.end_ms))
        return self.excited & (climb > 0.02 * self.scale.span)

    @cached_property
    def rested(self) -> np.ndarray:
        return self.v_rest <= self.scale.resting

    @cached_property
    def recovers(self) -> np.ndarray:
        return self.voltage.at(self.end_ms) <= self.scale.resting

    @cached_property
    def excited(self) -> np.ndarray:
        return self.rested & (self.v_peak >= self.scale.excited) & (self.amplitude >= 0.3 * self.scale.span)

    @cached_property
    def v_rest(self) -> FloatArray:
        return self.voltage.at(self.start_ms)

    @cached_property
    def _peak(self) -> tuple[FloatArray, FloatArray]:
        return self.voltage.highest(self.start_ms, self.end_ms)

    @cached_property
    def _upstroke(self) -> tuple[FloatArray, FloatArray]:
        return self.voltage.steepest(self.start_ms, self.peak_ms)

    @property
    def v_peak(self) -> FloatArray:
        return self._peak[0]

    @property
    def peak_ms(self) -> FloatArray:
        return self._peak[1]

    @property
    def amplitude(self) -> FloatArray:
        return self.v_peak - self.v_rest

    @property
    def dvdt_max(self) -> FloatArray:
        return self._upstroke[0]

    @property
    def upstroke_ms(self) -> FloatArray:
        return self._upstroke[1]

    def repolarisation_ms(self, percent: float) -> FloatArray:
        """Return when the voltage, after its peak, has fallen by this share of the amplitude."""
        return self.voltage.falls_to(self.v_peak - percent / 100 * self.amplitude, self.peak_ms, self.end_ms)

    def apd(self, percent: float) -> FloatArray:
        return self.repolarisation_ms(percent) - self.upstroke_ms

    def width(self, percent: float) -> FloatArray:
        """Return the time from the voltage's rise through this level of repolarisation to its fall."""
        level = self.v_peak - percent / 100 * self.amplitude
        return self.repolarisation_ms(percent) - self.voltage.rises_to(level, self.start_ms, self.end_ms)

    def _raw(self, name: str) -> FloatArray:
        if family(name) in CALCIUM_UNITS:
            return self._of_calcium(name)
        if family(name) == "apdNN":
            return self.apd(int(name[3:]))
        if family(name) == "widthNN":
            return self.width(int(name[5:]))
        if name == "triangulation":
            return self.apd(90) - self.apd(40)
        if name == "v_plateau":
            return self.voltage.at(self.upstroke_ms + 0.2 * self.apd(90))
        return getattr(self, name)

    def _of_calcium(self, name: str) -> FloatArray:
        assert self.calcium is not None
        rest = self.calcium.at(self.start_ms)
        peak, peak_ms = self.calcium.highest(self.start_ms, self.end_ms)
        if family(name) != "cadNN":
            return {"ca_rest": rest, "ca_peak": peak, "ca_amplitude": peak - rest}[name]
        fallen = self.calcium.falls_to(peak - int(name[3:]) / 100 * (peak - rest), peak_ms, self.end_ms)
        return np.where(peak > 1.001 * rest, fallen - self.upstroke_ms, np.nan)
