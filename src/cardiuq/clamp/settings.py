"""What a study file may say about a voltage clamp."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cardiuq.cell.drug import Drug
from cardiuq.cell.settings import Beats, Instant, Milliseconds, ModelSettings, ProtocolName, named_parameters
from cardiuq.cell.signal_settings import Positive, Recording, SignalFile
from cardiuq.core.errors import Key
from cardiuq.core.settings import Settings

SWEEP = "sweep"
Millivolts = Annotated[float, Field(ge=-1000, le=1000)]


class Sine(Settings):
    """amplitude * sin(omega * t + phase), with t in ms from the start of the segment."""

    amplitude: Millivolts
    """In mV."""
    omega: Positive
    """In radians per ms."""
    phase: float = 0.0
    """In radians."""


class ActionPotential(Settings):
    """The last beat of a paced cell, from its stimulus on."""

    model: str
    """A built-in name, or a model file."""
    cycle_length: Milliseconds = 1000.0
    """In ms."""
    beats: Beats = 20
    """How many are paced."""


class Segment(Settings):
    """A step, a ramp, a sum of sines or a waveform. `sweep` stands for each of the protocol's `sweeps`."""

    duration: Milliseconds | Literal["sweep"] | None = None
    """By default, a waveform's own."""
    start: Instant | None = None
    """By default the end of the last segment. A gap is at the holding potential."""
    voltage: Millivolts | Literal["sweep"] | None = None
    """In mV."""
    to: Millivolts | None = None
    """The voltage at which a ramp ends."""
    sines: list[Sine] = Field(default_factory=list, max_length=100)
    """Added to the voltage."""
    waveform: SignalFile | None = None
    action_potential: ActionPotential | None = None
    measure: bool = False
    """Whether peaks, curves and time constants are of this segment. By default they are of the last."""

    @model_validator(mode="after")
    def _is_one_shape(self) -> Self:
        if sum(each is not None for each in (self.voltage, self.waveform, self.action_potential)) != 1:
            raise ValueError("Give exactly one of voltage, waveform and action_potential.")
        if self.voltage is None and (self.sines or self.to is not None):
            raise ValueError("`to` and `sines` start from a `voltage`. Remove them.")
        if self.voltage is not None and self.duration is None:
            raise ValueError("Give its `duration`, in ms.")
        return self


class Leak(Settings):
    """A linear current beside the channel's. Each entry is a number, or the name of a parameter."""

    conductance: float | str
    """In the current's unit for each mV."""
    reversal: float | str = 0.0
    """In mV."""


class ClampProtocol(Settings):
    """One experiment, which starts from the steady state at the holding potential."""

    preset: Literal["sine_wave", "staircase"] | None = None
    """A published protocol, in place of `segments`."""
    segments: list[Segment] = Field(default_factory=list, max_length=10_000)
    """The command voltage, piece by piece."""
    holding: Millivolts | None = None
    """By default the first voltage."""
    sweeps: list[float] = Field(default_factory=list, max_length=200)
    """The protocol is repeated, from the steady state, with each of these for `sweep`."""
    reversal: Millivolts | None = None
    """If given, curves are of peaks over their driving force."""
    dt: Annotated[float, Field(ge=1e-4, le=1e4)] = 0.1
    """The time between samples, unless a recording's file has its own."""
    mask: Annotated[float, Field(ge=0)] | None = None
    """The ms that are left out after each jump in voltage: by default 5 for a file, and otherwise none."""
    recording: Recording | None = None
    leak: Leak | None = None
    series_resistance: Annotated[float, Field(ge=0)] | str = 0.0
    """What is left uncompensated, in mV for each unit of current: megohms, if the current is in nA."""
    channels: Annotated[int, Field(ge=1, le=10**12)] | None = None
    """So many channels, which open at random."""
    traces: bool = False
    """Whether runs keep the current."""
    sets: dict[str, float | str] = Field(default_factory=dict)
    """Constants replaced in this protocol, by a number or a named parameter."""
    scales: dict[str, float | str] = Field(default_factory=dict)
    """Likewise, those multiplied."""
    drug: Drug | None = None

    @property
    def artefacts(self) -> dict[Key, float | str]:
        leak = self.leak or Leak(conductance=0.0)
        keys: list[Key] = [("leak", "conductance"), ("leak", "reversal"), ("series_resistance",)]
        return dict(zip(keys, (leak.conductance, leak.reversal, self.series_resistance), strict=True))

    def named_parameters(self) -> list[tuple[str, Key]]:
        return named_parameters(self) + [
            (by, key) for key, by in self.artefacts.items() if isinstance(by, str)
        ]

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.preset) == bool(self.segments):
            raise ValueError("Give exactly one of `segments` and `preset`.")
        if bool(self.sweeps) != any(SWEEP in (each.voltage, each.duration) for each in self.segments):
            raise ValueError("`sweeps` and a segment whose voltage or duration is `sweep` need each other.")
        if len(set(self.sweeps)) < len(self.sweeps) or sum(each.measure for each in self.segments) > 1:
            raise ValueError("List each sweep once, and `measure` only one segment.")
        if self.channels and self.series_resistance:
            raise ValueError("`channels` cannot be combined with a series resistance. Remove one of them.")
        return self


class ClampSettings(ModelSettings):
    """The `simulator` section for `kind: clamp`."""

    kind: Literal["clamp"] = "clamp"
    current: str | None = None
    """The variable that is recorded; by default the only one named like a current."""
    hold: list[str] = Field(default_factory=list)
    """States that keep their initial values, as concentrations always do."""
    sets: dict[str, float] = Field(default_factory=dict)
    """Constants replaced in every protocol, such as a reversal potential."""
    protocols: dict[ProtocolName, ClampProtocol] = Field(min_length=1, max_length=1000)
    """The experiments, by name."""
    max_step: Annotated[float, Field(ge=1e-4, le=10)] = 0.1
    """The longest step, in ms, wherever the update is not exact."""
    rate_limits: tuple[Annotated[float, Field(ge=0)], Positive] | Literal[False] = (1.67e-5, 1000.0)
    """Per ms, for each transition at its fastest between -120 and 60 mV."""
