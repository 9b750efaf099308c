"""Independent pieces of one job, such as the emulators of its outputs, shared among the job's cores.

Fitting holds the interpreter's lock, so threads gain nothing. The workers are forks, which only the
workflow's own jobs ask for: in a caller's process there may be threads that a fork would break.
"""

import copy
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
lazy from concurrent.futures import ProcessPoolExecutor
lazy from multiprocessing import get_context, parent_process

_cores = ContextVar("cores", default=1)
_work: ContextVar[Callable[[int], Any]] = ContextVar("work")


@contextmanager
def sharing(cores: int) -> Iterator[None]:
    token = _cores.set(cores)
    try:
        yield
    finally:
        _cores.reset(token)


def shared_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return the function of each item, in order. It must change nothing that outlasts it."""
    every = list(items)
    # The first is done here, so that code is compiled once. A worker's results are copies, and so are these,
    # since a view of an array can be summed in another order than its copy.
    workers = min(_cores.get(), len(every) - 1)
    here = [copy.deepcopy(function(item)) for item in (every if workers < 2 else every[:1])]
    if workers < 2:
        return here
    arguments = (lambda index: function(every[index]),)
    with ProcessPoolExecutor(workers, get_context("fork"), _adopt, arguments) as pool:
        return [*here, *pool.map(_do, range(1, len(every)))]


def _adopt(work: Callable[[int], Any]) -> None:
    def end_with(parent: Any) -> None:
        parent.join()
        os._exit(1)

    _cores.set(1)
    _work.set(work)
    threading.Thread(target=end_with, args=[parent_process()], daemon=True).start()


def _do(index: int) -> Any:
    return _work.get()(index)
