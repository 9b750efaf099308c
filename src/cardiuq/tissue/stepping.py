"""The choice of steps in time.

The voltage gains dt (f0 + a (f0 - f1) + b (f0 - f2)) from its last three rates, with a + 2 b = 1/2. That is
second order for any a, and stable while dt times the fastest rate of decay is below 2 / (1 + 2 a). So it can
take any step that forward Euler can; with room to spare, a larger a is more accurate.
"""

from dataclasses import dataclass, replace

import numpy as np

from cardiuq.core.arrays import BoolArray, FloatArray
from cardiuq.core.errors import InputError

# Steps in the time that the steepest upstroke would take over the span of the voltage.
_STEPS_IN_UPSTROKE = 8.0
_LONGEST_STEP_MS = 0.2
# Away from fronts, the cell model takes one long step for several of the voltage.
_LONGEST_LEAP_MS, _MOST_STEPS_IN_LEAP = 0.3, 32
CALM = 0.02
"""A block takes long steps while its voltage changes by less than this, in spans per ms."""
_SAFETY, _LARGEST_A = 0.95, 1.0


@dataclass(frozen=True)
class Tempo:
    """How fast a cell model is, and the steps that suit it."""

    upstroke: float
    """The greatest dV/dt, in spans per ms."""
    conductance: float
    """The greatest rate per ms at which the currents restore the voltage, or drive it away."""
    step_ms: float
    leap_ms: float
    multirate: bool

    @classmethod
    def of(
        cls, rates: FloatArray, slopes: FloatArray, settled: BoolArray, span: float, *, multirate: bool
    ) -> Tempo:
        """Summarise dV/dt, and its slope against V, at the samples of a beat."""
        rates, slopes = (np.nan_to_num(np.abs(values), posinf=0.0) for values in (rates / span, slopes))
        upstroke, conductance = float(rates.max()), float(slopes.max())
        step_ms = 1 / max(_STEPS_IN_UPSTROKE * upstroke, 1.5 * conductance, 1 / _LONGEST_STEP_MS)
        leap_ms = 1 / max(2 * float(slopes[settled & (rates < CALM)].max(initial=0.0)), 1 / _LONGEST_LEAP_MS)
        return cls(upstroke, conductance, step_ms, max(step_ms, leap_ms * multirate), multirate)

    def shorter(self) -> list[Tempo]:
        """Return tempos with the short steps halved, and with the long ones."""
        if self.leap_ms < 2 * self.step_ms:
            return [replace(self, step_ms=self.step_ms / 2, leap_ms=self.leap_ms / 2)]
        return [replace(self, step_ms=self.step_ms / 2), replace(self, leap_ms=self.leap_ms / 2)]


@dataclass(frozen=True)
class Steps:
    dt_ms: float
    ratio: int
    """How many steps make a long one."""
    weights: tuple[float, float, float]
    """Of the last three rates, newest first."""


def choose_steps(
    tempo: Tempo, diffusion_per_ms: float, dt_ms: float | None = None, refine: float = 1
) -> Steps:
    """Return stable steps; without `dt_ms`, accurate ones too."""
    stable_ms = 2 * _SAFETY / max(diffusion_per_ms + tempo.conductance, 1e-9)
    own_ms = min(tempo.step_ms, stable_ms)
    # Past this, the upstroke is over in a step or two, and nothing is resolved.
    longest_ms = min(stable_ms, 4 * tempo.step_ms)
    if dt_ms is not None and not 0 < dt_ms <= longest_ms:
        raise InputError(
            f"A step of {dt_ms:g} ms is not stable with this model, spacing and diffusivity. Give one of at "
            f"most {0.995 * longest_ms:.3g} ms, or leave it out to have it chosen.",
            key=("simulator", "dt"),
        )
    step_ms = own_ms if dt_ms is None else dt_ms
    # The ratio holds as the step is refined, so that the long steps are refined with it.
    ratio = int(
        np.clip(tempo.leap_ms / max(step_ms, own_ms), 1, _MOST_STEPS_IN_LEAP if tempo.multirate else 1)
    )
    step_ms /= refine
    a = min((stable_ms / step_ms - 1) / 2, _LARGEST_A)
    b = 0.25 - a / 2
    return Steps(step_ms, ratio, (1 + a + b, -a, -b))
