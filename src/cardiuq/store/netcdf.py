"""Reading and writing the netCDF files of a study."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import netCDF4
import xarray as xr

from cardiuq.core.errors import InputError
from cardiuq.core.files import replacing

FORMAT_VERSION = 1
UNKNOWN_UNIT = "unknown"


def labelled(dataset: xr.Dataset, units: Mapping[str, str]) -> xr.Dataset:
    """Return the dataset with the format version, and with units on every numeric variable."""
    dataset = dataset.copy().assign_attrs(format_version=FORMAT_VERSION)
    for name, variable in dataset.variables.items():
        if variable.dtype.kind in "fiu":
            variable.attrs.setdefault("units", units.get(str(name), UNKNOWN_UNIT))
    return dataset


def stored_name(name: str) -> str:
    """netCDF refuses a name that starts with a sign, such as `=1+1`. That gets an underscore before it."""
    return re.sub(r"^(?=\W)", "_", name)


def _stored(dataset: xr.Dataset) -> xr.Dataset:
    names = map(str, {*dataset.variables, *dataset.dims})
    return labelled(dataset, {}).rename({name: new for name in names if (new := stored_name(name)) != name})


def _restored(dataset: xr.Dataset) -> xr.Dataset:
    names = [name for name in map(str, {*dataset.variables, *dataset.dims}) if re.match(r"_\W", name)]
    return dataset.rename({name: name[1:] for name in names}) if names else dataset


def write_dataset(path: Path, dataset: xr.Dataset) -> None:
    with replacing(path) as scratch:
        _stored(dataset).to_netcdf(scratch, engine="netcdf4")


def write_groups(path: Path, groups: Mapping[str, xr.Dataset]) -> None:
    tree = {name: _stored(dataset) for name, dataset in {"/": xr.Dataset(), **groups}.items()}
    with replacing(path) as scratch:
        xr.DataTree.from_dict(tree).to_netcdf(scratch, engine="netcdf4")


def read_groups(path: Path) -> dict[str, xr.Dataset]:
    read_dataset(path)  # For its messages about a damaged or foreign file.
    with xr.open_datatree(path, engine="netcdf4", decode_times=False, decode_timedelta=False) as tree:
        return {node.path[1:]: _restored(node.to_dataset().load()) for node in tree.subtree if node.has_data}


def write_blocks(path: Path, blocks: Iterable[xr.Dataset], dimension: str) -> None:
    """Write datasets that follow one another along `dimension`, holding only one at a time."""
    blocks = iter(blocks)
    with replacing(path) as scratch:
        _stored(next(blocks)).to_netcdf(scratch, engine="netcdf4", unlimited_dims=[dimension])
        with netCDF4.Dataset(scratch, "a") as file:
            for block in blocks:
                start = len(file.dimensions[dimension])
                for name, variable in block.data_vars.items():
                    file.variables[stored_name(str(name))][start : start + block.sizes[dimension]] = (
                        variable.values
                    )


def read_dataset(path: Path) -> xr.Dataset:
    try:
        dataset = xr.load_dataset(path, engine="netcdf4", decode_times=False, decode_timedelta=False)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Run the study again to rebuild it.") from None
    if dataset.attrs.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{path}: This version of cardiuq did not write it. Run the study again.")
    return _restored(dataset)
