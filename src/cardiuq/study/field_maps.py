"""What the study has learned of the tissue's fields and shape, as maps."""

from typing import Any

import numpy as np

from cardiuq.config.forward import MAKERS
from cardiuq.store.layout import Layout
from cardiuq.store.spec import Spec
from cardiuq.study.inputs import best_source, draws_from
from cardiuq.study.loops import conclude
from cardiuq.study.study import Study
lazy from cardiuq.calibrate.bayes.result import Analysis
lazy from cardiuq.geometry.build import as_mesh
lazy from cardiuq.geometry.surface_data import surface_dataset
lazy from cardiuq.store.posterior_files import write_result
lazy from cardiuq.store.results import Results
lazy from cardiuq.study.draft import Draft
lazy from cardiuq.tissue.settings import SHAPE
lazy from cardiuq.tissue.variation import SHAPE_SD, modes_of

NAME = "fields"
_DRAWS = 500


def draft_fields(draft: Draft) -> None:
    if (source := best_source(draft.study.settings)) in MAKERS:
        draft.follow(MAKERS[source])
    draft.scope(NAME, [draft.simulator_causes(), draft.spec.settings["synthetic"]], ["fields", "tissue"])
    draft.step("map_fields", outputs=[draft.layout.result(NAME), draft.layout.summary_of(NAME)])


def map_fields(layout: Layout) -> None:
    """A field's map is its whole factor: that of its modes, times any parameter that scales the same."""
    study = Study.frozen(spec := Spec.read(layout))
    results, source, tissue = (
        Results(layout, spec),
        best_source(study.settings),
        study.tissue(NAME).preparation,
    )
    if not len(draws := draws_from(results, source, _DRAWS)):
        draws = draws_from(results, source := "prior", _DRAWS)
    draws = draws[np.linspace(0, len(draws) - 1, min(len(draws), _DRAWS)).astype(int)]
    mesh, names, truth = as_mesh(tissue.whole), study.space.names, results.truth
    dataset, entries = surface_dataset(mesh), dict[str, Any]()

    def factor(name: str, point: Any) -> Any:
        values, scaled = dict(zip(names, point, strict=True)), tissue.settings.fields[name].constants
        coefficients = [values.get(each, 0.0) for each in tissue.settings.coefficients()[name]]
        levels = [
            values[each] for each, target in study.tissue(NAME).targets.items() if target.scales_all(scaled)
        ]
        return np.exp(modes_of(mesh, name) @ coefficients) * np.prod(levels)

    for name, field in tissue.settings.fields.items():
        mean = sum(factor(name, point) for point in draws) / len(draws)
        sd = np.sqrt(sum((factor(name, point) - mean) ** 2 for point in draws) / max(len(draws) - 1, 1))
        maps = {"mean": mean, "sd": sd}
        entries[name] = {"scales": field.constants, "share": tissue.shares[name], "median_sd": np.median(sd)}
        if truth:
            maps["truth"] = factor(name, [truth[each] for each in names])
            inside = np.abs(maps["truth"] - mean) <= 1.96 * sd
            entries[name]["truth_covered"] = np.average(inside, weights=mesh.masses)
        dataset = dataset.assign(
            {f"{name}.{key}": ("node", values, {"units": "1"}) for key, values in maps.items()}
        )
    shape = None
    if tissue.settings.shape:
        dataset["shape.sd"] = "node", mesh.point_data[SHAPE_SD], {"units": "mm"}
        shape = {"share": tissue.shares[SHAPE], "median_sd": np.median(mesh.point_data[SHAPE_SD])}
    summary: dict[str, Any] = {"inputs": source, "fields": entries, SHAPE: shape, "notes": []}
    analysis = Analysis.of({"maps": dataset}, summary, {})
    write_result(layout.result(NAME), analysis)
    conclude(layout, NAME, analysis.summary)
