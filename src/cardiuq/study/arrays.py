"""A study of tissue whose geometry and fields are arrays in memory."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.config.document import locating
from cardiuq.config.kinds.tissue import complete
from cardiuq.config.schema import parse_settings
from cardiuq.study.study import Study


def tissue_study(
    *,
    geometry: Mapping[str, Any],
    parameters: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    seed: int = 1,
    **simulator: Any,
) -> Study:
    """Return a study with these sections, whose other arguments are the keys of a tissue simulator.

    In `geometry`, `mask` and the entries of `data` may be arrays, and `mesh` a pair: points and triangles.
    """
    # The arrays go through files, which check them as any others, and which MPI ranks can read.
    folder, label = Path(tempfile.mkdtemp(prefix="cardiuq-")), Path("tissue_study")
    try:
        section = {"kind": "tissue", "geometry": _saved(geometry, folder), **simulator}
        content = {"seed": seed, "simulator": section, "parameters": parameters or {}, "outputs": outputs}
        with locating(label):
            complete(content := json.loads(json.dumps(content, default=_plain)), Path.cwd())
            settings = parse_settings(content)
        study = Study(label, settings, Path.cwd())
        weakref.finalize(study.simulator, shutil.rmtree, folder, ignore_errors=True)
    except BaseException:
        shutil.rmtree(folder)
        raise
    return study


def _saved(geometry: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    def file(stem: str, given: Any) -> Any:
        if isinstance(given, str | Path | None):
            return given
        np.save(path := folder / f"{stem}.npy", given, allow_pickle=False)
        return path

    saved = {**geometry, "mask": file("mask", geometry.get("mask"))}
    data = geometry.get("data", {}).items()
    saved["data"] = {name: file(f"data{number}", given) for number, (name, given) in enumerate(data)}
    if isinstance(mesh := geometry.get("mesh"), tuple | list):
        points, triangles = mesh
        saved["mesh"] = folder / "mesh.npz"
        np.savez(saved["mesh"], points=points, triangles=triangles, allow_pickle=False)
    return saved


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
