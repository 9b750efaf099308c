"""The file of a calibration, prediction, comparison, population or filter: groups, as ArviZ lays them out."""

import json
from pathlib import Path

import xarray as xr

from cardiuq.calibrate.bayes.result import Analysis
from cardiuq.store.netcdf import read_dataset, read_groups, write_groups


def write_result(path: Path, analysis: Analysis) -> None:
    write_groups(path, {"/": xr.Dataset(attrs={"summary": json.dumps(analysis.summary)}), **analysis.groups})


def read_result(path: Path) -> Analysis:
    return Analysis(read_groups(path), json.loads(read_dataset(path).attrs["summary"]))
