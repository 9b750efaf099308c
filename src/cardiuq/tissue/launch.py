"""Starting MPI ranks once, and having them do one run after another.

Requests go to rank 0 on standard input, and answers come back on standard output.
When this process ends, however it does, the pipe closes and the ranks end too.
"""

import json
import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any

from cardiuq.core.cache import cache_folder
from cardiuq.core.errors import InputError
from cardiuq.core.launcher import UNBOUND, launcher

MARK, MORE, LAST = "cardiuq-answer ", "+", "."
_PIECE = 16_000
"""MPICH's launcher gives up if a pipe fills, so a long request goes in pieces, each acknowledged."""
_PATIENCE_S = 10


class Teams:
    """Lends each thread a set of ranks, starting one only when none is idle."""

    def __init__(self, srun_mpi: str, recipe: Mapping[str, Any]) -> None:
        self._arguments = srun_mpi, recipe
        self._idle: dict[int, SimpleQueue[_Team]] = {}

    def ask(self, ranks: int, request: Mapping[str, Any]) -> dict[str, Any]:
        idle = self._idle.setdefault(ranks, SimpleQueue())
        try:
            team = idle.get_nowait()
        except Empty:
            team = _Team(ranks, *self._arguments)
        answer = team.ask(request)
        idle.put(team)
        return answer


class _Team:
    def __init__(self, ranks: int, srun_mpi: str, recipe: Mapping[str, Any]) -> None:
        # mpi4py uses the MPI in its own environment, if there is one, and only that one's mpiexec suits it.
        words = launcher(ranks, srun_mpi, prefer=Path(sys.executable).parent)
        # Idle ranks stay, and without --overlap a later step would wait for their CPUs for ever.
        words += ["--input=0", "--overlap"] * (words[0] == "srun")
        threads = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
        self._said = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [*words, sys.executable, "-P", "-m", "cardiuq.tissue.worker", str(ranks)],
            env={**UNBOUND, **_network(words[0]), **os.environ, **threads, **_shared_cache()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._said,
            text=True,
            errors="replace",
        )
        self._end = weakref.finalize(self, _end, self._process, self._said)
        self.ask(recipe)

    def ask(self, request: Mapping[str, Any]) -> dict[str, Any]:
        text, pipe = json.dumps(request), self._process.stdin
        assert pipe is not None
        try:
            for start in range(0, len(text), _PIECE):
                with suppress(BrokenPipeError):
                    pipe.write(
                        f"{MORE if start + _PIECE < len(text) else LAST}{text[start : start + _PIECE]}\n"
                    )
                    pipe.flush()
                answer = self._read()
        except BaseException:
            self._end()
            raise
        return answer

    def _read(self) -> dict[str, Any]:
        assert self._process.stdout is not None
        for line in self._process.stdout:
            if not line.startswith(MARK):
                self._said.write(line)
            elif line.endswith("\n"):
                answer = json.loads(line.removeprefix(MARK))
                if "error" in answer:
                    raise InputError(answer["error"], key=tuple(answer["key"]))
                return answer
        status = self._process.wait()
        self._said.seek(0)
        words = "\n".join(self._said.read().strip().splitlines()[-25:])
        raise ChildProcessError(
            f"The MPI ranks ended with status {status}, so the run is not recorded:\n{words}\n"
        )


def _network(starter: str) -> dict[str, str]:
    """Under srun, the `mpich` wheel must use libfabric.

    With UCX, its default, a rank's address is often too long for Slurm's PMI, and the ranks hang or abort.
    """
    is_wheel = Path(sys.prefix, "lib", "mpich", "libfabric.so.1").exists()
    return {"MPIR_CVAR_CH4_NETMOD": "ofi"} if starter == "srun" and is_wheel else {}


def _shared_cache() -> dict[str, str]:
    """On this machine, the ranks use this process's compiled code even if that is in a temporary folder."""
    return {} if "SLURM_JOB_ID" in os.environ else {"CARDIUQ_CACHE": str(cache_folder())}


def _end(process: subprocess.Popen[str], said: IO[str]) -> None:
    try:
        process.communicate(timeout=_PATIENCE_S)
    except subprocess.TimeoutExpired, OSError, ValueError:
        process.terminate()
        process.wait()
    said.close()
