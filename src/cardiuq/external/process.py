"""Starting a program, and telling its own failures from those of the machine."""

import errno
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from cardiuq.core.errors import InputError
from cardiuq.core.files import require_space
from cardiuq.core.launcher import UNBOUND
from cardiuq.external import supervisor
from cardiuq.external.supervisor import STDERR, STDOUT

CRASHES = (signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)
"""What a program brings on itself. SIGILL and SIGBUS mostly mean a wrong CPU or a full disk."""
_SENT = (signal.SIGHUP, signal.SIGINT, signal.SIGILL, signal.SIGBUS, signal.SIGKILL, signal.SIGTERM)
_LIMITS = (signal.SIGXCPU, signal.SIGXFSZ)
_NOT_STARTED = (126, 127)
_MACHINE_TROUBLE = re.compile(
    r"^.*(no space left on device|disk quota exceeded|file too large|input/output error|stale file handle"
    r"|read-only file system|too many open files|cannot allocate memory|out of memory|\bMemoryError|bad_alloc"
    r"|oom[-_]kill|\(signal (9|15)\)|licen[sc]e (checkout failed|manager error)).*$",
    re.IGNORECASE | re.MULTILINE,
)
_TAIL_BYTES = 4000


class MachineFault(OSError):
    """A run was spoilt by something other than its point, so it has no result and must be done again."""


def execute(command: Sequence[str], folder: Path, limit_s: float | None) -> int | None:
    """Return the exit status (minus the signal's number, for a crash), or None if the time ran out."""
    arguments = [sys.executable, "-P", supervisor.__file__, str(limit_s or 0), *command]
    environment = {**UNBOUND, **os.environ, "PWD": str(folder)}
    with subprocess.Popen(
        arguments, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout
        outcome = json.loads(process.stdout.read() or "{}")
    if "errno" in outcome:
        cause = os.strerror(outcome["errno"])
        if outcome["errno"] not in (errno.ENOENT, errno.ENOEXEC, errno.EACCES):
            raise MachineFault(outcome["errno"], cause, str(folder))
        raise _not_started(
            f"{command[0]}: {cause}. A script needs a first line such as #!/bin/sh that exists."
        )
    if "code" not in outcome:
        raise InterruptedError("A run was interrupted, so it is not recorded")
    require_space(folder)  # Many programs ignore a failed write, and leave a number cut short.
    if outcome["code"]:
        _require_own_failure(outcome["code"], folder)
    return outcome["code"]


def tail(path: Path) -> str:
    """Return the last lines of what a program printed."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        return "\n".join(file.read().decode(errors="replace").strip().splitlines()[-15:])


def last_words(folder: Path) -> str:
    """Return the end of a run's standard error, or if it has none, of its standard output."""
    return tail(folder / STDERR) or tail(folder / STDOUT)


def _require_own_failure(code: int, folder: Path) -> None:
    if code in _NOT_STARTED:
        raise _not_started(
            f"It exited with status {code}. See {folder}, where it said:\n{last_words(folder)}"
        )
    # A shell or mpiexec reports a signal that ended its child as 128 and the signal's number.
    if (code < 0 and -code not in CRASHES) or code - 128 in (*_SENT, *_LIMITS):
        number = -code if code < 0 else code - 128
        raise MachineFault(
            f"The run in {folder} was ended by signal {number} ({signal.strsignal(number)}), so it is not "
            "recorded. A lack of memory or a scheduler's limit is the usual cause"
        )
    if trouble := _MACHINE_TROUBLE.search(f"{tail(folder / STDERR)}\n{tail(folder / STDOUT)}"):
        raise MachineFault(f"The run in {folder} is not recorded, because it said {trouble[0].strip()!r}")


def _not_started(cause: str) -> InputError:
    return InputError(f"The program cannot be started. {cause}", key=("simulator", "command"))
