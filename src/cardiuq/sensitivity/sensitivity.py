"""Sensitivity analysis as pure seeded steps: `design`, then the simulator, then `analyse`."""

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, under
from cardiuq.core.runs import Runs, Simulator
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.design.cube import FILLS
from cardiuq.design.screening import morris, saltelli
from cardiuq.sensitivity.analysis import GROUPS, Analysis, Function, grouped, simulate_rounds
from cardiuq.sensitivity.direct import width
from cardiuq.sensitivity.settings import SensitivitySettings
from cardiuq.sensitivity.training import Training, require_design
lazy from cardiuq.sensitivity.attribution import Attribution

MOST_PARAMETERS = 200
_MOST_VALUES = 200_000_000


def fewest_runs(space: ParameterSpace) -> int:
    """The successful runs that an emulator or a regression needs."""
    return 2 * len(space) + 10


def _batch(space: ParameterSpace, settings: SensitivitySettings) -> tuple[int, int, int]:
    """With no emulator, return the runs in a batch, and the fewest and the default number of batches."""
    if settings.method == "morris":
        return len(space) + 1, 4, 40
    if settings.method == "sobol":
        return width(len(space)), 2 * GROUPS, 1024
    return 1, fewest_runs(space), max(400, 20 * len(space))


@under("sensitivity")
def check(space: ParameterSpace, settings: SensitivitySettings) -> None:
    """Raise `InputError` if the analysis cannot be valid, before anything is simulated."""
    if not 0 < len(space) <= MOST_PARAMETERS:
        raise InputError(f"Sensitivity analysis takes 1 to {MOST_PARAMETERS} `parameters`, not {len(space)}.")
    if space.dependent and settings.method != "regression":
        raise InputError(
            "Sobol indices and Morris's effects vary each input on its own, which correlated inputs do not "
            "allow. Remove `correlations`, or set `method: regression`."
        )
    if settings.emulated:
        Training(space, settings, 0).check(fewest_runs(space))
        return
    size, fewest, _ = _batch(space, settings)
    if count(space, settings) < fewest * size:
        raise InputError(
            f"Without an emulator, this method needs at least {fewest * size} runs for {len(space)} "
            "parameters. Raise `runs`.",
            key=("runs",),
        )
    if count(space, settings) * len(space) > _MOST_VALUES:
        most = _MOST_VALUES // len(space)
        raise InputError(f"{len(space)} parameters allow at most {most:,} runs. Lower it.", key=("runs",))


def count(space: ParameterSpace, settings: SensitivitySettings) -> int:
    """Return the simulator's runs, in all rounds. Patterned designs round `runs` down."""
    if settings.emulated:
        return Training(space, settings, 0).count
    size, _, default = _batch(space, settings)
    return size * (settings.runs // size if settings.runs else default)


def design(
    space: ParameterSpace, settings: SensitivitySettings, seed: int, runs: Runs | None = None
) -> FloatArray:
    """Return the points, (n, n_parameters), to simulate first or, in a later round, after these `runs`."""
    check(space, settings)
    if settings.emulated:
        return Training(space, settings, seed).design(runs)
    d, rng = len(space), stream(seed, "sensitivity")
    batches = count(space, settings) // _batch(space, settings)[0]
    if settings.method == "morris":
        return space.from_unit(morris(batches, d, rng, settings.levels))
    if settings.method == "sobol":
        base = space.from_unit(grouped(settings.design or "sobol", batches, 2 * d, rng).reshape(-1, d))
        return saltelli(base.reshape(batches, 2 * d))
    return space.from_unit(FILLS[settings.design or "latin_hypercube"](batches, d, rng))


def analyse(space: ParameterSpace, settings: SensitivitySettings, runs: Runs, seed: int) -> Analysis:
    """Analyse the design's runs, in its order and with the failed ones.

    An emulator or a regression may be given any other sample of the prior instead, if `runs` is its size.
    """
    check(space, settings)
    require_design(runs, space, count(space, settings))
    with under("sensitivity"), np.errstate(under="ignore"):
        return Attribution(space, settings, runs, seed, fewest_runs(space)).analysis()


def run(
    simulator: Simulator | Function,
    space: ParameterSpace,
    settings: SensitivitySettings | None = None,
    *,
    seed: int = 1,
) -> Analysis:
    """Design, simulate and analyse, in memory."""
    chosen = settings or SensitivitySettings()
    runs = simulate_rounds(simulator, space, chosen.rounds, lambda done: design(space, chosen, seed, done))
    return analyse(space, chosen, runs, seed)
