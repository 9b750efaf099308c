"""A simulator that calls the user's own Python function."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.files import digest
from cardiuq.core.runs import NOT_FINITE, OK, Runs
from cardiuq.core.seeds import stream
from cardiuq.core.settings import Settings
from cardiuq.core.space import ParameterSpace
from cardiuq.external.script import Script

PROBES = 32
# These say nothing about the point. Kept as failed runs, they would rule out a region for a missing package.
FAULTS_OF_THE_SET_UP = (ImportError, NameError, SyntaxError, OSError, MemoryError, SystemExit)

Outcome = tuple[slice, dict[str, FloatArray] | Exception]


class PythonSettings(Settings):
    """The `simulator` section for `kind: python`."""

    kind: Literal["python"] = "python"
    function: str
    """`FILE.py:NAME`. It takes {parameter: array (n,)} and returns {output: array (n,)}."""
    files: list[str] = Field(default_factory=list)
    """Other files that decide its results, such as data that it reads. When one changes, runs are redone."""
    units: dict[str, str] = Field(default_factory=dict)
    """The units of parameters and outputs, by name."""
    batches: Annotated[int, Field(ge=1, le=10_000)] = 8
    """The calls that a wave is cut into, whatever the number of cores. It is also the most cores used."""

    @field_validator("function")
    @classmethod
    def _names_a_function(cls, function: str) -> str:
        file, _, name = function.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise ValueError(f"Write the file and the function as in model.py:simulate; found {function!r}.")
        return function


class PythonSimulator:
    """Runs a function of whole batches. NaN, infinity or an exception fails only the rows that cause it."""

    def __init__(
        self, settings: PythonSettings, space: ParameterSpace, outputs: Sequence[str] | None, folder: Path
    ) -> None:
        file, _, self._name = settings.function.rpartition(":")
        with _blaming_the_function():
            self._script = Script(folder / file, folder)
        self.opened = self._script.opened
        self._space = space
        self._warned: set[type] = set()
        self.parameters = space.names
        self.units = settings.units
        data = [_file_digest(folder / name, index) for index, name in enumerate(settings.files)]
        self.fingerprint = digest(["python", self._script.fingerprint, file, self._name, data, space.names])
        self.outputs = tuple(outputs or self._probe())
        if not self.outputs:
            raise _fault(f"{self._name} returned no array of shape (n,). It must return {{output: array}}.")

    @property
    def baseline(self) -> FloatArray:
        """The median of every prior."""
        return self._space.median

    def run(self, points: FloatArray, *, spare: bool = False) -> Runs:
        outcomes = self._evaluate(points, self.outputs)
        returned = [(rows, result) for rows, result in outcomes if not isinstance(result, Exception)]
        if outcomes and not returned:
            self._probe()
        spares = [name for _, result in returned for name in result] if spare else []
        names = tuple(dict.fromkeys([*self.outputs, *spares]))
        values = np.full((len(points), len(names)), np.nan)
        for rows, result in returned:
            for column, name in enumerate(names):
                values[rows, column] = result.get(name, np.nan)
        values[~np.isfinite(values)] = np.nan
        status = np.array([OK] * len(points), dtype=object)
        status[np.isnan(values[:, : len(self.outputs)]).any(axis=1)] = NOT_FINITE
        for rows, outcome in outcomes:
            if isinstance(outcome, Exception):
                status[rows] = f"raised_{type(outcome).__name__}"
                self._warn(outcome)
        return Runs(self.parameters, np.array(points, dtype=float), names, values, status, self.units)

    @cached_property
    def _function(self) -> Callable[[dict[str, FloatArray]], Any]:
        with _blaming_the_function():
            module = self._script.module
        known = [name for name, value in vars(module).items() if callable(value)]
        if self._name not in known:
            hint = suggest(self._name, known, "Define it, or name another.")
            raise _fault(f"{self._script.path.name} has no function {self._name!r}. {hint}")
        return getattr(module, self._name)

    def _evaluate(self, points: FloatArray, needed: Sequence[str]) -> list[Outcome]:
        """Call the function, halving any batch that raises until the rows at fault stand alone."""
        function = self._function
        outcomes: list[Outcome] = []
        pending = [slice(0, len(points))] if len(points) else []
        with self._script.active():
            while pending:
                rows = pending.pop()
                size = rows.stop - rows.start
                inputs = {name: points[rows, i].astype(float) for i, name in enumerate(self.parameters)}
                try:
                    result = function(inputs)
                except FAULTS_OF_THE_SET_UP as error:
                    raise _fault(f"{self._name} raised {self._script.explain(error)} Correct it.") from error
                except Exception as error:
                    if size == 1:
                        outcomes.append((rows, error))
                    else:
                        middle = rows.start + size // 2
                        pending += [slice(middle, rows.stop), slice(rows.start, middle)]
                else:
                    outcomes.append((rows, self._columns(result, size, needed)))
        return outcomes

    def _columns(self, result: Any, size: int, needed: Sequence[str]) -> dict[str, FloatArray]:
        """Return copies of the entries that hold one number for each row; `needed` must be among them."""
        if not hasattr(result, "keys"):
            raise _fault(f"{self._name} returned {type(result).__name__}. It must return {{output: array}}.")
        arrays = {name: _numbers(result[name]) for name in result if isinstance(name, str)}
        for name in needed:
            if name not in arrays:
                hint = suggest(name, arrays, f"It returns {', '.join(arrays) or 'nothing'}.")
                raise _fault(f"{self._name} returned no output {name!r}. {hint}")
            array = arrays[name]
            if array is None or array.shape != (size,):
                found = "values that are not real numbers" if array is None else f"shape {array.shape}"
                raise _fault(
                    f"For {size} points, {self._name} returned {name!r} with {found}. "
                    f"Return one number for each point: shape ({size},)."
                )
        return {name: array for name, array in arrays.items() if array is not None and array.shape == (size,)}

    def _probe(self) -> Mapping[str, FloatArray]:
        """Return the result at some point of the prior. A function that raises at all of them is broken."""
        errors = []
        for point in [self.baseline, *self._space.sample(PROBES, stream(0, "probe"))]:
            [(_, result)] = self._evaluate(point[None], ())
            if not isinstance(result, Exception):
                return result
            errors.append(result)
        explanation = self._script.explain(errors[0])
        raise _fault(f"At every point tried, {self._name} raised {explanation} Correct it.") from errors[0]

    def _warn(self, error: Exception) -> None:
        if type(error) not in self._warned:
            self._warned.add(type(error))
            logging.getLogger(__name__).warning("Some runs failed with %s", self._script.explain(error))


def _numbers(values: Any) -> FloatArray | None:
    try:
        return None if np.iscomplexobj(values) else np.ma.array(values, dtype=float, copy=True).filled(np.nan)
    except TypeError, ValueError:
        return None


def _file_digest(path: Path, index: int) -> str:
    try:
        return digest(path.read_bytes())
    except OSError as error:
        message = f"{path}: {error.strerror}. Paths are relative to the study file."
        raise InputError(message, key=("simulator", "files", index)) from None


def _fault(message: str) -> InputError:
    return InputError(message, key=("simulator", "function"))


@contextmanager
def _blaming_the_function() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _fault(str(error)) from error.__cause__
