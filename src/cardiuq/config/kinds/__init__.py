"""The kinds of simulator. To add one, write a module that defines `KIND`, and list it in `MODULES`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from cardiuq.config.parameters import Parameter
from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest
from cardiuq.core.runs import Simulator
from cardiuq.core.settings import Settings

MODULES = {
    name: f"cardiuq.config.kinds.{name}"
    for name in ("cell", "tissue", "clamp", "python", "command", "offline")
}


class StudySimulator(Simulator, Protocol):
    @property
    def baseline(self) -> FloatArray:
        """The point that is run when none is given, shape (n_parameters,)."""


@dataclass(frozen=True)
class Kind:
    """How to read and build one kind of simulator. Its module imports nothing heavy until `build` runs."""

    settings: type[Settings]
    """The `simulator` section."""
    parameter: type[Parameter]
    """An entry of the `parameters` section."""
    build: Callable[[Any, Path], StudySimulator]
    """Takes the `StudySettings` and the study file's folder."""
    check: Callable[[Any], None] = lambda settings: None
    """Refuses `StudySettings` whose sections do not fit together, without building anything."""
    complete: Callable[[dict[str, Any], Path], None] = lambda content, folder: None
    """Adds to a study file's content, before that is checked, what only the model can tell."""
    thread_safe: bool = False
    """Whether `run` gains from being called by several threads at once."""
    one_at_a_time: bool = False
    """Whether a batch costs as much as its runs do alone, so that even a few are worth sharing out."""
    fixed_batches: Callable[[Any], int | None] = lambda settings: None
    """How many calls a design is always cut into, if a batch's size could alter a row's last digits."""
    ranks: Callable[[Any], int] = lambda settings: 1
    """The MPI ranks of one run. Above 1, the simulator calls mpiexec or srun itself."""
    time_limit_s: Callable[[Any], float | None] = lambda settings: None
    """The longest that one run may take, if the study says."""


def find_kind(name: object) -> Kind:
    if isinstance(name, str) and name in MODULES:
        return import_module(MODULES[name]).KIND
    listing = f"The kinds are {', '.join(MODULES)}."
    problem = "The key 'kind' is missing." if name is None else f"There is no simulator of kind {name!r}."
    raise InputError(f"{problem} {suggest(str(name), MODULES, listing)}", key=("simulator", "kind"))


def kind_of(simulator: Mapping[str, Any]) -> Kind:
    """Return the kind of a `simulator` section that has not been checked yet."""
    return find_kind(simulator.get("kind", "cell" if "model" in simulator else None))
