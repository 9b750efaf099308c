"""Numba compilation with the options that the whole package shares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import llvmlite.binding as llvm
import numba

from cardiuq.core.cache import cache_folder, engine_digest
from cardiuq.core.files import digest


def jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use and keep the machine code in cardiuq's cache folder."""
    with _own_cache():
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile now, likewise, to a function that has an `address`."""
    with _own_cache():
        return numba.cfunc(signature, cache=True, error_model="numpy")(function)


@contextmanager
def _own_cache() -> Iterator[None]:
    # Numba bakes in constants from other modules without noticing when they change.
    # Nodes with different CPUs that compile at once could also overwrite each other's numbered files.
    cpu = [llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()]
    folder = cache_folder() / "numba" / digest([engine_digest(), cpu])[:16]
    # Numba reads this setting as it decorates. Its default, beside the source, may be read-only.
    config: Any = numba.config
    elsewhere, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        yield
    finally:
        config.CACHE_DIR = elsewhere
