"""Activation maps: from a study's observations at its probes, or from a mesh and a table of electrodes."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.config.document import locating
from cardiuq.config.validation import validate
from cardiuq.core.errors import InputError
from cardiuq.core.tables import read_table
from cardiuq.fields.settings import MapSettings
from cardiuq.geometry.build import as_mesh
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study.loops import conclude
from cardiuq.study.study import Study
lazy from cardiuq.calibrate.bayes.result import Analysis
lazy from cardiuq.fields.activation import check_readings, fit_activation
lazy from cardiuq.fields.activation_summary import describe_map, in_words
lazy from cardiuq.geometry.mesh_files import read_mesh
lazy from cardiuq.geometry.settings import GeometrySettings
lazy from cardiuq.geometry.surface_data import write_vtu
lazy from cardiuq.store.netcdf import write_dataset
lazy from cardiuq.store.posterior_files import write_result
lazy from cardiuq.study.draft import Draft
lazy from cardiuq.study.points import check_output

NAME = "activation_map"
_COLUMNS = (*"xyz", "lat", "sd", "s2")


def readings_of(study: Study) -> dict[str, dict[str, Any]]:
    """Return the arguments of `fit_activation` for each protocol. The steady beat's interval is infinite."""
    simulator = study.tissue(NAME)
    rows, preparation = defaultdict(list), simulator.preparation
    for name, seen in study.settings.observations.items():
        output = simulator.catalogue.locate(name)
        if output.biomarker == "lat":
            interval = simulator.catalogue.plans[output.protocol].intervals.get(output.suffix, np.inf)
            point = preparation.points[preparation.probes[output.place]]
            rows[output.protocol].append((point, seen.value, seen.sd, interval))
    keys = ("points", "times", "sd", "intervals")
    found = {
        name: dict(zip(keys, map(np.array, zip(*each, strict=True)), strict=True))
        for name, each in rows.items()
    }
    with locating(study.path, NAME):
        if not found:
            raise InputError("This needs `observations` of `<probe>.lat`. Add some.")
        whole = as_mesh(preparation.whole)
        mesh = whole.without(~np.isin(np.arange(whole.n_nodes), preparation.whole_nodes))[0]
        for each in found.values():
            check_readings(each["points"], each["times"], each["intervals"])
    return {name: each | {"mesh": mesh} for name, each in found.items()}


def check_section(study: Study, name: str) -> None:
    readings_of(study)


def draft_activation_map(draft: Draft) -> None:
    settings, layout = draft.spec.settings, draft.layout
    draft.scope(
        NAME, [draft.spec.fingerprint, settings["observations"], settings[NAME]], ["fields", "geometry"]
    )
    draft.step("map_activation", outputs=[layout.result(NAME), layout.summary_of(NAME)], long=True)


def map_activation(layout: Layout) -> None:
    study = Study.frozen(Spec.read(layout))
    settings, groups, summaries = getattr(study.settings, NAME), {}, {}
    for name, readings in readings_of(study).items():
        found = fit_activation(**readings, settings=settings)
        groups[name], summary = describe_map(found, settings.next_sites, study.settings.seed)
        summaries[name] = summary | {"text": in_words(summary)}
    analysis = Analysis.of(groups, {"protocols": summaries, "notes": []}, {})
    write_result(layout.result(NAME), analysis)
    conclude(layout, NAME, analysis.summary)


def map_table(mesh_file: Path, path: Path, output: Path, unit: str | None, **keys: Any) -> str:
    """Write the map of a table with the columns x, y, z and lat, and perhaps sd and s2. Return an account."""
    try:
        settings = validate(MapSettings, {key: value for key, value in keys.items() if value is not None})
        unit = validate(GeometrySettings, {"mesh": str(mesh_file), "unit": unit}).unit
    except InputError as error:
        raise InputError(f"--{str(error.key[0]).replace('_', '-')}: {error}") from None
    for source in (mesh_file, path):
        check_output(output, source, (".nc", ".vtu"))
    mesh, table = read_mesh(mesh_file, unit), read_table(path, _COLUMNS)
    points, times = table.matrix("xyz"), table.numbers("lat", missing=np.nan)
    sd, s2 = (table.optional(name, _COLUMNS, missing=gap) for name, gap in (("sd", 0.0), ("s2", np.inf)))
    rows = np.isfinite(times)
    try:
        found = fit_activation(
            mesh,
            points[rows],
            times[rows],
            sd=0.0 if sd is None else sd[rows],
            intervals=None if s2 is None else s2[rows],
            settings=settings,
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    dataset, summary = describe_map(found, settings.next_sites)
    if output.suffix.lower() == ".nc":
        write_dataset(output, dataset)
    else:
        maps = {
            name + (f"_at_{at:g}" if np.isfinite(at) else ""): values
            for name in ("lat", "lat_sd", "cv_low", "cv", "cv_high")
            for at, values in zip(found.intervals, dataset[name].values, strict=True)
        }
        write_vtu(output, mesh.points, mesh.triangles, maps)
    skipped = f" {(~rows).sum():,} rows had no time." * bool((~rows).any())
    places = "; ".join(", ".join(f"{at:.1f}" for at in point) for point in summary["next_sites"])
    return f"Wrote {output}.{skipped} {in_words(summary)}" + f"\nMeasure next at: {places}." * bool(places)
