"""The folder for what can always be rebuilt: parsed models and machine code."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path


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
