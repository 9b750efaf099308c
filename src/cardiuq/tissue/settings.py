"""What a study file may say about a tissue simulator."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cardiuq.cell.drug import Drug
from cardiuq.cell.settings import (
    Beats,
    Instant,
    Milliseconds,
    ModelSettings,
    ProtocolName,
    Stimulus,
    Target,
    named_parameters,
)
from cardiuq.core.errors import InputError, Key
from cardiuq.core.settings import Settings
from cardiuq.fields.settings import ShapeSettings, VariationSettings
from cardiuq.geometry.settings import FieldSettings, GeometrySettings, Point, Position, Selection

MAX_STIMULI, MAX_PROBES = 10_000, 1000
SHAPE = "shape"
Name = ProtocolName
Place = Selection | str | Annotated[list[Selection | str], Field(min_length=1, max_length=1000)]
"""A selection, a region's name, or a list of either."""
Intervals = Annotated[list[Milliseconds], Field(min_length=1, max_length=1000)]
SquareMmPerMs = Annotated[float, Field(gt=0, le=100)]


@dataclass(frozen=True)
class TissueTarget(Target):
    """A parameter's action, which may be kept to a region, or weighted from 0 to 1 by a field."""

    region: str | None = None
    weight: FieldSettings | None = None

    def scales_all(self, names: list[str]) -> bool:
        """Say whether it multiplies all of these, everywhere."""
        return self.mode == "scales" and not (self.region or self.weight) and set(names) <= set(self.names)


class Changes(Settings):
    """Constants, initial states or diffusivities, each with a number or a field."""

    sets: dict[str, float | FieldSettings] = Field(default_factory=dict)
    """Constants, initial states or diffusivities that are replaced."""
    scales: dict[str, float | FieldSettings] = Field(default_factory=dict)
    """Those that are multiplied."""


class Region(Selection, Changes):
    """A named part of the tissue, perhaps with constants of its own."""


class Diffusivity(Settings):
    """In mm^2/ms."""

    along: SquareMmPerMs
    """Along the fibres."""
    across: SquareMmPerMs | None = None
    """By default the same as `along`."""


class Prepace(Settings):
    """Pacing of single cells, whose last state the tissue starts from."""

    cycle_length: Milliseconds
    """In ms."""
    beats: Beats = 50
    """How many."""
    stimulus: Stimulus | None = None


class Burst(Settings):
    """Fast stimuli after the steady pacing, if there is any."""

    cycle_length: Milliseconds
    """The ms between them."""
    beats: Annotated[int, Field(ge=1, le=MAX_STIMULI)]
    """How many there are."""


class CrossField(Settings):
    """A shock across the tail of the last wave, which leaves a broken front."""

    interval: Milliseconds | None = None
    """From the last stimulus. By default the shock comes as the middle of its site repolarises."""


class Perturbation(Settings):
    """Independent, uniform noise, added once to each node's voltage."""

    amplitude: Annotated[float, Field(gt=0)]
    """The noise lies between minus and plus this, in the model's voltage unit."""
    at: Instant = 0.0
    """The time, in ms."""
    twins: Annotated[int, Field(ge=1, le=100)] | None = None
    """Leave the run alone, and compare it with this many perturbed copies."""


class Sampling(Settings):
    """Traces of a tissue run."""

    dt: Annotated[float, Field(ge=0.01, le=1e6)] = 1.0
    """The ms between samples."""


class TissueProtocol(Settings):
    """One experiment. With no keys, it is one beat."""

    site: Place | None = None
    """By default the end with the lowest x."""
    stimulus: Stimulus | None = None
    cycle_length: Milliseconds | None = None
    """Steady pacing at this interval."""
    cycle_lengths: Intervals | None = None
    """Dynamic restitution: `beats` at each interval in turn."""
    times: Annotated[list[Instant], Field(min_length=1, max_length=MAX_STIMULI)] | None = None
    """A stimulus at each of these times."""
    beats: Annotated[int, Field(ge=1, le=MAX_STIMULI)] | None = None
    """By default 1."""
    s2: Intervals | None = None
    """Coupling intervals of a premature beat, each tried from the end of the steady pacing."""
    burst: Burst | None = None
    cross_field: CrossField | bool = False
    """`true` takes the defaults."""
    s2_site: Place | None = None
    """Where the premature beat, burst or shock is given. By default `site`, or for a shock the low-y half."""
    duration: Milliseconds | None = None
    """The whole time simulated. By default the last beat is followed to its end."""
    perturb: Perturbation | None = None
    sets: dict[str, float | str | FieldSettings] = Field(default_factory=dict)
    """As for the simulator, but a parameter's name may also stand for a number."""
    scales: dict[str, float | str | FieldSettings] = Field(default_factory=dict)
    """Likewise."""
    drug: Drug | None = None
    traces: Sampling | None = None
    """Record each probe's voltage and each electrode's ECG."""

    def named_parameters(self) -> list[tuple[str, Key]]:
        return named_parameters(self)

    @property
    def seeks_reentry(self) -> bool:
        return bool(self.burst or self.cross_field)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        given = [key for key in type(self).model_fields if getattr(self, key)]
        for first, others in _EXCLUDES.items():
            if first in given and (stray := [key for key in others if key in given]):
                raise ValueError(f"{stray[0]} has no meaning with {first}. Remove one of them.")
        if (self.beats or 1) > 1 and not (self.cycle_length or self.cycle_lengths):
            raise ValueError("Several beats need a cycle_length. Add one.")
        if self.cycle_lengths and not 2 <= (self.beats or 1) <= MAX_STIMULI / len(self.cycle_lengths):
            raise ValueError(f"Give `beats` at each cycle length: 2 or more, and {MAX_STIMULI:,} in all.")
        if self.times and any(later <= earlier for earlier, later in pairwise(self.times)):
            raise ValueError("The stimulus times must increase.")
        listed = self.cycle_lengths or self.s2 or []
        if len(set(listed)) < len(listed):
            raise ValueError("An interval is listed twice. List each once.")
        if self.perturb and self.perturb.twins and not self.duration:
            raise ValueError("Twins are compared up to the `duration`. Add one.")
        if self.perturb and self.duration and self.perturb.at >= self.duration:
            raise ValueError("The perturbation comes after the run has ended. Lower perturb.at.")
        return self


_EXCLUDES = {
    "cycle_lengths": ("cycle_length", "times", "s2", "burst", "cross_field", "duration", "s2_site"),
    "times": ("cycle_length", "beats", "burst"),
    "s2": ("burst", "cross_field", "duration"),
    "burst": ("cross_field",),
}


class TissueSettings(ModelSettings, Changes):
    """The `simulator` section for `kind: tissue`."""

    kind: Literal["tissue"] = "tissue"
    geometry: GeometrySettings
    diffusivity: SquareMmPerMs | Diffusivity
    """In mm^2/ms."""
    regions: dict[Name, Region] = Field(default_factory=dict, max_length=1000)
    """Places, by name."""
    scar: Place | None = None
    """What does not conduct: scar, and ablation lines."""
    fields: dict[Name, VariationSettings] = Field(default_factory=dict, max_length=20)
    """Constants that vary smoothly over the surface, in a way that is not known."""
    shape: ShapeSettings | None = None
    """Treat the mesh as a noisy measurement of the true shape."""
    prepace: Prepace | None = None
    activation_threshold: float | None = None
    """In the model's voltage unit; by default -20 mV, or 0.5 if the voltage is normalised."""
    repolarisation_threshold: float | None = None
    """Below this a node has recovered, and can activate again. By default -60 mV, or 0.2."""
    probes: dict[Name, Position] = Field(default_factory=dict, max_length=MAX_PROBES)
    """Named points, or a table's path."""
    electrodes: dict[Name, Point] = Field(default_factory=dict, max_length=100)
    """Points outside the tissue at which a pseudo-ECG is recorded."""
    protocols: dict[ProtocolName, TissueProtocol] = Field(default_factory=dict, max_length=1000)
    """By default one, `paced`: a single beat."""
    dt: Annotated[float, Field(ge=1e-6, le=10)] | None = None
    """The time step, in place of the automatic one."""
    ranks: Annotated[int, Field(ge=1, le=100_000)] = 1
    """The most MPI ranks that share a run. No result depends on it."""
    min_nodes_per_rank: Annotated[int, Field(ge=1)] | None = None
    """With fewer, a rank would mostly wait, so fewer are used. By default 20,000 over the model's states."""
    srun_mpi: str = "pmi2"
    """The value of srun's --mpi option."""
    checkpoint_s: Annotated[float, Field(ge=0)] = 600.0
    """The wall-clock time between checkpoints of a run."""

    def coefficients(self) -> dict[str, list[str]]:
        """Return the names of the parameters that each field brings, and the shape."""
        found = {name: field.coefficients(name) for name, field in self.fields.items()}
        return found | ({SHAPE: self.shape.coefficients()} if self.shape else {})

    @model_validator(mode="after")
    def _has_no_field_called_shape(self) -> Self:
        if SHAPE in self.fields:
            raise InputError("The uncertain shape has this name. Choose another.", key=("fields", SHAPE))
        return self

    @property
    def along(self) -> float:
        return self.diffusivity.along if isinstance(self.diffusivity, Diffusivity) else self.diffusivity

    @property
    def across(self) -> float:
        return (self.diffusivity.across if isinstance(self.diffusivity, Diffusivity) else None) or self.along


ONLY_HOW = frozenset({"ranks", "min_nodes_per_rank", "srun_mpi", "checkpoint_s"})
"""The keys that say how runs are done, and alter no result."""
