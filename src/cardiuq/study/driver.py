"""One driver at a time in a results folder, and none while a killed driver's jobs still work there."""

import fcntl
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from cardiuq.core.errors import InputError, explain
from cardiuq.core.files import replacing
from cardiuq.store.json_files import read_json, write_json
from cardiuq.store.layout import Layout
from cardiuq.store.usage import peak_memory_mb

LAUNCHER = "CARDIUQ_LAUNCHER"
"""The variable in which `cardiuq run` gives Snakemake its process id."""
LONGEST_POLL_S = 30


@dataclass(frozen=True)
class DriverRecord:
    """How a driver runs its jobs. It is written before the first is submitted."""

    workers: int
    """On a cluster the most jobs at once, and otherwise the cores."""
    job_seconds: int | None = None
    """On a cluster, how long a batch should take."""
    slurm_name: str | None = None
    """The name of all its Slurm jobs, until they are known to have ended."""

    @classmethod
    def read(cls, layout: Layout) -> DriverRecord | None:
        try:
            return cls(**read_json(layout.driver))
        except InputError:
            return None

    def write(self, layout: Layout) -> None:
        write_json(layout.driver, asdict(self))

    def workers_for(self, ranks: int) -> int:
        """Return the most jobs at once of a simulator that has so many ranks."""
        return self.workers if self.job_seconds else max(self.workers // ranks, 1)

    def slurm_jobs(self) -> dict[str, str]:
        """Return the state of each job that has not ended, by id. Away from the cluster there are none."""
        if not self.slurm_name or not shutil.which("squeue"):
            return {}
        command = ["squeue", "--all", "--noheader", "--format=%i %T", f"--name={self.slurm_name}"]
        listing = subprocess.run(command, capture_output=True, text=True, check=False)
        if listing.returncode:
            raise InputError(
                f"Slurm cannot say whether this study has jobs ({listing.stderr.strip()}). Try again later."
            )
        return dict(line.split() for line in listing.stdout.splitlines())


@dataclass(frozen=True)
class Driver:
    """The sole right to change a results folder, for as long as this object and its process live."""

    lock: IO[bytes]

    @classmethod
    def take(cls, layout: Layout) -> Driver:
        """Refuse if another driver lives. Wait for any jobs that a dead one left."""
        driver = cls(hold_folder(layout))
        with layout.jobs_lock.open("ab") as file:
            if not _try_lock(file, fcntl.LOCK_EX):
                print("Waiting for jobs that an earlier run left on this machine.", flush=True)
                fcntl.flock(file, fcntl.LOCK_EX)
        record, pause = DriverRecord.read(layout), 1.0
        if record and (jobs := record.slurm_jobs()):
            print(
                f"Waiting for the Slurm jobs that an earlier run left ({len(jobs)}). "
                f"To end them now: scancel --name {record.slurm_name}",
                flush=True,
            )
            while record.slurm_jobs():
                time.sleep(pause := min(pause * 1.2, LONGEST_POLL_S))
        return driver


def hold_folder(layout: Layout) -> IO[bytes]:
    """Return an open file. Until it is closed or its process dies, no other run can start here."""
    try:
        layout.lock.parent.mkdir(parents=True, exist_ok=True)
        file = layout.lock.open("ab")
    except OSError as error:
        raise InputError(f"{layout.root}: {error.strerror}. Give a folder that can be written.") from None
    for _ in range(10):  # `cardiuq status`, or a driver that is dying, holds it for a moment.
        if _try_lock(file, fcntl.LOCK_EX):
            return file
        time.sleep(0.1)
    file.close()
    raise InputError(f"{layout.root}: Another run is working here. Wait for it, or give another folder.")


def is_held(layout: Layout) -> bool:
    if not layout.lock.exists():
        return False
    with layout.lock.open("rb") as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def die_with_launcher() -> None:
    """If `cardiuq run` started this driver and is killed, die too, so that the same command can resume."""
    launcher = os.environ.pop(LAUNCHER, None)

    def watch() -> None:
        while str(os.getppid()) == launcher:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)

    if launcher:
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def working(layout: Layout, stage: str) -> Iterator[None]:
    """Enclose a job: show that it lives, and leave the driver its cost, or what the user must correct."""
    start = time.perf_counter()
    with _sign_of_life(layout.jobs_lock):
        try:
            yield
        except (InputError, OSError) as error:
            with suppress(OSError), replacing(layout.refusal) as scratch:
                scratch.write_text(explain(error))
            raise
        seconds = time.perf_counter() - start
        write_json(layout.usage(stage), {"seconds": seconds, "mb": peak_memory_mb()})
        with suppress(OSError), layout.log("seconds").open("a") as log:
            log.write(f"{stage} {seconds:.2f}\n")


@contextmanager
def _sign_of_life(path: Path) -> Iterator[None]:
    with path.open("a+b") as file:
        if "SLURM_JOB_ID" not in os.environ:  # Slurm knows of its own, and a node may have no file locks.
            fcntl.flock(file, fcntl.LOCK_SH)
        yield


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
