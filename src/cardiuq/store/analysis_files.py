"""The two files of a propagation or a sensitivity analysis: its main dataset, and groups for the rest."""

import xarray as xr

from cardiuq.core.runs import Runs
from cardiuq.sensitivity.analysis import Analysis
from cardiuq.store.datasets import runs_to_dataset
from cardiuq.store.json_files import read_json
from cardiuq.store.layout import Layout
from cardiuq.store.netcdf import read_dataset, read_groups, write_dataset, write_groups

TRACES = "traces/"


def write_analysis(layout: Layout, name: str, analysis: Analysis) -> None:
    groups = {"statistics": analysis.statistics, "emulators": analysis.emulators}
    groups |= {TRACES + trace: dataset for trace, dataset in analysis.traces.items()}
    write_dataset(layout.result(name), analysis.dataset)
    write_groups(
        layout.details(name), {key: dataset for key, dataset in groups.items() if dataset is not None}
    )


def write_no_analysis(layout: Layout, name: str, no_runs: Runs) -> None:
    """Leave the usual variables with no samples."""
    write_dataset(layout.result(name), runs_to_dataset(no_runs).rename(run="sample"))
    write_groups(layout.details(name), {})


def read_analysis(layout: Layout, name: str) -> Analysis:
    groups: dict[str, xr.Dataset] = read_groups(layout.details(name))
    return Analysis(
        dataset=read_dataset(layout.result(name)),
        summary=read_json(layout.summary_of(name)),
        statistics=groups.get("statistics"),
        emulators=groups.get("emulators"),
        traces={key.removeprefix(TRACES): each for key, each in groups.items() if key.startswith(TRACES)},
    )
