"""The loop that runs every iterative method, and the record from which a killed run resumes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from cardiuq.core.seeds import stream

State = dict[str, Any]
"""Numbers and numeric arrays by name. A true `done` ends the loop."""


class Journal:
    """The latest state of each phase of one analysis.

    `save` is called with the journal after every step. To resume, pass the last `dataset()` that was kept,
    and call the analysis again with the same arguments.
    """

    def __init__(
        self, resume: xr.Dataset | None = None, save: Callable[[Journal], None] | None = None
    ) -> None:
        self.states: dict[str, State] = {}
        self.phase, self._save = "", save
        for key, variable in (resume.data_vars if resume is not None else {}).items():
            phase, _, name = str(key).rpartition(".")
            self.states.setdefault(phase, {})[name] = variable.values

    def record(self, phase: str, state: State) -> None:
        self.phase, self.states[phase] = phase, state
        if self._save:
            self._save(self)

    def dataset(self) -> xr.Dataset:
        return xr.Dataset(
            {
                f"{phase}.{name}": ([f"{phase}.{name}.{axis}" for axis in range(value.ndim)], value)
                for phase, state in self.states.items()
                for name, value in state.items()
            }
        )


def drive(
    phase: str,
    init: Callable[[np.random.Generator], State],
    step: Callable[[State, np.random.Generator], State],
    seed: int,
    journal: Journal | None = None,
) -> State:
    """Step until the state is done. A step returns the entries that it changes, and alters none in place.

    Each step has its own random stream, so the state is all that a resumed run needs.
    """
    journal = journal or Journal()
    if phase not in journal.states:
        journal.record(phase, _plain({"done": False, **init(stream(seed, phase)), "step": 0}))
    while not (state := journal.states[phase])["done"]:
        count = int(state["step"]) + 1
        journal.record(phase, _plain({**state, **step(state, stream(seed, phase, count)), "step": count}))
    return state


def once(
    phase: str, work: Callable[[np.random.Generator], State], seed: int, journal: Journal | None = None
) -> State:
    """Do one piece of work, unless the journal has its result."""
    return drive(phase, lambda rng: {**work(rng), "done": True}, lambda state, rng: state, seed, journal)


def _plain(state: State) -> State:
    """Return arrays laid out as a file gives them back, since rounding can depend on the layout."""
    return {name: np.asarray(value, order="C") for name, value in state.items()}
