"""The folder for what can always be rebuilt: parsed models, machine code, meshes and their modes."""

import atexit
import io
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
lazy import numpy as np

from cardiuq.core.files import digest, replacing

_MAKERS = ("compiler", "cell", "geometry", "fields")


@cache
def cache_folder() -> Path:
    """Return `CARDIUQ_CACHE` or the user's cache folder; if that is read-only, a private temporary one."""
    folder = Path(os.environ.get("CARDIUQ_CACHE") or user_cache_path("cardiuq"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="cardiuq-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def engine_digest() -> str:
    """Identify the code that makes cached files, so that none outlives it."""
    package = Path(__file__).parents[1]
    sources = sorted(path for name in _MAKERS for path in package.glob(f"{name}/*.py"))
    return digest(b"".join(source.read_bytes() for source in sources))


def cached(kind: str, key: object, make: Callable[[], bytes]) -> bytes:
    """Return what `make` gave for this key, calling it if no intact copy is kept."""
    path = cache_folder() / kind / digest([key, engine_digest()])
    with suppress(OSError):
        checksum, _, content = path.read_bytes().partition(b"\n")
        if checksum == digest(content).encode():
            return content
    content = make()
    # A full disk costs only the time to make it again.
    with suppress(OSError), replacing(path) as scratch:
        scratch.write_bytes(digest(content).encode() + b"\n" + content)
    return content


def cached_arrays(kind: str, key: list[Any], make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Likewise, for arrays by name. The key may hold arrays too."""

    def packed() -> bytes:
        np.savez(file := io.BytesIO(), allow_pickle=False, **make())
        return file.getvalue()

    plain = [digest(each.tobytes()) if isinstance(each, np.ndarray) else each for each in key]
    return dict(np.load(io.BytesIO(cached(kind, plain, packed))))
