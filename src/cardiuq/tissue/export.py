"""Maps and frames for ParaView."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import xarray as xr

from cardiuq.core.files import replacing
from cardiuq.geometry.build import Geometry
from cardiuq.geometry.surface_data import write_vtu


def write_paraview(path: Path, geometry: Geometry, maps: xr.Dataset, prefix: str = "") -> None:
    """Write one protocol's `maps` as a .pvd file, with its frames and maps.vtu in a folder of its stem.

    `prefix` is taken off the maps' names.
    """
    cells, folder = geometry.cells(), path.with_suffix("")
    points = geometry.points.astype(np.float32)

    def write(name: str, data: Mapping[str, np.ndarray]) -> str:
        write_vtu(folder / name, points, cells, data)
        return f"{folder.name}/{name}"

    nodal = {
        str(name).removeprefix(prefix): data.values
        for name, data in maps.reset_coords("source_node").items()
        if data.dims == ("node",)
    }
    files = {0.0: write("maps.vtu", nodal)}
    if (film := maps.get(f"{prefix}voltage")) is not None:
        times = maps[f"{prefix}time"].values
        files = {time: write(f"frame{i:05}.vtu", {"voltage": film[i].values}) for i, time in enumerate(times)}
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    for time, file in files.items():
        ElementTree.SubElement(collection, "DataSet", timestep=f"{time:.10g}", file=file)
    with replacing(path) as scratch:
        ElementTree.ElementTree(root).write(scratch, encoding="utf-8", xml_declaration=True)
