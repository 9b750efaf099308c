"""Runs one program, and lets none of its processes outlive it, its time limit or the caller.

It is a script: `python supervisor.py SECONDS PROGRAM ARGUMENTS...`, in the run's folder, with 0 for no limit.
The caller holds its standard input open, and reads one line of JSON from its standard output.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

STDOUT, STDERR = "stdout.txt", "stderr.txt"
GRACE_S = 5.0
_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    # The program gets a session of its own, so that its `kill 0` cannot reach the caller. This process stays
    # in the caller's group, where Ctrl-C or a kill of the group ends it, and its child sees the pipe close.
    lifeline, held = os.pipe()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if os.fork():
        os.wait()
        return
    os.close(held)
    os.setsid()
    if sys.platform == "linux":  # Adopt processes whose parents have gone, so that they can still be found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        outcome = _supervise(sys.argv[2:], float(sys.argv[1]) or None, lifeline)
    except OSError as error:
        outcome = {"errno": error.errno}
    _end_descendants()
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps(outcome).encode())


def _supervise(command: list[str], limit_s: float | None, lifeline: int) -> dict[str, int | None]:
    """Return {"code": the exit status}, with None if time ran out, or nothing if told to stop."""
    ended, ending = os.pipe()
    told, telling = os.pipe()
    signal.signal(signal.SIGTERM, lambda *_: os.write(telling, b"."))
    with open(STDOUT, "wb") as stdout, open(STDERR, "wb") as stderr:  # noqa: PTH123  (pathlib is slow to import)
        program = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, process_group=0
        )

    def wait() -> None:
        program.wait()
        os.close(ending)

    threading.Thread(target=wait, daemon=True).start()
    ready, _, _ = select.select([ended, told, lifeline, sys.stdin], [], [], limit_s)
    if not ready:
        return {"code": None}
    return {"code": program.returncode} if ready == [ended] else {}


def _end_descendants() -> None:
    """Ask before killing, since mpiexec and srun must pass the word to ranks on other nodes."""
    deadline, asked = time.monotonic() + GRACE_S, set()
    while _has_children():
        import psutil

        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if time.monotonic() > deadline:
                    process.kill()
                elif process not in asked:
                    process.terminate()
            asked.add(process)
        time.sleep(0.02)


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


if __name__ == "__main__":
    main()
