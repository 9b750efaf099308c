"""The problems that the tissue benchmarks share."""

from dataclasses import dataclass, field

import numpy as np

from cardiuq.cell.library import load_model
from cardiuq.compiler.model import Change
from cardiuq.tissue.domain import Diffusivity, Grid
from cardiuq.tissue.solver import Recording, Stimulus, Tissue

SLAB_MM = (20, 7, 3)
# The benchmark's initial state, which is that of the built-in model, by Finitewave's names.
_TEN_TUSSCHER = {
    **{"u": -85.23, "xr1": 0.00621, "xr2": 0.4712, "xs": 0.0095, "m": 0.00172, "h": 0.7444, "j": 0.7045},
    **{"d": 3.373e-5, "f": 0.7888, "f2": 0.9755, "fcass": 0.9953, "s": 0.999998, "r": 2.42e-8, "rr": 0.9073},
    **{"cai": 0.000126, "casr": 3.64, "cass": 0.00036, "nai": 8.604, "ki": 136.89},
}


@dataclass(frozen=True)
class Case:
    """A stimulus is a start, a duration, an amplitude, and how many nodes it covers from the origin."""

    model: str
    shape: tuple
    dx: float
    along: float
    across: float | None
    stimuli: list
    duration: float
    levels: tuple
    values: dict = field(default_factory=dict)
    peer_values: dict = field(default_factory=dict)

    def start(self, **options):
        model = load_model(self.model).changed([Change(name, "sets", x) for name, x in self.values.items()])
        grid, diffusivity = Grid(self.shape, self.dx), Diffusivity(self.along, self.across)
        tissue = Tissue(model, grid, diffusivity, recording=Recording(*self.levels), **options)
        for start, duration, amplitude, corner in self.stimuli:
            nodes = np.ravel_multi_index(np.ix_(*map(np.arange, corner)), self.shape).ravel()
            tissue.stimulate(Stimulus(nodes, start, duration, amplitude))
        return tissue


def slab(dx):
    """Niederer et al. (2011), doi:10.1098/rsta.2011.0139, for a whole beat."""
    shape, corner = tuple(round(length / dx) + 1 for length in SLAB_MM), [int(1.5 / dx + 1e-9) + 1] * 3
    start = {f"init_{name}": value for name, value in _TEN_TUSSCHER.items()}
    return Case(
        "tentusscher2006", shape, dx, 0.095298, 0.012576, [(0, 2, 35.714, corner)], 400, (0, -72), {}, start
    )


def sheet(model, duration, shock_ms=None, values=(), peer_values=()):
    """A wave from one edge of 100 x 100 mm; with a shock to a quarter of the sheet, a spiral."""
    stimuli = [(0, 1, 0.6, (8, 400))] + ([(shock_ms, 1, 0.6, (200, 200))] if shock_ms else [])
    return Case(
        model, (400, 400), 0.25, 0.1, None, stimuli, duration, (0.5, 0.1), dict(values), dict(peer_values)
    )
