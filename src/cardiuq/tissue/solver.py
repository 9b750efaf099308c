"""The monodomain equation, dV/dt = div(D grad V) + the cell model's own rate, in one piece of tissue."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cardiuq.compiler.model import CellModel
from cardiuq.tissue.domain import Diffusivity, Domain, Values
from cardiuq.tissue.layout import lay_out
from cardiuq.tissue.membrane import Precision, compile_membrane
from cardiuq.tissue.ranks import Ranks
from cardiuq.tissue.recording import Beats, Recording, Samples
from cardiuq.tissue.resolution import Spacing
from cardiuq.tissue.run import BLEW_UP, SOLVER_VERSION, Run, Stimulus
from cardiuq.tissue.stepping import choose_steps
from cardiuq.tissue.trial import proven_tempo

__all__ = ["BLEW_UP", "SOLVER_VERSION", "TOO_COARSE", "Beats", "Recording", "Samples", "Stimulus", "Tissue"]

TOO_COARSE, NO_ACCURATE_STEP = "grid_too_coarse", "no_accurate_step"


class Tissue(Run):
    """A run whose code, layout and steps are chosen to suit it. Look at `status` before running it.

    Entry i of `parameters` is the value of the model's parameter i. `initial` replaces the starting values
    of the states that it names. `refine` divides the steps.
    """

    def __init__(
        self,
        model: CellModel,
        domain: Domain,
        diffusivity: Diffusivity,
        *,
        recording: Recording,
        parameters: Sequence[Values] = (),
        initial: Mapping[str, Values] | None = None,
        dt_ms: float | None = None,
        refine: float = 1,
        precision: Precision | None = None,
        comm: Any = None,
    ) -> None:
        ranks, operator = Ranks(comm), domain.discretisation.operator(diffusivity)
        offsets, is_field = operator.fixed_offsets, [np.ndim(values) > 0 for values in parameters]
        membrane = compile_membrane(model, is_field, None if offsets is None else len(offsets), precision)
        initial = initial or {}
        if unknown := set(initial) - set(membrane.states):
            raise ValueError(f"{model.name} has no states {sorted(unknown)}.")
        layout = lay_out(
            operator,
            domain.n_nodes,
            membrane.lanes,
            membrane.dtype,
            ranks.rank,
            ranks.size,
            even=not membrane.multirate,
        )
        tempo, is_proven = proven_tempo(membrane, parameters)
        steps = choose_steps(tempo, max(ranks.each(layout.fastest_per_ms)), dt_ms, refine)
        super().__init__(membrane, layout, steps, parameters, initial, recording, ranks)
        self._spacing = Spacing(membrane, domain, diffusivity, parameters, initial, tempo)
        if not is_proven:
            self.status = NO_ACCURATE_STEP
        elif self._spacing.blocks():
            self.status = TOO_COARSE

    def speed_ratio(self) -> float:
        """Return the speed of a front on this spacing over that on a fine one, in the worst direction."""
        return self._spacing.speed_ratio()
