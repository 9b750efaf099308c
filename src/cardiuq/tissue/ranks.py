"""The ranks that share a domain."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from mpi4py import MPI

from cardiuq.core.errors import InputError, explain
from cardiuq.tissue.layout import Border


@contextmanager
def world(expected: int) -> Iterator[Any]:
    """Yield the communicator of this many ranks, or None for one. An error on any rank ends them all."""
    if expected == 1:
        yield None
        return

    comm = MPI.COMM_WORLD
    if comm.size != expected:
        raise InputError(
            f"This job should be {expected} ranks of one MPI world, but its world has {comm.size}. The "
            "launcher does not suit the MPI library: use that library's mpiexec, or for MPICH "
            "srun --mpi=pmi2.",
            key=("simulator", "ranks"),
        )
    try:
        yield comm
    except BaseException as error:
        # The other ranks would wait for this one for ever.
        known = isinstance(error, InputError | OSError)
        message = explain(error) if isinstance(error, InputError | OSError) else traceback.format_exc()
        print(f"Rank {comm.rank}: {message}", file=sys.stderr, flush=True)
        comm.Abort(2 if known else 1)
        raise


@dataclass(frozen=True)
class Ranks:
    """An mpi4py communicator, or None for a lone process."""

    comm: Any

    @property
    def rank(self) -> int:
        return 0 if self.comm is None else self.comm.rank

    @property
    def size(self) -> int:
        return 1 if self.comm is None else self.comm.size

    def each(self, value: Any) -> list[Any]:
        """Return every rank's value, to every rank."""
        return [value] if self.comm is None else self.comm.allgather(value)

    def columns(self, values: NDArray, columns: NDArray, n_columns: int, *, everywhere: bool) -> NDArray:
        """Join the ranks' columns of a table. Unless `everywhere`, ranks after the first get no columns."""
        if self.comm is None or everywhere:
            parts = self.each((columns, values))
        else:
            parts = self.comm.gather((columns, values))
        table = np.empty((len(values), n_columns if parts else 0), values.dtype)
        for numbers, part in parts or []:
            table[:, numbers] = part
        return table

    @contextmanager
    def halos(self, voltage: NDArray, borders: Sequence[Border]) -> Iterator[Halos]:
        """Yield the exchanges of each of the two rows of `voltage`."""
        requests = [
            [self.comm.Recv_init(row[border.receive], border.rank, border.number) for border in borders]
            + [self.comm.Send_init(row[border.send], border.rank, border.number) for border in borders]
            for row in voltage
        ]
        try:
            yield Halos(requests)
        finally:
            for request in requests[0] + requests[1]:
                request.Free()


@dataclass(frozen=True)
class Halos:
    requests: list[list[Any]]

    def start(self, row: int) -> None:
        if requests := self.requests[row]:
            requests[0].Startall(requests)

    def wait(self, row: int) -> None:
        if requests := self.requests[row]:
            requests[0].Waitall(requests)
