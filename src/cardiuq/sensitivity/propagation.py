"""Propagation of uncertainty as pure seeded steps: `design`, then the simulator, then `analyse`.

The inputs are the priors or, if they are given, `samples`: (m, n_parameters) draws from a region, a posterior
or a table. Then only the space's names matter, and the samples keep whatever dependence they have.
"""

from collections.abc import Sequence

import numpy as np

from cardiuq.core.arrays import FloatArray
from cardiuq.core.errors import InputError, suggest, under
from cardiuq.core.priors import LogUniform, Prior, Uniform
from cardiuq.core.runs import Runs, Simulator
from cardiuq.core.seeds import stream
from cardiuq.core.space import ParameterSpace
from cardiuq.sensitivity.analysis import Analysis, Function, grouped, simulate_rounds
from cardiuq.sensitivity.settings import PropagationSettings
from cardiuq.sensitivity.training import Training, require_design
lazy from cardiuq.sensitivity.distributions import describe
lazy from cardiuq.sensitivity.prediction import Predictor

_MOST_VALUES = 200_000_000


def fewest_runs(space: ParameterSpace, settings: PropagationSettings) -> int:
    """The successful runs that an emulator needs. Only a Gaussian process can judge itself without tests."""
    return max(len(space) + 3, 4 if settings.emulator == "gp" else 8)


def input_space(space: ParameterSpace, samples: FloatArray | None) -> ParameterSpace:
    """Return the space in whose scaled coordinates the emulators work: the priors, or the samples' box."""
    if samples is None:
        return space
    priors: dict[str, Prior] = {}
    for name, log, low, high in zip(space.names, space.log, samples.min(0), samples.max(0), strict=True):
        high = high if high - low > 1e-12 * abs(low) else low + (abs(low) or 1)
        priors[name] = LogUniform(low, high) if log and low > 0 else Uniform(low, high)
    return ParameterSpace(priors)


@under("propagation")
def check(
    space: ParameterSpace,
    settings: PropagationSettings,
    outputs: Sequence[str] | None = None,
    samples: FloatArray | None = None,
) -> None:
    """Raise `InputError` if the analysis cannot be valid, before anything is simulated."""
    if not len(space):
        raise InputError("Propagation needs `parameters`. Add some.")
    if settings.samples * len(space) > _MOST_VALUES:
        most = _MOST_VALUES // len(space)
        raise InputError(f"{len(space)} parameters allow at most {most:,}. Lower it.", key=("samples",))
    for name, event in settings.events.items():
        if outputs is not None and event.output not in outputs:
            hint = suggest(event.output, outputs, "Add it to `outputs`.")
            raise InputError(f"There is no output {event.output!r}. {hint}", key=("events", name, "output"))
    if samples is not None and not (
        samples.shape[1:] == (len(space),) and len(samples) > 1 and np.isfinite(samples).all()
    ):
        raise InputError(f"The inputs need two or more samples, each with a finite value of {space.names}.")
    if settings.emulated:
        _training(space, settings, 0, samples).check(fewest_runs(space, settings))


def _training(
    space: ParameterSpace, settings: PropagationSettings, seed: int, samples: FloatArray | None
) -> Training:
    return Training(input_space(space, samples), settings, seed, samples)


def count(space: ParameterSpace, settings: PropagationSettings, samples: FloatArray | None = None) -> int:
    """Return the simulator's runs, in all rounds."""
    if settings.emulated:
        return _training(space, settings, 0, samples).count
    return settings.samples if samples is None else min(settings.samples, len(samples))


def sample_points(
    space: ParameterSpace, settings: PropagationSettings, seed: int, samples: FloatArray | None = None
) -> FloatArray:
    """Return the inputs of the propagated sample. Of too many `samples`, each stretch gives one at random."""
    rng = stream(seed, "propagation")
    if samples is None:
        fill = "sobol" if settings.emulated else settings.design or "sobol"
        return space.from_unit(grouped(fill, settings.samples, len(space), rng))
    edges = (
        np.arange(min(settings.samples, len(samples)) + 1)
        * len(samples)
        // min(settings.samples, len(samples))
    )
    return samples[rng.integers(edges[:-1], edges[1:])]


def design(
    space: ParameterSpace,
    settings: PropagationSettings,
    seed: int,
    runs: Runs | None = None,
    samples: FloatArray | None = None,
) -> FloatArray:
    """Return the points, (n, n_parameters), to simulate first or, in a later round, after these `runs`."""
    check(space, settings, samples=samples)
    if settings.emulated:
        return _training(space, settings, seed, samples).design(runs)
    return sample_points(space, settings, seed, samples)


def analyse(
    space: ParameterSpace,
    settings: PropagationSettings,
    runs: Runs,
    seed: int,
    samples: FloatArray | None = None,
) -> Analysis:
    """Analyse the design's runs, in its order and with the failed ones."""
    check(space, settings, runs.outputs, samples)
    require_design(runs, space, count(space, settings, samples))
    if not settings.emulated:
        return describe(settings, runs, None)

    training, points = (
        _training(space, settings, seed, samples),
        sample_points(space, settings, seed, samples),
    )
    with under("propagation"):
        return describe(settings, runs, Predictor(training, runs, points, fewest_runs(space, settings)))


def run(
    simulator: Simulator | Function,
    space: ParameterSpace,
    settings: PropagationSettings | None = None,
    *,
    seed: int = 1,
    samples: FloatArray | None = None,
) -> Analysis:
    """Design, simulate and analyse, in memory."""
    chosen = settings or PropagationSettings()
    check(space, chosen, None if callable(simulator) else simulator.outputs, samples)
    runs = simulate_rounds(
        simulator, space, chosen.rounds, lambda done: design(space, chosen, seed, done, samples)
    )
    return analyse(space, chosen, runs, seed, samples)
