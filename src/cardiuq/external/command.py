"""A simulator that runs the user's own program, once for each point, in a folder of its own."""

import logging
import reprlib
import shlex
import shutil
import signal
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.files import digest
from cardiuq.core.launcher import launcher
from cardiuq.core.runs import NOT_FINITE, OK, Runs, timed_out
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.external.columns import STATUS, status_name
from cardiuq.external.command_settings import PRINTED, CommandSettings
from cardiuq.external.inputs import Inputs
from cardiuq.external.outputs import read_outputs
from cardiuq.external.process import execute, last_words

ACCOUNT = "failure.txt"
PROBES = 32
QUICK_S = 60.0
"""A program that fails later than this has evidently started. It is also the time spent seeking a success."""


@dataclass(frozen=True)
class _Outcome:
    status: str
    values: dict[str, float] = field(default_factory=dict)
    reason: str = ""
    doubtful: bool = False
    """Whether a broken installation would fail in the same way."""


@dataclass(frozen=True)
class _Attempt:
    outcome: _Outcome
    folder: Path
    started: float
    seconds: float


class CommandSimulator:
    """A run fails only for what its point did. Anything else raises, and so is never stored."""

    def __init__(
        self, settings: CommandSettings, space: ParameterSpace, outputs: Sequence[str], folder: Path
    ) -> None:
        self._settings, self._space = settings, space
        self._inputs = Inputs(settings, space.names, folder)
        self._running: Path | None = None
        self._failed: Path | None = None
        self._worked_at = -np.inf
        self._controls = [space.median, *space.sample(PROBES if len(space) else 0, stream(0, "probe"))]
        self._warned: set[str] = set()
        self.parameters, self.outputs, self.units = space.names, tuple(outputs), settings.units
        self.fingerprint = digest(["command", self._inputs.fingerprint, settings.results, space.names])

    @property
    def baseline(self) -> FloatArray:
        return self._space.median

    def work_in(self, running: Path, failed: Path) -> None:
        """Make the runs' folders in `running`, not the temporary folder, and move failures to `failed`."""
        self._running, self._failed = running.absolute(), failed.absolute()

    def run(self, points: FloatArray, *, spare: bool = False) -> Runs:
        outcomes, doubted = [], None
        for point in points:
            attempt = self._keep_if_failed(self._attempt(point, self._settings.time_limit_s), point)
            outcomes.append(attempt.outcome)
            if attempt.outcome.doubtful and attempt.seconds < QUICK_S:
                doubted = attempt
                if self._worked_at == -np.inf:
                    self._require_working(attempt)
            self._warn(attempt)
        if doubted:
            self._require_working(doubted)
        spares = [name for outcome in outcomes for name in outcome.values] if spare else []
        names = tuple(dict.fromkeys([*self.outputs, *spares]))
        values = np.array([[outcome.values.get(name, np.nan) for name in names] for outcome in outcomes])
        values = np.where(np.isfinite(values), values, np.nan).reshape(len(points), len(names))
        status = np.array([outcome.status for outcome in outcomes], dtype=object)
        return Runs(self.parameters, np.array(points, dtype=float), names, values, status, self.units)

    def _attempt(self, point: FloatArray, limit_s: float | None) -> _Attempt:
        """Run one point in a new folder, which is left only if the run fails or raises."""
        start = launcher(self._settings.ranks, self._settings.srun_mpi)
        if self._running:
            self._running.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="cardiuq-run-", dir=self._running))
        values = dict(zip(self.parameters, point.tolist(), strict=True))
        command = [*start, *self._inputs.prepare(folder, values)]
        started = time.monotonic()
        try:
            code = execute(command, folder, limit_s)
        except KeyboardInterrupt, InterruptedError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        seconds = time.monotonic() - started
        self._inputs.require_unchanged()
        outcome = self._read(folder) if code == 0 else _ended(code, limit_s)
        if outcome.status in (OK, NOT_FINITE):
            self._worked_at = max(self._worked_at, started)
        if outcome.status == OK:
            shutil.rmtree(folder, ignore_errors=True)
        else:
            account = [outcome.reason, f"Command: {shlex.join(command)}"]
            account += [*(f"{name} = {value!r}" for name, value in values.items()), "", last_words(folder)]
            (folder / ACCOUNT).write_text("\n".join(account).rstrip() + "\n", errors="replace")
        return _Attempt(outcome, folder, started, seconds)

    def _read(self, folder: Path) -> _Outcome:
        entries: dict[str, Any] = {}
        for name in self._settings.results:
            if name != PRINTED and not (folder / name).is_file():
                return _Outcome("no_results", reason=f"It wrote no {name} in its folder.", doubtful=True)
            try:
                found = read_outputs(folder, name, self.outputs)
            except InputError as error:
                reason = str(error).removeprefix(f"{folder}/")
                return _Outcome("unreadable_results", reason=reason, doubtful=True)
            for output in set(self.outputs) & found.keys() & entries.keys():
                raise InputError(f"Two of these hold {output!r}. Keep one.", key=("simulator", "results"))
            if (status := status_name(found.pop(STATUS, ""))) != OK:
                return _Outcome(status, reason=f"It gave the status {status}.", doubtful=True)
            entries |= found
        return _judge(entries, self.outputs)

    def _keep_if_failed(self, attempt: _Attempt, point: FloatArray) -> _Attempt:
        if attempt.outcome.status == OK or self._failed is None:
            return attempt
        kept = self._failed / failure_name(attempt.outcome.status, point)
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(kept, ignore_errors=True)
        return _Attempt(attempt.outcome, attempt.folder.rename(kept), attempt.started, attempt.seconds)

    def _require_working(self, failure: _Attempt) -> None:
        """Put a failure down to its point only once a later run has shown that the program still works.

        A control run need not finish: to outlast the failure by far is enough.
        """
        if self._worked_at > failure.started:
            return
        patience = min(3 * failure.seconds + 10, self._settings.time_limit_s or np.inf)
        deadline = time.monotonic() + QUICK_S + 3 * failure.seconds
        controls = self._controls
        for tried, point in enumerate(controls, start=1):
            control = self._attempt(point, patience)
            shutil.rmtree(control.folder, ignore_errors=True)
            if not control.outcome.doubtful:
                self._worked_at = max(self._worked_at, control.started)
                self._controls = controls[tried - 1 :] + controls[: tried - 1]
                return
            if time.monotonic() > deadline:
                break
        raise InputError(
            f"The program failed at every point tried ({tried + 1}), so the failure is not recorded. "
            f"{failure.outcome.reason} Correct that; `files` must list all that it reads from beside the "
            f"study. {_evidence(failure.folder)}",
            key=("simulator", "command"),
        )

    def _warn(self, attempt: _Attempt) -> None:
        status = attempt.outcome.status
        if status != OK and status not in self._warned:
            self._warned.add(status)
            logging.getLogger(__name__).warning(
                "A run failed (%s). %s %s", status, attempt.outcome.reason, _evidence(attempt.folder)
            )


def failure_name(status: str, point: FloatArray) -> str:
    """Return the name under which a failed run's folder is kept."""
    return f"{status}-{digest(point.tolist())[:12]}"


def _ended(code: int | None, limit_s: float | None) -> _Outcome:
    if code is None:
        return _Outcome(timed_out(limit_s), reason=f"It was ended after {limit_s:g} s.")
    if code < 0:
        name = signal.Signals(-code).name
        return _Outcome(f"crashed_{name}", reason=f"It crashed with {name}.", doubtful=True)
    return _Outcome(f"exit_{code}", reason=f"It exited with status {code}.", doubtful=True)


def _judge(entries: dict[str, Any], outputs: Sequence[str]) -> _Outcome:
    numbers = {name: value for name, value in entries.items() if isinstance(value, float)}
    for name in outputs:
        if name not in entries:
            hint = suggest(name, entries, f"They hold {reprlib.repr(list(entries))}.")
            return _Outcome("missing_output", numbers, f"Its results lack {name!r}. {hint}", doubtful=True)
        if name not in numbers:
            reason = f"{name!r} must be one number; found {reprlib.repr(entries[name])}."
            return _Outcome("unreadable_results", numbers, reason, doubtful=True)
    if lacking := [name for name in outputs if not np.isfinite(numbers[name])]:
        return _Outcome(NOT_FINITE, numbers, f"{lacking[0]!r} is not a finite number.")
    return _Outcome(OK, numbers)


def _evidence(folder: Path) -> str:
    words = last_words(folder)
    return f"The run is kept in {folder}" + (f", and its last words were:\n{words}" if words else "")
