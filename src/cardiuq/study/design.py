"""The stages that only choose points, and so load no emulator."""

from cardiuq.calibrate.designs import first_design
from cardiuq.calibrate.summary import region_draws
from cardiuq.core.arrays import FloatArray
from cardiuq.store.datasets import points_to_dataset
from cardiuq.store.layout import Layout
from cardiuq.store.netcdf import write_dataset
from cardiuq.store.results import Results, WaveResults
from cardiuq.store.spec import Spec
from cardiuq.study.supplied import points_beside_import
from cardiuq.study.tally import write_design


def design(layout: Layout) -> None:
    """Fill the prior with the first wave's points."""
    results = Results(layout, Spec.read(layout))
    write_design(layout.design(layout.part(1)), results.space.names, first_points(results))


def first_points(results: Results) -> FloatArray:
    if results.spec.imported:
        return points_beside_import(results.spec)
    return first_design(results.space, results.matching, results.seed)


def draw_region(layout: Layout, last_wave: str) -> None:
    results = Results(layout, Spec.read(layout))
    draws = region_draws(WaveResults(layout, int(last_wave)).survey, results.matching)
    write_dataset(layout.nroy, points_to_dataset(results.space.names, draws, "sample", results.spec.units))
