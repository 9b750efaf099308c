"""What a study file may say about a cell simulator."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cardiuq.cell.drug import Drug
from cardiuq.cell.signal_settings import Recording
from cardiuq.core.errors import Key
from cardiuq.core.settings import Settings

MAX_BEATS, MAX_MS = 1_000_000, 1e9
Milliseconds = Annotated[float, Field(gt=0, le=MAX_MS)]
Instant = Annotated[float, Field(ge=0, le=MAX_MS)]
Beats = Annotated[int, Field(ge=1, le=MAX_BEATS)]
ProtocolName = Annotated[str, Field(pattern=r"^[^./]+$")]


@dataclass(frozen=True)
class Target:
    """What a parameter does: it multiplies or replaces the named constants or initial states."""

    mode: Literal["scales", "sets"]
    names: tuple[str, ...]
    baseline: float | None = None
    """Its value at the baseline, if it has no names and acts only where protocols name it."""


class Stimulus(Settings):
    """A rectangular pulse in place of the model's own."""

    amplitude: float
    """In mV/ms; positive depolarises."""
    duration: Milliseconds
    """In ms."""


class SteadyState(Settings):
    """When to stop pacing."""

    tolerance: Annotated[float, Field(gt=0, lt=1)] = 1e-6
    """The largest change of any state per beat, as a share of the largest size it has had."""
    max_beats: Beats = 10_000
    """A cell that needs more fails."""


class Traces(Settings):
    """Variables to record over the last beat."""

    variables: Annotated[list[str], Field(min_length=1)]
    """Their names in the model."""
    dt: Milliseconds = 1.0
    """The ms between samples."""


class Protocol(Settings):
    """One experiment. It has exactly one of `cycle_length`, `cycle_lengths`, `times` and `spontaneous`."""

    cycle_length: Milliseconds | None = None
    """Steady pacing at this interval."""
    cycle_lengths: Annotated[list[Milliseconds], Field(min_length=2, max_length=1000)] | None = None
    """Dynamic restitution: `beats` at each interval in turn."""
    times: Annotated[list[Instant], Field(min_length=1, max_length=MAX_BEATS)] | None = None
    """A stimulus at each of these times."""
    spontaneous: bool = False
    """No stimulus: the cell beats by itself."""
    beats: Beats | None = None
    """Beats at each cycle length; 50 unless `steady_state` is given."""
    steady_state: SteadyState | bool = False
    """Pace until the state repeats itself."""
    s2: Annotated[list[Milliseconds], Field(min_length=1, max_length=1000)] | None = None
    """Coupling intervals of a premature beat, each tried from the end of the steady pacing."""
    duration: Milliseconds | None = None
    """The whole time simulated, with `times` (default: 1000 past the last) or `spontaneous` (20000)."""
    stimulus: Stimulus | None = None
    sets: dict[str, float | str] = Field(default_factory=dict)
    """Constants or initial states replaced in this protocol, by a number or a named parameter."""
    scales: dict[str, float | str] = Field(default_factory=dict)
    """Constants or initial states multiplied in this protocol, on top of any parameter."""
    drug: Drug | None = None
    traces: Traces | None = None
    recording: Recording | None = None
    """The voltage throughout a protocol of `times`."""
    channels: dict[str, Annotated[int, Field(ge=1, le=10**12)] | str] = Field(
        default_factory=dict, max_length=20
    )
    """For each of these currents, how many channels open at random: a number, or a parameter's name."""
    window: Annotated[int, Field(ge=2, le=10_000)] | None = None
    """With `channels`, the last beats that are measured; 30 by default."""
    replicates: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """With `channels`, how many cells each run averages."""

    def named_parameters(self) -> list[tuple[str, Key]]:
        counted = [(by, ("channels", name)) for name, by in self.channels.items() if isinstance(by, str)]
        return [*named_parameters(self), *counted]

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        given = {key for key in type(self).model_fields if getattr(self, key)}
        kinds = [kind for kind in _KEYS_OF_KIND if kind in given]
        if len(kinds) != 1:
            raise ValueError(f"Give exactly one of {', '.join(_KEYS_OF_KIND)}.")
        stray = given - {kinds[0], "sets", "scales", "drug", "traces", *_KEYS_OF_KIND[kinds[0]]}
        if stray:
            raise ValueError(f"{min(stray)} has no meaning with {kinds[0]}. Remove one of them.")
        if (self.window or self.replicates) and not self.channels:
            raise ValueError("`window` and `replicates` need `channels`. Add that, or remove them.")
        if self.channels and (self.s2 or self.steady_state or self.beats == 1):
            raise ValueError("`channels` needs steady pacing for two or more `beats`, with no s2.")
        if self.beats and self.steady_state:
            raise ValueError("Give beats or steady_state, not both. The limit is steady_state.max_beats.")
        if self.times and any(later <= earlier for earlier, later in pairwise(self.times)):
            raise ValueError("The stimulus times must increase.")
        if self.times and self.duration and self.duration <= self.times[-1]:
            raise ValueError(f"duration must reach past the last stimulus, at {self.times[-1]:g} ms.")
        return self


def named_parameters(protocol: Any) -> list[tuple[str, Key]]:
    """Return each parameter that stands in place of a number in `sets`, `scales` or `drug`, with its key."""
    changes = [(mode, *each) for mode in ("sets", "scales") for each in getattr(protocol, mode).items()]
    named: list[tuple[str, Key]] = [(by, (mode, name)) for mode, name, by in changes if isinstance(by, str)]
    dosed = protocol.drug.named_parameters() if protocol.drug else ()
    return named + [(name, ("drug", *key)) for name, key in dosed]


_KEYS_OF_KIND = {
    "cycle_length": ("beats", "steady_state", "s2", "stimulus", "channels", "window", "replicates"),
    "cycle_lengths": ("beats", "steady_state", "stimulus"),
    "times": ("duration", "stimulus", "recording"),
    "spontaneous": ("duration",),
}


class ModelSettings(Settings):
    """A model, and whatever cannot be found in its file."""

    model: str
    """A built-in name, or a .cellml or .mmt file."""
    voltage: str | None = None
    """The state that is the membrane voltage."""
    stimulus: str | None = None
    """The variable that is the stimulus."""
    calcium: str | None = None
    """The variable that is the cytosolic calcium concentration."""
    time_unit: Literal["s", "ms", "us"] | None = None
    """The file's, if it is not found."""
    voltage_unit: Literal["V", "mV", "normalised"] | None = None
    """Likewise."""


class CellSettings(ModelSettings):
    """The `simulator` section for `kind: cell`."""

    kind: Literal["cell"] = "cell"
    protocols: dict[ProtocolName, Protocol] = Field(default_factory=dict)
    """By default one, `paced`: 50 beats at the model file's own cycle length."""
    tolerance: Annotated[float, Field(ge=1e-10, le=1e-2)] = 3e-3
    """The solver's relative error per step."""
