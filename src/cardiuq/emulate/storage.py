"""Emulators as plain arrays, for netCDF."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.emulate.emulator import Emulator
from cardiuq.emulate.jump import Jump
from cardiuq.emulate.kinds import MODULES, find_kind
from cardiuq.emulate.validation import HeldOut, Validation
from cardiuq.emulate.warp import Warp

_SIDES = ("near_", "far_")
_LEAVE_ONE_OUT = ("simulated", "loo_mean", "loo_sd", "loo_errors")
_RAGGED = ("training", "checked", "held_out", "term", "refit")
"""Dimensions whose length differs among outputs. They are padded with NaN, and `n_<name>` is the length."""


def emulators_to_dataset(emulators: Mapping[str, Emulator], parameters: Sequence[str]) -> xr.Dataset:
    """Return one or more emulators, with the coordinates `output` and `parameter`.

    For readers, over `output`:

    - `kind`: "gp" or "pce". Also over `candidate`, for each kind that was tried: `candidate_unexplained`, the
      mean square error on unseen runs over the variance, and `candidate_score`, their mean log density.
    - `verdict`: "valid", "widened", "left_out" or "untested"; `reason`: a sentence, empty if valid;
      `widening`: the factor on the standard deviation.
    - `coverage`: the share of leave-one-out errors inside the 95% interval, before widening.
    - `simulated`, `loo_mean`, `loo_sd` (in the output's unit) and `loo_errors` (standardised), also over
      `checked`: runs, each predicted without it, before widening.
    - `held_out_errors` and `pivoted_errors`, also over `held_out`; `mahalanobis`, which should be near the
      number of held-out runs; and its one-sided `p_value`.
    - `locality`, the share of the variance that follows the errors of nearby runs.
    - For a Gaussian process, `nugget`, and `axes`, also over `parameter` and `axis`: the combinations of
      scaled parameters that each have a `length_scale`. Unless it was turned, they are the parameters
      themselves.
    - For a chaos, `coefficient`, also over `term`, and each term's `degree` in each `parameter`.

    - For an output that jumps, `jumps` is 1, and `beyond` marks one side's runs. Each side's emulator is held
      in the same way, with `near_` or `far_` before every name.

    The other variables rebuild the emulators.
    """
    parts = [_one_dataset(emulator) for emulator in emulators.values()]
    longest = {name: max(part.sizes.get(name, 0) for part in parts) for name in _RAGGED}
    parts = [_padded(part, longest) for part in parts]
    shared = all(part["x"].equals(parts[0]["x"]) for part in parts)
    dataset = xr.concat(
        [part.drop_vars("x") if shared else part for part in parts], "output", data_vars="all"
    )
    if shared:
        dataset["x"] = parts[0]["x"]
    dataset = dataset.assign_coords(
        output=list(emulators), parameter=list(parameters), candidate=list(MODULES)
    )
    jumps = {name: each.model for name, each in emulators.items() if isinstance(each.model, Jump)}
    for index, prefix in enumerate(_SIDES if jumps else ()):
        side = emulators_to_dataset({name: jump.sides[index] for name, jump in jumps.items()}, parameters)
        dataset = dataset.merge(
            side.rename({name: f"{prefix}{name}" for name in {*side.variables, *side.dims}})
        )
    return dataset


def emulators_from_dataset(dataset: xr.Dataset) -> dict[str, Emulator]:
    sides = []
    for prefix in _SIDES:
        if names := [name for name in dataset.variables if str(name).startswith(prefix)]:
            side, dataset = dataset[names], dataset.drop_vars(names)
            plain = {name: str(name).removeprefix(prefix) for name in {*side.variables, *side.dims}}
            sides.append(emulators_from_dataset(side.rename(plain)))
    return {
        str(name): _read_one(dataset.sel(output=name), [side[name] for side in sides if name in side])
        for name in dataset["output"].values
    }


def _padded(part: xr.Dataset, longest: Mapping[str, int]) -> xr.Dataset:
    sizes = {name: part.sizes[name] for name in _RAGGED if name in part.sizes}
    short = {name: (0, longest[name] - size) for name, size in sizes.items() if size < longest[name]}
    return (part.pad(short) if short else part).assign({f"n_{name}": size for name, size in sizes.items()})


def _one_dataset(emulator: Emulator) -> xr.Dataset:
    check, held_out = emulator.validation, emulator.validation.held_out
    missing = np.full(len(held_out.errors) - len(held_out.pivoted_errors), np.nan)
    unexplained, score = np.transpose([emulator.candidates.get(kind, (np.nan, np.nan)) for kind in MODULES])
    return xr.Dataset(
        {
            "kind": emulator.kind,
            "jumps": int(isinstance(emulator.model, Jump)),
            "candidate_unexplained": ("candidate", unexplained),
            "candidate_score": ("candidate", score),
            "verdict": check.verdict,
            "reason": check.reason,
            "widening": check.widening,
            "coverage": check.coverage,
            **{name: ("checked", getattr(check, name)) for name in _LEAVE_ONE_OUT},
            "held_out_errors": ("held_out", held_out.errors),
            "pivoted_errors": ("held_out", np.append(held_out.pivoted_errors, missing)),
            "mahalanobis": held_out.mahalanobis,
            "p_value": held_out.p_value,
            "kernel": "",
            **_model_variables(emulator),
            "warp_centre": emulator.warp.centre,
            "warp_scale": emulator.warp.scale,
            "floor": emulator.floor,
            "locality": emulator.locality,
            "x": (("training", "parameter"), emulator.x),
            "y": ("training", emulator.y),
        }
    )


def _model_variables(emulator: Emulator) -> dict[str, Any]:
    if isinstance(emulator.model, Jump):
        return {"beyond": ("training", 1.0 * emulator.model.beyond)}
    return find_kind(emulator.kind).to_variables(emulator.model)


def _read_model(stored: Mapping[str, Any], sides: Sequence[Emulator]) -> Any:
    if sides:
        return Jump(stored["x"], stored["beyond"] == 1, (sides[0], sides[1]))
    return find_kind(stored["kind"]).from_variables(stored)


def _read_one(dataset: xr.Dataset, sides: Sequence[Emulator]) -> Emulator:
    lengths = {name: np.nan_to_num(dataset[f"n_{name}"].item()) for name in _RAGGED if name in dataset.sizes}
    stored: dict[Any, Any] = {
        name: np.ascontiguousarray(variable.values) if variable.ndim else variable.item()
        for name, variable in dataset.isel({name: slice(int(n)) for name, n in lengths.items()}).items()
    }
    pivoted = stored["pivoted_errors"]
    validation = Validation(
        **{name: stored[name] for name in ("verdict", "reason", "widening", *_LEAVE_ONE_OUT)},
        held_out=HeldOut(stored["held_out_errors"], pivoted[~np.isnan(pivoted)], stored["p_value"]),
    )
    scores = zip(
        dataset["candidate"].values.tolist(),
        stored["candidate_unexplained"],
        stored["candidate_score"],
        strict=True,
    )
    return Emulator(
        stored["x"],
        stored["y"],
        _read_model(stored, sides),
        Warp(stored["warp_centre"], stored["warp_scale"]),
        stored["floor"],
        stored["locality"],
        validation,
        {kind: (unexplained, score) for kind, unexplained, score in scores if not np.isnan(score)},
    )
