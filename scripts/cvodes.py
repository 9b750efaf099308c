"""Myokit's CVODES as an independent solver, for the reference checks and the benchmarks. Needs SUNDIALS.

Nothing here comes from cardiuq: the stimulus is found apart, and biomarkers are read off a fine trace.
"""

import re
import warnings
from pathlib import Path

import myokit
import myokit.formats
import numpy as np

TIGHT = {"abs_tol": 1e-11, "rel_tol": 1e-9}
DEFAULT = {"abs_tol": 1e-6, "rel_tol": 1e-4}
_CONDUCTANCE = re.compile(
    r"[gp]_?(bar_?|max_?)?(na|k|ca|to|si|s$|fi)\w*|tau_(in|out|close|si)", re.IGNORECASE
)


class Cvodes:
    """A model file paced from time 0 by its own stimulus, in ms and mV."""

    def __init__(self, path, voltage):
        path = Path(path)
        with warnings.catch_warnings(action="ignore"):
            if path.suffix == ".mmt":
                self.model, protocol, _ = myokit.load(path)
            else:
                self.model = myokit.formats.importer("cellml").model(str(path))
                protocol = _take_out_stimulus(self.model)
        self.ms = 0.001 if self.model.time_unit() == myokit.units.s else 1.0
        self.voltage = self.model.get(voltage)
        self.mv = 1000.0 if self.voltage.unit() == myokit.units.V else 1.0
        self.pulse = protocol.head() if protocol else None
        self.simulation = myokit.Simulation(self.model, myokit.Protocol() if self.pulse else None)
        self.pace()

    def pace(self, cycle_length=1000.0, offset=0.0):
        self.cycle = cycle_length * self.ms
        if self.pulse:
            duration, level = self.pulse.duration(), self.pulse.level()
            self.simulation.set_protocol(
                myokit.pacing.blocktrain(self.cycle, duration, offset * self.ms, level)
            )

    def conductances(self, most=10):
        """Return the names and values of constants that are named like conductances."""
        constants = [v for v in self.model.variables(deep=True, const=True, sort=True) if v.is_literal()]
        named = [v for v in constants if _CONDUCTANCE.fullmatch(v.name()) and v.eval() > 0]
        return {variable.qname(): variable.eval() for variable in named[:most]}

    def lead_in(self, constants, beats, tolerance):
        """Start afresh, and pace up to the last of so many beats."""
        self.simulation.reset()
        self.simulation.set_tolerance(**tolerance)
        for name, value in constants.items():
            self.simulation.set_constant(name, value)
        if beats > 1:
            self.simulation.run((beats - 1) * self.cycle, log=myokit.LOG_NONE)

    def trace(self, time_ms):
        """Run on through these times, and return the voltage at them."""
        times = self.simulation.time() + time_ms * self.ms
        log = self.simulation.run((time_ms[-1] + 1e-3) * self.ms, log=[self.voltage.qname()], log_times=times)
        return self.mv * np.array(log[self.voltage.qname()])

    def last_beat(self, constants, beats, tolerance=TIGHT):
        """Return the biomarkers of the last beat; NaN if the solver fails."""
        time = np.concatenate([np.arange(0, 20, 0.002), np.arange(20, self.cycle / self.ms, 0.02)])
        try:
            self.lead_in(constants, beats, tolerance)
            return biomarkers(time, self.trace(time))
        except myokit.SimulationError, ArithmeticError:
            return dict.fromkeys(("v_rest", "v_peak", "dvdt_max", "apd50", "apd90"), np.nan)


def biomarkers(time, v):
    peak = v.argmax()
    slopes = np.diff(v[: peak + 2]) / np.diff(time[: peak + 2])
    upstroke = time[slopes.argmax() : slopes.argmax() + 2].mean()
    found = {"v_rest": v[0], "v_peak": v[peak], "dvdt_max": slopes.max()}
    for percent in (50, 90):
        level = v[peak] - percent / 100 * (v[peak] - v[0])
        found[f"apd{percent}"] = crossing(time[peak:], -v[peak:], -level) - upstroke
    return found


def crossing(time, v, level):
    """Return when v first rises through the level."""
    (above,) = np.nonzero((v[:-1] < level) & (v[1:] >= level))
    return (
        np.interp(level, v[above[0] : above[0] + 2], time[above[0] : above[0] + 2]) if len(above) else np.nan
    )


def _take_out_stimulus(model):
    """Put a CellML file's `piecewise(<times>, amplitude, 0)` under a protocol, so that no pulse is missed."""
    pulsed = [v for v in model.time().refs_by() if isinstance(v.rhs(), myokit.Piecewise)]
    if not pulsed:
        return None
    (current,) = pulsed
    condition, amplitude, _ = current.rhs()
    names = [name.var() for name in condition.references()]
    duration = next((v.eval() for v in names if "duration" in v.name().lower()), None)
    if duration is None:
        duration = max(number.eval() for number in condition.walk(myokit.Number))
    pace = current.parent(myokit.Component).add_variable_allow_renaming("pace")
    pace.set_rhs(0)
    pace.set_binding("pace")
    current.set_rhs(myokit.Multiply(myokit.Name(pace), amplitude))
    return myokit.pacing.blocktrain(10 * duration, duration)
