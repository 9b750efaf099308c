"""What `cardiuq check` says about a study."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
lazy import xarray as xr

from cardiuq.config.variants import Variant
from cardiuq.core.runs import OK, Runs
from cardiuq.core.signals import MISFITS
from cardiuq.study.forward import describe_plans
from cardiuq.study.study import Study, load_study
from cardiuq.study.supplied import describe_import
lazy from cardiuq.clamp.experiment import Experiment
lazy from cardiuq.geometry.build import describe_geometry
lazy from cardiuq.store.datasets import points_matrix
lazy from cardiuq.store.netcdf import labelled
lazy from cardiuq.tissue.refine import Refinement, refine


def check_study(path: Path, refine: bool = False) -> str:
    study = load_study(path)
    lines = [
        f"{study.path} is valid. Parameters: {len(study.space)}. Outputs: {len(study.simulator.outputs)}."
    ]
    if imported := describe_import(study):
        lines.append(imported["account"])
    sections = {name: getattr(study.settings, name) for name in study.settings.analyses()}
    others = [
        study.of_section(name)
        for name, each in sections.items()
        if isinstance(each, Variant) and each.departs
    ]
    if refine:
        tissue = next((each for each in (study, *others) if each.settings.simulator.kind == "tissue"), study)
        return "\n".join([*lines, *_describe_tissue(tissue), *_describe_errors(_refine(tissue, None))])
    lines += _describe_baseline(study)
    for other in others:
        lines += [f"As `{other.section}` uses it:", *_describe_baseline(other)]
    lines += describe_plans(study)
    if not sections:
        lines.append("It names no analysis, so `cardiuq run` reports this run alone.")
    return "\n".join(lines)


def _describe_baseline(study: Study) -> Iterator[str]:
    kind = study.settings.simulator.kind
    if kind == "offline":
        yield "You run this simulator yourself. `cardiuq run` writes the points to simulate."
        return
    if kind == "tissue":
        yield from _describe_tissue(study)
    [runs] = study.run_in_blocks(study.simulator.baseline[None])
    yield _verdict(runs)
    width = max(map(len, runs.outputs))
    for name in runs.outputs:
        line = f"  {name:<{width}} {runs[name][0]:>11.5g} {runs.units.get(name, ''):<6}"
        if seen := study.settings.observations.get(name):
            line += f" observed {seen.value:g}, sd {seen.sd:g}, discrepancy_sd {seen.discrepancy_sd:g}"
        yield line.rstrip()
    if kind == "clamp":
        yield from _describe_recordings(study.simulator.tracers)  # type: ignore[attr-defined]
    if kind == "tissue":
        yield "For each output's numerical error, add --refine."


def _describe_recordings(tracers: Mapping[str, Experiment]) -> Iterator[str]:
    """Give the summaries of recorded sweeps, which a study can take as its observations."""
    for protocol, tracer in tracers.items():
        if tracer.recorded and tracer.protocol.sweeps:
            names = [name for name in tracer.units if name not in MISFITS]
            found = tracer.summarise(tracer.recorded.values[None], names)
            yield f"The recording of {protocol} gives:"
            yield from (f"  {name:<20} {found[name][0]:>11.5g} {tracer.units[name]}" for name in names)


def numerical_error(study: Study, points: Any = None) -> xr.Dataset:
    """See `Study.numerical_error`."""

    found = _refine(study, points)
    runs = found.runs
    columns = {
        "value": runs.values,
        "dx_error": found.dx_error,
        "dt_error": found.dt_error,
        "error": found.error,
    }
    statuses = np.array([each.status for each in (runs, found.finer_dx, found.finer_dt)])
    dataset = xr.Dataset(
        {name: (("run", "output"), values) for name, values in columns.items()},
        coords={
            "output": list(runs.outputs),
            "unit": ("output", [runs.units[name] for name in runs.outputs]),
        },
    )
    dataset["status"] = ("run", [next((each for each in three if each != OK), OK) for three in statuses.T])
    return labelled(dataset, dict.fromkeys(columns, "that of the output"))


def _refine(study: Study, points: Any) -> Refinement:
    simulator = study.tissue()
    matrix = simulator.baseline[None] if points is None else points_matrix(points, study.space.names)
    with study.locating():
        return refine(simulator, matrix)


def _verdict(runs: Runs) -> str:
    return "The run at the baseline gives:" if runs.ok[0] else f"The baseline fails ({runs.status[0]}):"


def _describe_tissue(study: Study) -> Iterator[str]:
    simulator = study.tissue()
    yield f"The tissue is {describe_geometry(simulator.preparation.geometry)}."
    preparation = simulator.preparation
    for name, offset in preparation.probe_offsets().items():
        if offset > 0.01 * preparation.geometry.spacing:
            yield f"The probe {name} is {offset:.2g} mm from its node."
    with study.locating():
        steps = simulator.resolution(simulator.baseline)
    if steps:
        yield f"The time step is {steps['dt_ms']:.3g} ms."
    if abs(steps.get("speed_ratio", 1) - 1) > 0.02:
        yield f"In the worst direction, a wave has {steps['speed_ratio']:.0%} of its speed on a fine grid."
    if simulator.ranks < simulator.settings.ranks:
        yield f"It is too small to gain from {simulator.settings.ranks} ranks: a run uses {simulator.ranks}."


def _describe_errors(found: Refinement) -> Iterator[str]:
    runs = found.runs
    width = max(map(len, runs.outputs))
    yield _verdict(runs)
    yield f"  {'':<{width}}" + "".join(f"{title:>12}" for title in ("value", "half dx", "half dt", "error"))
    for column, name in enumerate(runs.outputs):
        values = "".join(
            f"{each.values[0, column]:>12.5g}" for each in (runs, found.finer_dx, found.finer_dt)
        )
        yield f"  {name:<{width}}{values}{found.error[0, column]:>12.2g} {runs.units[name]}"
    for step, finer in (("dx", found.finer_dx), ("dt", found.finer_dt)):
        if finer.status[0] != runs.status[0]:
            yield f"With half {step} the status is {finer.status[0]}, so these steps decide the outcome."
    yield "To count an error as uncertainty, add it in quadrature to that output's discrepancy_sd."
