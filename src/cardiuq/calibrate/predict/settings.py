"""What to predict, and how to weigh models."""

from typing import Literal, Self

from pydantic import Field, model_validator

from cardiuq.core.errors import suggest
from cardiuq.core.settings import Positive, Settings


class Event(Settings):
    """An output beyond a limit or between two, or a run that ends with one of some statuses."""

    output: str | None = None
    """Its name."""
    above: float | None = None
    """The value that it exceeds."""
    below: float | None = None
    """The value that it stays under."""
    status: list[str] = Field(default_factory=list)
    """Failures that count as the event, such as `early_afterdepolarisation`; `failed` stands for any."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        limited = self.above is not None or self.below is not None
        if limited != (self.output is not None) or not (limited or self.status):
            raise ValueError("Give an `output` with `above` or `below`, or a list of `status`, or both.")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError("Nothing lies above `above` and below `below`. Swap them, or use two events.")
        return self


class Action(Settings):
    """A choice whose utility is `utility`, plus that of each event that happens, plus weighted outputs."""

    utility: float = 0.0
    """Its utility whatever happens."""
    events: dict[str, float] = Field(default_factory=dict)
    """What each event adds."""
    outputs: dict[str, float] = Field(default_factory=dict)
    """What each unit of an output adds."""
    if_failed: float | None = None
    """The whole utility where a failed run leaves it undefined."""


class PredictionSettings(Settings):
    """What to work out from the posterior's predictions."""

    level: float = Field(default=0.9, gt=0, lt=1)
    """The probability of the central intervals."""
    measurement_sd: dict[str, Positive] = Field(default_factory=dict)
    """The error of a future measurement of outputs that have no observation."""
    discrepancy_sd: dict[str, Positive] = Field(default_factory=dict)
    """How far reality may lie from the simulator, for outputs that have no observation."""
    events: dict[str, Event] = Field(default_factory=dict)
    """Those whose probability is wanted, by name."""
    actions: dict[str, Action] = Field(default_factory=dict)
    """Those whose expected utility is wanted, by name."""

    @model_validator(mode="after")
    def _events_exist(self) -> Self:
        for name, action in self.actions.items():
            for event in action.events:
                if event not in self.events:
                    hint = suggest(event, self.events, "Define it under `events`.")
                    raise ValueError(f"The action {name!r} names an unknown event, {event!r}. {hint}")
        return self

    def named_outputs(self) -> list[str]:
        """Return the outputs that these settings speak of."""
        names = [*self.measurement_sd, *self.discrepancy_sd]
        names += [event.output for event in self.events.values() if event.output]
        return list(
            dict.fromkeys([*names, *(name for each in self.actions.values() for name in each.outputs)])
        )


class ComparisonSettings(Settings):
    """How models that were calibrated to the same observations are weighed."""

    weights: Literal["evidence", "validation", "equal"] = "evidence"
    """Those that average the predictions."""
    prior: dict[str, Positive] = Field(default_factory=dict)
    """Each model's prior odds; 1 unless given."""
