"""What one wave has learned, and its dataset."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import xarray as xr

from cardiuq.calibrate.scatter import Scatter
from cardiuq.emulate.emulator import Emulator
from cardiuq.emulate.failure import FailureModel
from cardiuq.emulate.storage import emulators_from_dataset, emulators_to_dataset

_FOREST_DIMENSIONS = {
    "directions": ("tree", "parameter"),
    "roots": ("tree",),
    "feature": ("node",),
    "value": ("node",),
    "children": ("node", "side"),
    "cutoff": (),
    "background": (),
}


@dataclass(frozen=True, eq=False)
class Wave:
    """An emulator for each observed output, all of the same runs, and where the simulator fails, if known.

    Both take points in the space's scaled coordinates. `cliffs` names the outputs that jump. Runs beyond a
    jump, which cannot match, were given to the failure model and not to the emulators.
    """

    parameters: tuple[str, ...]
    emulators: Mapping[str, Emulator]
    failure: FailureModel | None
    cliffs: tuple[str, ...] = ()
    scatter: Mapping[str, Scatter] = field(default_factory=dict)
    """For a random simulator, what joins each observation's variance. Otherwise it is empty."""

    def to_dataset(self) -> xr.Dataset:
        """Return the wave, with the coordinates `output` and `parameter`.

        `emulators_to_dataset` describes most variables. The runs that are `checked` lie inside the previous
        region; with too few to fit, there are none. `cliff` is 1 for the outputs in `cliffs`, else 0.
        `failure_cutoff` is present only if a region of failures, or beyond a cliff, was learned.
        """
        dataset = emulators_to_dataset(self.emulators, self.parameters)
        dataset["cliff"] = "output", [int(name in self.cliffs) for name in self.emulators]
        dataset["scatter"] = (
            ("output", "scatter_term"),
            [self.scatter.get(name, Scatter()) for name in self.emulators],
        )
        if self.failure is not None:
            for name, value in asdict(self.failure).items():
                dataset[f"failure_{name}"] = _FOREST_DIMENSIONS[name], value
        return dataset

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Wave:
        emulators = emulators_from_dataset(dataset)
        failure = None
        if "failure_cutoff" in dataset:
            forest: dict[str, Any] = {
                name: dataset[f"failure_{name}"].values[()] for name in _FOREST_DIMENSIONS
            }
            failure = FailureModel(**forest)
        cliffs = tuple(name for name, cliff in zip(emulators, dataset["cliff"].values, strict=True) if cliff)
        lines = dataset["scatter"].values
        scatter = {name: Scatter(*line) for name, line in zip(emulators, lines, strict=True) if lines.any()}
        return cls(tuple(map(str, dataset["parameter"].values)), emulators, failure, cliffs, scatter)
