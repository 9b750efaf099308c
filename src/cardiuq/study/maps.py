"""Maps and frames of one tissue run: for the report, the command line and Python."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.tables import read_table
from cardiuq.store.datasets import points_matrix
from cardiuq.store.json_files import write_json
from cardiuq.store.layout import Layout
from cardiuq.store.netcdf import FORMAT_VERSION, read_dataset
from cardiuq.store.results import Results
from cardiuq.study.analyses.maps import NAME
from cardiuq.study.points import check_output
from cardiuq.study.simulation import Job
from cardiuq.study.study import Study, load_study

REPORTED_PROTOCOLS = 4


def record_maps(layout: Layout, *simulator_name: str) -> None:
    """Run the middle of the region that history matching kept, or failing that the baseline."""
    job = Job(layout, simulator=simulator_name[0] if simulator_name else None)
    results, point, source = Results(layout, job.spec), np.array(job.spec.baseline), "baseline"
    if "history_matching" in job.spec.analyses[NAME] and results.nroy is not None:
        draws = points_matrix(results.nroy, results.space.names)
        unit = results.space.to_unit(draws)
        point, source = draws[np.linalg.norm(unit - np.median(unit, axis=0), axis=1).argmin()], "region"
    simulator: Any = job.simulator
    protocols = list(simulator.benches)[:REPORTED_PROTOCOLS]
    _write(job.study, point, layout.maps, protocols, surface_only=True)
    with xr.open_dataset(layout.maps, decode_times=False, decode_timedelta=False) as maps:
        facts = {
            protocol: {
                name: maps.attrs.get(simulator.catalogue.label(protocol, name))
                for name in ("status", "dt_ms", "speed_ratio")
            }
            for protocol in protocols
        }
    values = dict(zip(job.study.space.names, point.tolist(), strict=True))
    write_json(layout.summary_of(NAME), {"source": source, "point": values, "protocols": facts})


def maps_of(study: Study, point: Any, protocol: str | None, every_ms: float | None) -> xr.Dataset:
    """See `Study.maps`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Layout(Path(folder)).maps
        _write(study, _one_point(study, point), path, [protocol] if protocol else [], every_ms=every_ms)
        return read_dataset(path)


def export_maps(
    study_file: Path, table: Path | None, output: Path, protocol: str | None, every_ms: float | None
) -> list[str]:
    """Write a .nc or .pvd file, and return the status of each protocol."""
    check_output(output, table, (".nc", ".pvd"))
    study = load_study(study_file)
    simulator, names = study.tissue(), study.space.names
    points = read_table(table, names).matrix(names) if table else simulator.baseline[None]
    if len(points) != 1:
        raise InputError(f"{table}: Maps are of one run, and this has {len(points)} rows. Keep one.")
    protocols, is_netcdf = [protocol] if protocol else list(simulator.benches), output.suffix.lower() == ".nc"
    if not is_netcdf and len(protocols) > 1:
        raise InputError(f"A .pvd file holds one protocol. Choose with --protocol: {', '.join(protocols)}.")
    simulator.checkpoint_in(output.with_suffix(".checkpoints"))
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".cardiuq-") as folder:
        path = output if is_netcdf else Layout(Path(folder)).maps
        _write(study, points[0], path, protocols, every_ms=every_ms)
        with xr.open_dataset(path, decode_times=False, decode_timedelta=False) as maps:
            if not is_netcdf:
                from cardiuq.tissue.export import write_paraview

                prefix = simulator.catalogue.label(protocols[0], "_")[:-1]
                write_paraview(output, simulator.preparation.geometry, maps, prefix)
            return [maps.attrs[simulator.catalogue.label(name, "status")] for name in protocols]


def _one_point(study: Study, point: Any) -> FloatArray:
    if point is None:
        return study.simulator.baseline
    points = points_matrix({name: np.atleast_1d(point[name]) for name in point.keys()}, study.space.names)  # noqa: SIM118
    if len(points) != 1:
        raise InputError(f"Maps are of one run, and this has {len(points)} points. Keep one.")
    return points[0]


def _write(study: Study, point: FloatArray, path: Path, protocols: Sequence[str], **filming: Any) -> None:
    simulator = study.tissue()
    for name in set(protocols) - set(simulator.benches):
        listing = f"The protocols are {', '.join(simulator.benches)}."
        raise InputError(f"There is no protocol {name!r}. {suggest(name, simulator.benches, listing)}")
    if not 0 <= (filming.get("every_ms") or 0) < np.inf:
        raise InputError("The time between frames must be positive, or 0 for no frames.")
    with study.locating():
        simulator.write_maps(point, path, format_version=FORMAT_VERSION, protocols=list(protocols), **filming)
