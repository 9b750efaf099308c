"""What counts as rest and as excitation, for each way of writing the voltage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VoltageRange:
    """A cell is at rest below `resting`; an action potential passes `excited` and is about `span` high."""

    unit: str
    span: float
    resting: float
    excited: float


MILLIVOLTS = VoltageRange("mV", span=100.0, resting=-40.0, excited=-20.0)
MILLIVOLTS_FROM_REST = VoltageRange("mV", span=100.0, resting=40.0, excited=60.0)
NORMALISED = VoltageRange("1", span=1.0, resting=0.4, excited=0.5)
