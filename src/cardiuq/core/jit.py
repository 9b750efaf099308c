"""Numba compilation with the options that the whole package shares."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from cardiuq.core.cache import cache_folder, engine_digest

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """Compile on first use and keep the machine code in cardiuq's cache folder."""
    # Numba bakes in constants from other modules without noticing when they change.
    folder = cache_folder() / "numba" / engine_digest()[:16]
    # Numba reads this setting as it decorates. Its default, beside the source, may be read-only.
    config: Any = numba.config
    elsewhere, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
    finally:
        config.CACHE_DIR = elsewhere
