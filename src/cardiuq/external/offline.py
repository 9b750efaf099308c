"""The description of a simulator that cardiuq cannot call."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError
from cardiuq.core.files import digest
from cardiuq.core.runs import Runs
from cardiuq.core.settings import Settings
from cardiuq.core.space import ParameterSpace


class OfflineSettings(Settings):
    """The `simulator` section for `kind: offline`."""

    kind: Literal["offline"] = "offline"
    version: str | int | float = ""
    """Any label. Change it when the simulator changes, and every design is asked for again."""
    units: dict[str, str] = Field(default_factory=dict)
    """The units of parameters and outputs, by name."""


class OfflineSimulator:
    def __init__(self, settings: OfflineSettings, space: ParameterSpace, outputs: Sequence[str]) -> None:
        self._space = space
        self.parameters, self.outputs, self.units = space.names, tuple(outputs), settings.units
        self.fingerprint = digest(["offline", str(settings.version), space.names])

    @property
    def baseline(self) -> FloatArray:
        return self._space.median

    def run(self, points: FloatArray, *, spare: bool = False) -> Runs:
        raise InputError(
            "You run this simulator yourself. `cardiuq run` writes the points to simulate.",
            key=("simulator", "kind"),
        )
