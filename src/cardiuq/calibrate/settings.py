"""The study file's `history_matching` section."""

from typing import Annotated, Literal

from pydantic import Field

from cardiuq.core.settings import Settings, among
from cardiuq.emulate.kinds import AUTO, MODULES


class HistoryMatchingSettings(Settings):
    """How the waves are run, and what counts as a match."""

    runs_per_wave: int = Field(default=150, ge=10, le=100_000)
    """Simulator runs in each wave. Ten for each parameter is a good least number."""
    max_waves: int = Field(default=12, ge=1, le=99)
    """The most waves to run. They stop sooner once the region has settled, or is empty."""
    threshold: float = Field(default=3.0, gt=0, le=30)
    """Points with a greater implausibility, in standard deviations, are ruled out."""
    measure: Literal["worst", "nth_worst", "multivariate"] = "worst"
    """How the outputs' implausibilities become one."""
    nth: int = Field(default=2, ge=1)
    """With `nth_worst`, which output decides: 2 forgives the worst one."""
    design: Literal["latin_hypercube", "sobol"] = "latin_hypercube"
    """The first wave's design."""
    emulator: Annotated[str, among(lambda: [*MODULES, AUTO])] = "gp"
    """A Gaussian process, a sparse polynomial chaos, or for each output the one that validates better."""
    kernel: Literal["matern52", "matern32", "squared_exponential"] = "matern52"
    """A Gaussian process's correlation function."""
    samples: int = Field(default=4000, ge=2500, le=1_000_000)
    """Draws from the region, raised if need be to three for each run of a wave or of the audit."""
    audit_runs: int = Field(default=600, ge=16, le=100_000)
    """Simulator runs that check the final region: 35% inside it, and most of the rest just outside."""
