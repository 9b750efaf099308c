"""What a study file may say about activation maps, fields of parameters and uncertain shapes."""

from typing import Annotated, Literal

from pydantic import Field

from cardiuq.core.settings import Settings
from cardiuq.geometry.settings import GeometrySettings, Length

MOST_MODES = 200
Error = Annotated[float, Field(ge=0, le=1e6)]


class MapSettings(Settings):
    """How activation times are interpolated over a surface."""

    method: Literal["spde", "eigen"] = "spde"
    """A sparse Matérn equation, or a sum over the Laplace-Beltrami eigenfunctions."""
    smoothness: Literal[1, 2, 3] | None = None
    """The Matérn order. By default 1 or 2, whichever is the likelier."""
    length: Length | None = None
    """The correlation length in mm. By default it is learned."""
    position_sd: Error = 0.0
    """The error of an electrode's position along each axis, in mm."""
    modes: Annotated[int, Field(ge=8, le=2000)] = 256
    """How many eigenfunctions `eigen` takes."""
    next_sites: Annotated[int, Field(ge=0, le=100)] = 5
    """How many places to propose for further measurements."""


class VariationSettings(Settings):
    """A smooth random factor on constants. Its coefficients become the parameters NAME_1, NAME_2, ..."""

    scales: str | Annotated[list[str], Field(min_length=1)]
    """The constants or diffusivities that it multiplies."""
    sd: Annotated[float, Field(gt=0, le=3)]
    """The root mean square of the factor's logarithm, over the surface and the prior."""
    length: Length
    """The correlation length in mm."""
    modes: Annotated[int, Field(ge=1, le=MOST_MODES)] = 8
    """How many become parameters."""
    smoothness: Annotated[float, Field(ge=0.5, le=10)] = 2.0
    """The Matérn order."""
    patterns: dict[str, Annotated[float, Field(gt=0, le=3)]] = Field(default_factory=dict, max_length=20)
    """Data of the geometry that each add a term NAME_DATA of this `sd`. The modes are orthogonal to them."""

    @property
    def constants(self) -> list[str]:
        return [self.scales] if isinstance(self.scales, str) else self.scales

    def coefficients(self, name: str) -> list[str]:
        return [f"{name}_{term}" for term in (*self.patterns, *range(1, self.modes + 1))]


class ShapeSettings(Settings):
    """The mesh as a noisy measurement. The posterior's modes become the parameters shape_1, shape_2, ..."""

    population: (
        Annotated[int, Field(ge=3, le=200)]
        | Annotated[list[GeometrySettings], Field(min_length=3, max_length=200)]
    )
    """Meshes with the data `uac`, or a number of generated atria."""
    sd: Length
    """The mesh's error along each axis, in mm."""
    length: Error = 0.0
    """The correlation length of that error in mm, or 0 if each node errs alone."""
    modes: Annotated[int, Field(ge=1, le=MOST_MODES)] = 8
    """How many become parameters."""

    def coefficients(self) -> list[str]:
        return [f"shape_{number}" for number in range(1, self.modes + 1)]
