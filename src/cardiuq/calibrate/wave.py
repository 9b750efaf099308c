"""What one wave has learned, and its dataset."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.emulate.emulator import Emulator
from cardiuq.emulate.failure import FailureModel
from cardiuq.emulate.validation import HeldOut, Validation
from cardiuq.emulate.warp import Warp
from cardiuq.gp.model import Hyperparameters

_FOREST_DIMENSIONS = {
    "directions": ("tree", "parameter"),
    "roots": ("tree",),
    "feature": ("node",),
    "value": ("node",),
    "children": ("node", "side"),
    "cutoff": (),
    "background": (),
}
_LEAVE_ONE_OUT = ("simulated", "loo_mean", "loo_sd", "loo_errors")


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

    def to_dataset(self) -> xr.Dataset:
        """Return the wave, with the coordinates `output` and `parameter`.

        For readers, over `output`:

        - `verdict`: "valid", "widened" or "left_out"; `reason`: a sentence, empty if valid;
          `widening`: the factor on the standard deviation.
        - `coverage`: the share of leave-one-out errors inside the 95% interval, before widening.
        - `simulated`, `loo_mean`, `loo_sd` (in the output's unit) and `loo_errors` (standardised), also over
          `checked`: the runs inside the previous region, each predicted from the others, before widening.
        - `held_out_errors` and `pivoted_errors`, also over `held_out` and padded with NaN; `mahalanobis`,
          which should be near the number of held-out runs; and its one-sided `p_value`.
        - `cliff`: 1 for the outputs in `cliffs`, else 0.
        - `axes`, also over `parameter` and `axis`: the combinations of scaled parameters that each have a
          `length_scale`, also over `axis`. Unless it was turned, they are the parameters themselves.
        - `nugget`; and `locality`, the share of the variance that follows the errors of nearby runs.

        With too few runs to fit, `checked` and `held_out` are empty. `failure_cutoff` is present only if a
        region of failures, or beyond a cliff, was learned. The other variables rebuild the models.
        """
        parts = [_emulator_dataset(emulator) for emulator in self.emulators.values()]
        dataset = xr.concat(parts, "output", data_vars="all")
        dataset["x"] = ("training", "parameter"), next(iter(self.emulators.values())).x
        dataset["cliff"] = "output", [int(name in self.cliffs) for name in self.emulators]
        if self.failure is not None:
            for name, value in asdict(self.failure).items():
                dataset[f"failure_{name}"] = _FOREST_DIMENSIONS[name], value
        return dataset.assign_coords(output=list(self.emulators), parameter=list(self.parameters))

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Wave:
        emulators = {str(name): _read_emulator(dataset.sel(output=name)) for name in dataset["output"].values}
        failure = None
        if "failure_cutoff" in dataset:
            forest: dict[str, Any] = {
                name: dataset[f"failure_{name}"].values[()] for name in _FOREST_DIMENSIONS
            }
            failure = FailureModel(**forest)
        cliffs = tuple(name for name, cliff in zip(emulators, dataset["cliff"].values, strict=True) if cliff)
        return cls(tuple(map(str, dataset["parameter"].values)), emulators, failure, cliffs)


def _emulator_dataset(emulator: Emulator) -> xr.Dataset:
    check, held_out = emulator.validation, emulator.validation.held_out
    missing = np.full(len(held_out.errors) - len(held_out.pivoted_errors), np.nan)
    return xr.Dataset(
        {
            "verdict": check.verdict,
            "reason": check.reason,
            "widening": check.widening,
            "coverage": check.coverage,
            **{name: ("checked", getattr(check, name)) for name in _LEAVE_ONE_OUT},
            "held_out_errors": ("held_out", held_out.errors),
            "pivoted_errors": ("held_out", np.append(held_out.pivoted_errors, missing)),
            "mahalanobis": held_out.mahalanobis,
            "p_value": held_out.p_value,
            "kernel": emulator.hyperparameters.kernel,
            "axes": (("parameter", "axis"), emulator.hyperparameters.turning),
            "length_scale": ("axis", emulator.hyperparameters.length_scales),
            "nugget": emulator.hyperparameters.nugget,
            "warp_centre": emulator.warp.centre,
            "warp_scale": emulator.warp.scale,
            "floor": emulator.floor,
            "locality": emulator.locality,
            "y": ("training", emulator.y),
        }
    )


def _read_emulator(dataset: xr.Dataset) -> Emulator:
    stored: dict[Any, Any] = {
        name: variable.values if variable.ndim else variable.item() for name, variable in dataset.items()
    }
    pivoted = stored["pivoted_errors"]
    validation = Validation(
        **{name: stored[name] for name in ("verdict", "reason", "widening", *_LEAVE_ONE_OUT)},
        held_out=HeldOut(stored["held_out_errors"], pivoted[~np.isnan(pivoted)], stored["p_value"]),
    )
    hyperparameters = Hyperparameters(
        stored["kernel"], "linear", stored["length_scale"], stored["nugget"], stored["axes"]
    )
    warp = Warp(stored["warp_centre"], stored["warp_scale"])
    return Emulator(
        stored["x"], stored["y"], hyperparameters, warp, stored["floor"], stored["locality"], validation
    )
