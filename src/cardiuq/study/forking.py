"""Local jobs as forks of one process that has done their imports, which are most of a short job.

The driver starts the server. A job's own process hands over its arguments, folder, environment and streams,
and ends as the fork does. If it is killed, so is the fork. Jobs import this file, so it needs only the
standard library.
"""

import json
import os
import select
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn
lazy import subprocess
lazy import tempfile

ADDRESS = "CARDIUQ_JOB_SERVER"
"""The variable in which jobs find the socket, which is in a folder that only its owner can enter."""
_LONGEST_ADDRESS = 100


def start(modules: list[str]) -> object:
    """Serve the jobs that this process starts, for as long as it lives and keeps the result."""
    folder = tempfile.mkdtemp(prefix="cardiuq-")
    if len(os.fsencode(address := f"{folder}/jobs")) > _LONGEST_ADDRESS:
        shutil.rmtree(folder)
        return None
    threads = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        command = [sys.executable, "-P", "-m", __name__, str(listener.fileno()), *modules]
        server = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | threads,
            pass_fds=[listener.fileno()],
        )
    os.environ[ADDRESS] = address
    return server


def hand_over() -> NoReturn:
    """Have the server run this process's command line."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rw") as lines:
        server.connect(os.environ.pop(ADDRESS))
        socket.send_fds(server, [b"."], [0, 1, 2])
        print(json.dumps([sys.argv, str(Path.cwd()), dict(os.environ)]), file=lines, flush=True)
        status = int(lines.readline() or -signal.SIGKILL)
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(abs(status))


def _serve(listener: socket.socket) -> socket.socket:
    """Return a job's connection in a new process, for each job until the driver has gone."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with listener:
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            job, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return job
            job.close()
        shutil.rmtree(Path(listener.getsockname()).parent)
    os._exit(0)


def _become(job: socket.socket) -> None:
    """Return in a fork that has taken the job's place. This process stays, to tell the job how that ended."""
    with job, job.makefile("rw") as lines:
        streams = socket.recv_fds(job, 1, 3)[1]
        sys.argv, folder, environment = json.loads(lines.readline())
        if worker := os.fork():

            def kill_with_job() -> None:
                with suppress(OSError):
                    job.recv(1)
                    os.kill(worker, signal.SIGKILL)

            threading.Thread(target=kill_with_job, daemon=True).start()
            status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            with suppress(OSError):
                print(status, file=lines, flush=True)
            os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)


if __name__ == "__main__":
    import gc

    # Ctrl-C is for the driver and the jobs, and this process ends with them.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    for module in ("cardiuq.cli", *sys.argv[2:]):
        import_module(module)
    if registry := sys.modules.get("numba.core.registry"):
        registry.cpu_target.target_context.refresh()  # Numba leaves this to its first call.
    gc.freeze()
    gc.enable()
    _become(_serve(socket.socket(fileno=int(sys.argv[1]))))
    import_module("cardiuq.__main__")
