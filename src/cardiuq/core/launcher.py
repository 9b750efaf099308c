"""The cores that are at hand, and the words that start a program on several MPI ranks."""

import os
import shutil
from pathlib import Path

from cardiuq.core.errors import InputError

UNBOUND = {"OMPI_MCA_hwloc_base_binding_policy": "none"}
"""Open MPI would otherwise bind every one of several runs to the same first cores."""


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def launcher(ranks: int, srun_mpi: str, prefer: Path | None = None) -> list[str]:
    """Return what goes before a command to start it on `ranks` ranks, with any mpiexec in `prefer`."""
    if ranks == 1:
        return []
    # Plain srun would start that many separate worlds of one rank.
    srun = ["srun", f"--mpi={srun_mpi}", "--kill-on-bad-exit"]
    mpiexec = (prefer and shutil.which("mpiexec", path=prefer)) or "mpiexec"
    words = srun if "SLURM_JOB_ID" in os.environ else [mpiexec]
    if not shutil.which(words[0]):
        message = f"Ranks are started with {words[0]}, which is not on PATH. Install it, or load its module."
        raise InputError(message, key=("simulator", "ranks"))
    return [*words, "-n", str(ranks)]
