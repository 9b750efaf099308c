"""Maps of activation and repolarisation, and frames of the voltage, as one netCDF file."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.core.arrays import FloatArray, IntArray
from cardiuq.core.errors import InputError
from cardiuq.core.files import replacing
from cardiuq.core.runs import OK
from cardiuq.geometry.grid import Grid
from cardiuq.geometry.surface_data import node_coordinates
from cardiuq.tissue.bench import TWIN_FRAMES, Bench, Setting, mean_difference, traces_at, twin_frames
from cardiuq.tissue.experiment import Demand, Experiment
from cardiuq.tissue.measure import Missing, Response
from cardiuq.tissue.outputs import ECG_UNIT, Catalogue, Need
from cardiuq.tissue.protocols import FOLLOW_MS
from cardiuq.tissue.solver import BLEW_UP, Samples, Tissue

MAX_FRAME_VALUES = 2_000_000_000
_USUAL_FRAME_VALUES, _USUAL_BEAT_MS, _TRACE_SAMPLES, _TWIN_SNAPSHOTS = 20_000_000, 400.0, 2000, 3

Variables = dict[str, tuple[Any, Any, dict[str, Any]]]


def write_maps(
    benches: Mapping[str, Bench],
    catalogue: Catalogue,
    parameters: Mapping[str, float],
    setting: Setting,
    path: str,
    format_version: int,
    protocols: Sequence[str] = (),
    every_ms: float | None = None,
    surface_only: bool = False,
) -> None:
    """Run some protocols, by default all, with frames from the last steady stimulus on.

    Each protocol's variables begin with its name if the study has several. `every_ms` of 0 keeps no frames.
    """
    geometry, faces = catalogue.preparation.geometry, catalogue.preparation.faces
    filmed = np.unique(faces) if surface_only and len(faces) else np.arange(geometry.n_nodes)
    point, variables = np.array(list(parameters.values())), {}
    attributes: dict[str, Any] = {}
    for protocol in protocols or benches:
        attempt = partial(_attempt, benches[protocol], point, filmed, every_ms)
        found, facts = setting.until_stable(attempt, catalogue.preparation.settings.dt is None)
        for name, (dimensions, values, notes) in found.items():
            own = [each if each.endswith("node") else catalogue.label(protocol, each) for each in dimensions]
            variables[catalogue.label(protocol, name)] = (own, values, notes)
        attributes |= {catalogue.label(protocol, name): fact for name, fact in facts.items()}
    if setting.is_root:
        dataset = xr.Dataset(variables, attrs=attributes).assign_coords(node_coordinates(geometry.points))
        dataset.coords["source_node"] = ("node", catalogue.preparation.source_nodes, {"units": "1"})
        dataset["frame_node"] = ("frame_node", filmed, {"units": "1"})
        dataset["faces"] = (("face", "corner"), faces, {"units": "1"})
        dataset["point"] = ("parameter", point.astype(float), {"units": "various"})
        dataset["parameter"] = np.array(list(parameters), dtype=str)
        dataset.attrs |= {"protocols": list(protocols or benches), "spacing_mm": geometry.spacing}
        dataset.attrs["grid_axes"] = geometry.dimension if isinstance(geometry, Grid) else 0
        with replacing(Path(path)) as scratch:
            dataset.assign_attrs(format_version=format_version).to_netcdf(scratch, engine="netcdf4")


def _attempt(
    bench: Bench, point: FloatArray, filmed: IntArray, every_ms: float | None, setting: Setting
) -> tuple[tuple[Variables, dict[str, Any]], bool]:
    try:
        return _record(bench, point, setting, filmed, every_ms), False
    except Missing as reason:
        return ({}, {"status": str(reason)}), str(reason) == BLEW_UP


def _record(
    bench: Bench, point: FloatArray, setting: Setting, filmed: IntArray, every_ms: float | None
) -> tuple[Variables, dict[str, Any]]:
    plan, unit = bench.plan, {"units": bench.constants.model.range.unit}
    nodes = np.union1d(filmed, bench.twin_nodes) if plan.twins else filmed
    frames = {} if every_ms == 0 else _filming(bench, nodes, every_ms)
    experiment, tissue = bench.set_up(point, setting, ecg=True, **frames)
    facts = {"status": OK, "dt_ms": tissue.dt_ms, "speed_ratio": tissue.speed_ratio()}
    fresh = tissue.copy() if plan.twins and frames else None
    everything = Demand(Need.REST, frozenset(range(len(bench.preparation.probes))), everywhere=True)
    found: Variables = {}
    for suffix, branch, response in experiment.perform(
        tissue, dict.fromkeys(("", *plan.intervals), everything)
    ):
        if response.status != OK:
            raise Missing(response.status)
        film = branch.tissue.frames() if frames and not suffix else None
        if fresh and film:
            columns = [np.searchsorted(nodes, each) for each in (bench.twin_nodes, filmed)]
            found |= _twins(experiment, fresh, film, *(each[: film.values.shape[1]] for each in columns))
        if setting.is_root:
            found |= _maps(response, suffix) | ({} if suffix else _signals(response, unit))
        if setting.is_root and film:
            found["time"] = (["time"], film.time_ms, {"units": "ms"})
            found["voltage"] = (["time", "frame_node"], film.values[:, np.searchsorted(nodes, filmed)], unit)
            if len(bench.preparation.faces):
                counts = [response.singularities(time) for time in film.time_ms]
                found["phase_singularities"] = (["time"], np.array(counts, dtype=int), {"units": "1"})
        facts |= {} if suffix else {"stimuli_ms": response.stimuli_ms}
    return found, facts


def _twins(
    experiment: Experiment, fresh: Tissue, film: Samples, compared: IntArray, shown: IntArray
) -> Variables:
    """Return each twin's difference from the run, and a few of its frames from after the perturbation."""
    perturb, unit = experiment.plan.protocol.perturb, {"units": experiment.scale.unit}
    assert perturb is not None
    last = len(film.time_ms) - 1
    rows = np.unique(
        np.linspace(min(int((film.time_ms <= perturb.at).sum()), last), last, _TWIN_SNAPSHOTS).astype(int)
    )
    differences, snapshots = [], []
    for twin in twin_frames(experiment, fresh):
        differences.append(mean_difference(film, twin, compared))
        snapshots.append(twin.values[rows][:, shown])
    return {
        "divergence": (["twin", "time"], np.array(differences), unit),
        "twin_time": (["twin_time"], film.time_ms[rows], {"units": "ms"}),
        "twin_voltage": (["twin", "twin_time", "frame_node"], np.array(snapshots), unit),
    }


def _filming(bench: Bench, nodes: IntArray, every_ms: float | None) -> dict[str, Any]:
    plan, protocol = bench.plan, bench.plan.protocol
    start = float(plan.times[-1]) if len(plan.times) else 0.0
    start = min(start, protocol.perturb.at) if protocol.perturb else start
    usual = FOLLOW_MS if protocol.seeks_reentry else _USUAL_BEAT_MS
    length = (protocol.duration or plan.last_known_ms + usual) - start
    every_ms = every_ms or length / np.clip(_USUAL_FRAME_VALUES // len(nodes), 20, TWIN_FRAMES)
    if length / every_ms * len(nodes) > MAX_FRAME_VALUES:
        raise InputError(f"Frames may hold {MAX_FRAME_VALUES:,} values in all. Take them less often.")
    return {"frames_every_ms": float(every_ms), "frames_from_ms": start, "frame_nodes": nodes}


def _maps(response: Response, suffix: str) -> Variables:
    assert response.everywhere is not None
    recovery = response.everywhere.recovery_ms - response.stimuli_ms[-1]
    maps = {"lat": response.lat_ms, "rt": recovery, "apd": recovery - response.lat_ms}
    return {name + suffix: (["node"], values, {"units": "ms"}) for name, values in maps.items()}


def _signals(response: Response, unit: dict[str, str]) -> Variables:
    if not (len(response.preparation.probes) or response.ecgs):
        return {}
    end = max(time[-1] for time, _ in [*response.ecgs.values(), response.voltages] if len(time))
    times = np.linspace(0, end, int(np.clip(2 * end, _TRACE_SAMPLES, 50 * _TRACE_SAMPLES)))
    found: Variables = {"trace_time": (["trace_time"], times, {"units": "ms"})}
    for place, values in traces_at(response, times).items():
        name, notes = ("ecg", {"units": ECG_UNIT}) if place in response.ecgs else ("voltage", unit)
        found[f"{place}.{name}"] = (["trace_time"], values, notes)
    return found
