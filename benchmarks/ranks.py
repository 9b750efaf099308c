"""Two MPI ranks against one on the Niederer slab, and an estimate for more. It needs two idle cores.

python benchmarks/ranks.py

Times are by the clock, and the best of three. The estimate shares the compute evenly, and adds to each step
the measured time to exchange the halos of the rank's stripes, as if none of it were hidden behind other work.
It leaves out any imbalance, the sharing of memory bandwidth, and a network slower than this machine's memory.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from tissue_cases import slab

from cardiuq.tissue.ranks import world

CASES = ((0.2, 400), (0.1, 100))
EXCHANGES = 2000


def seconds(case, duration, comm):
    """Return the time and the steps of a run, without its set-up."""
    tissue = case.start(comm=comm)
    tissue.run(1e-3)
    start = time.perf_counter()
    assert tissue.run(duration) == "ok"
    return time.perf_counter() - start, duration / tissue.dt_ms


def exchange_seconds(comm, n_values):
    sent, received = np.zeros((2, n_values), np.float32)
    comm.Barrier()
    start = time.perf_counter()
    for _ in range(EXCHANGES):
        comm.Sendrecv(sent, 1 - comm.rank, recvbuf=received, source=1 - comm.rank)
    return (time.perf_counter() - start) / EXCHANGES


def compare(comm):
    rows = ["| dx, mm | ms | One rank, s | Two, s | Speed-up | One halo, µs | Estimated for 4, 8, 16, 32 |"]
    rows.append("|" + "--:|" * 7)
    for dx, duration in CASES:
        case, times = slab(dx), []
        for _ in range(3):
            alone, steps = seconds(case, duration, None) if comm.rank == 0 else (0, 0)
            waiting = comm.Ibarrier()
            while not waiting.Test():  # A rank that spins would slow the one being timed.
                time.sleep(0.01)
            times.append([alone, seconds(case, duration, comm)[0]])
        (one, two), halo = np.min(times, axis=0), exchange_seconds(comm, np.prod(case.shape[1:]))
        # A rank has up to 8 stripes, each at least 24 planes thick, and a stripe has two borders.
        borders = {n: 2 * np.clip(case.shape[0] // (24 * n), 1, 8) for n in (4, 8, 16, 32)}
        more = ", ".join(
            f"{one / (one / n + steps * count * halo + 1e-9):.1f}" for n, count in borders.items()
        )
        rows.append(
            f"| {dx} | {duration} | {one:.2f} | {two:.2f} | {one / two:.2f} | {1e6 * halo:.1f} | {more} |"
        )
    return "\n".join(rows)


if __name__ == "__main__":
    if sys.argv[1:] != ["--rank"]:
        mpiexec = Path(sys.executable).with_name("mpiexec")
        sys.exit(
            subprocess.run([mpiexec, "-n", "2", sys.executable, __file__, "--rank"], check=False).returncode
        )
    with world(2) as comm:
        table = compare(comm)
        if comm.rank == 0:
            print(table)
