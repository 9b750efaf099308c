"""Simulation-based calibration of mcmc on a cell model (Talts et al. 2018).

python benchmarks/interval_coverage.py [--truths 100] [--beats 2]

Each truth is a draw from the prior of four conductances of Luo-Rudy 1991. Its biomarkers, with noise added,
are calibrated to under the default settings. A right posterior gives the truth a uniform rank among its
draws, so that the central 90% interval holds it 90 times in 100.
"""

import argparse
import time

import numpy as np
from rich.progress import track
from scipy.stats import kstest

from cardiuq.calibrate.bayes.calibration import calibrate
from cardiuq.cell.settings import CellSettings, Target
from cardiuq.cell.simulator import CellSimulator
from cardiuq.core.observations import Observations
from cardiuq.core.priors import LogUniform
from cardiuq.core.space import ParameterSpace

SPACE = ParameterSpace(dict.fromkeys(("ina.gNa", "isi.gsi", "ik.gK", "ik1.gK1"), LogUniform(0.6, 1.6)))
SD = {"v_rest": 0.3, "dvdt_max": 10.0, "apd50": 3.0, "apd90": 3.0}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--truths", type=int, default=100)
    parser.add_argument("--beats", type=int, default=2)
    args = parser.parse_args()
    settings = CellSettings(
        model="luo_rudy1991", protocols={"paced": {"cycle_length": 1000, "beats": args.beats}}
    )
    simulator = CellSimulator(settings, {name: Target("scales", (name,)) for name in SPACE.names}, list(SD))
    rng, sd = np.random.default_rng(2027), np.array(list(SD.values()))
    # A failed run has no likelihood, so the truths come from the rest of the prior.
    truths = simulator.run(SPACE.sample(2 * args.truths, rng))
    truths = truths.take(np.flatnonzero(truths.ok)[: args.truths])
    ranks, shrinkage, converged, start = [], [], 0, time.process_time()
    for index in track(range(len(truths)), "Calibrating", transient=True):
        observations = Observations(list(SD), rng.normal(truths.values[index], sd), sd)
        result = calibrate(simulator, SPACE, observations, seed=index)
        ranks.append(np.mean(result.draws() < truths.points[index], axis=0))
        shrinkage.append([entry["sd"] / entry["prior_sd"] for entry in result.summary["parameters"].values()])
        converged += result.summary["converged"]
    off = np.abs(np.array(ranks) - 0.5)
    print("| Parameter | Posterior sd over prior's | In the 90% interval | In the 50% | p of uniform ranks |")
    print("|---|--:|--:|--:|--:|")
    for k, name in enumerate(SPACE.names):
        shares = f"{np.mean(off[:, k] <= 0.45):.0%} | {np.mean(off[:, k] <= 0.25):.0%}"
        p = kstest(np.array(ranks)[:, k], "uniform").pvalue
        print(f"| {name} | {np.mean(shrinkage, axis=0)[k]:.2f} | {shares} | {p:.2f} |")
    seconds = (time.process_time() - start) / len(truths)
    print(
        f"\nOverall {np.mean(off <= 0.45):.1%}. {converged} of {len(truths)} converged, in {seconds:.1f} s "
        "each."
    )


if __name__ == "__main__":
    main()
