"""Effective samples per core-second on a cell posterior, beside PINTS's adaptive Metropolis on Myokit.

python benchmarks/mcmc.py [--beats 5] [--iterations 8000]

Needs `pip install pints` and SUNDIALS. Five conductances of ten Tusscher 2006 are fitted to four biomarkers.
cardiuq has its default settings and starts from the prior; its time includes tempering, the search for modes
and the evidence. PINTS starts at the truth with the posterior's own covariance, and keeps every draw, so it
pays for no warm-up. Both effective sizes are ArviZ's bulk estimate for the worst parameter. Compilation is
left out of both times.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pints

from cardiuq.calibrate.bayes.calibration import calibrate
from cardiuq.calibrate.bayes.diagnostics import Diagnostics
from cardiuq.cell.library import built_in_models
from cardiuq.cell.settings import CellSettings, Target
from cardiuq.cell.simulator import CellSimulator
from cardiuq.core.observations import Observations
from cardiuq.core.priors import LogUniform
from cardiuq.core.space import ParameterSpace

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from cvodes import DEFAULT, Cvodes, biomarkers

MODEL = "tentusscher2006"
TRUTH = {"ina.gNa": 1.1, "ical.gCaL": 0.9, "ikr.gKr": 1.2, "ik1.gK1": 0.8, "inaca.gNaCa": 1.0}
SD = {"v_rest": 0.5, "v_peak": 1.0, "apd50": 3.0, "apd90": 3.0}
TIMES_MS = np.concatenate([np.arange(0, 4, 0.05), np.arange(4, 500, 2.0)])


class PeerPosterior(pints.LogPDF):
    """Over the logarithms of the factors, where the prior is flat."""

    def __init__(self, observations, beats):
        self.cell = Cvodes(built_in_models()[MODEL][0], "membrane.V")
        self.published = np.array([self.cell.model.get(name).eval() for name in TRUTH])
        self.observations, self.beats = observations, beats

    def n_parameters(self):
        return len(TRUTH)

    def __call__(self, x):
        if np.abs(x).max() > np.log(2):
            return -np.inf
        self.cell.lead_in(dict(zip(TRUTH, self.published * np.exp(x), strict=True)), self.beats, DEFAULT)
        found = biomarkers(TIMES_MS, self.cell.trace(TIMES_MS))
        errors = ([found[name] for name in SD] - self.observations.value) / self.observations.sd
        return np.nan_to_num(-(errors @ errors) / 2, nan=-np.inf)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--beats", type=int, default=5)
    parser.add_argument("--iterations", type=int, default=8000)
    args = parser.parse_args()
    settings = CellSettings(model=MODEL, protocols={"paced": {"cycle_length": 1000, "beats": args.beats}})
    simulator = CellSimulator(settings, {name: Target("scales", (name,)) for name in TRUTH}, list(SD))
    truth = np.array(list(TRUTH.values()))
    observations = Observations(list(SD), simulator.run(truth[None]).values[0], list(SD.values()))

    start = time.process_time()
    result = calibrate(simulator, ParameterSpace(dict.fromkeys(TRUTH, LogUniform(0.5, 2))), observations)
    seconds = [time.process_time() - start]
    ours = np.log(result.draws()).reshape(result.posterior.sizes["chain"], -1, len(TRUTH))

    np.random.seed(1)  # noqa: NPY002  (PINTS draws from the global generator)
    covariance = np.cov(np.log(result.draws()).T)
    peer = pints.MCMCController(
        PeerPosterior(observations, args.beats),
        1,
        [np.log(truth)],
        covariance,
        method=pints.HaarioBardenetACMC,
    )
    peer.set_max_iterations(args.iterations)
    peer.set_log_to_screen(False)
    start = time.process_time()
    theirs = peer.run()
    seconds.append(time.process_time() - start)

    print("| Sampler | Points | Seconds | Effective samples | Per second | Mean log factors | Their sd |")
    print("|---|--:|--:|--:|--:|---|---|")
    rates = []
    for name, draws, points, cost in zip(
        ("cardiuq", "PINTS"), (ours, theirs), (result.summary["runs"], args.iterations), seconds, strict=True
    ):
        size = Diagnostics.of(draws).ess_bulk.min()
        rates.append(size / cost)
        moments = f"{draws.mean(axis=(0, 1)).round(2)} | {draws.std(axis=(0, 1)).round(2)}"
        print(f"| {name} | {points:,} | {cost:.1f} | {size:,.0f} | {rates[-1]:.1f} | {moments} |")
    print(f"\nRatio {rates[0] / rates[1]:.0f}x. cardiuq converged: {result.summary['converged']}.")


if __name__ == "__main__":
    main()
