"""How often 95% intervals hold fresh runs of cell models. Exits with status 1 on a miss.

python benchmarks/emulator_coverage.py

Each model's main conductances are log-uniform over 0.5 to 2 times. The validated emulator, which is
what analyses use, must cover 90 to 99%. The bare Gaussian process is shown beside it.
"""

import sys

import numpy as np

from cardiuq.cell.describe import starter
from cardiuq.cell.settings import CellSettings, Target
from cardiuq.cell.simulator import CellSimulator
from cardiuq.core.priors import LogUniform
from cardiuq.core.space import ParameterSpace
from cardiuq.design.cube import latin_hypercube
from cardiuq.emulate.process import fit_emulator
from cardiuq.gp.estimator import GaussianProcess

MODELS = ("ohara2011", "tentusscher2006", "courtemanche1998", "maleckar2009", "luo_rudy1991")
OUTPUTS = ("apd90", "apd50", "v_peak", "v_rest", "dvdt_max")
TRAINING, FRESH = 300, 1000


def coverages(model, rng):
    """Yield each output's name and the two coverages."""
    start = starter(CellSimulator(CellSettings(model=model)).model)
    settings = CellSettings(model=model, protocols={"paced": start.protocol})
    simulator = CellSimulator(
        settings, {name: Target("scales", (name,)) for name in start.constants}, OUTPUTS
    )
    space = ParameterSpace(dict.fromkeys(simulator.parameters, LogUniform(0.5, 2)))
    designs = space.from_unit(latin_hypercube(TRAINING, len(space), rng)), space.sample(FRESH, rng)
    training, fresh = (runs.take(runs.ok) for runs in map(simulator.run, designs))
    x, new = space.to_scaled(training.points), space.to_scaled(fresh.points)
    for output in OUTPUTS:
        plain = GaussianProcess().fit(x, training[output]).predict(new, return_std=True)
        mean, variance = fit_emulator(x, training[output], rng).predict(new)
        yield (
            output,
            *(np.mean(np.abs(fresh[output] - m) <= 1.96 * sd) for m, sd in (plain, (mean, variance**0.5))),
        )


def main():
    misses = 0
    print(f"{'model':17} {'output':9} process emulator")
    for model in MODELS:
        for output, plain, validated in coverages(model, np.random.default_rng(1)):
            met = 0.9 <= validated <= 0.99
            misses += not met
            print(f"{model:17} {output:9} {plain:7.1%} {validated:8.1%} {'' if met else 'MISS'}", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
