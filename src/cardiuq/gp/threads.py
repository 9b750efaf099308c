"""Linear algebra whose rounding does not depend on the number of cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded before the controller looks for it)
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep BLAS to one thread, as a `with` block or a decorator. At these sizes that is no slower."""
    with _controller().limit(limits=1, user_api="blas"):
        yield
