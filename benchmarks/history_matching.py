"""History-match analytic problems and compare with the truth. Exits with status 1 on any miss.

python benchmarks/history_matching.py [--seeds N] [PROBLEM ...]
"""

import argparse
import sys
import time

import numpy as np
from analytic_problems import PROBLEMS

from cardiuq.calibrate.history_match import history_match
from cardiuq.calibrate.settings import HistoryMatchingSettings

LEAST_KEPT, LEAST_YIELD, VOLUME_FACTOR = 0.98, 0.8, 1.5


def check(name, seeds):
    """Print a line for each seed, and return the number of misses."""
    problem, misses = PROBLEMS[name], 0
    volume, core = problem.truth()
    settings = HistoryMatchingSettings(runs_per_wave=problem.runs_per_wave)
    for seed in seeds:
        start = time.process_time()
        match = history_match(problem, problem.space, problem.observations, settings, seed=seed)
        seconds, summary = time.process_time() - start, match.summary
        kept = match.region.contains(core).mean()
        share = np.mean(problem.implausibility(match.samples) <= 3) if len(match.samples) else 0.0
        ratio = summary["waves"][-1]["volume"] / volume
        met = kept >= LEAST_KEPT and share >= LEAST_YIELD and 1 / VOLUME_FACTOR <= ratio <= VOLUME_FACTOR
        misses += not met
        print(
            f"{name:15} {seed:4} {len(match.runs):5} {summary['stopped']:10} {kept:6.1%} {share:6.1%} "
            f"{volume:8.2g} {ratio:6.2f} {float(match.audit['yield']):7.1%} "
            f"{float(match.audit['wrongly_excluded']):8.1%} {seconds:6.1f} {'' if met else 'MISS'}",
            flush=True,
        )
    return misses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help=f"default: all of {list(PROBLEMS)}")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print(f"{'problem':15} seed waves {'stopped':10}   kept  yield   volume  ratio audited excluded  CPU s")
    misses = sum(check(name, range(1, arguments.seeds + 1)) for name in arguments.problems or PROBLEMS)
    print(f"{misses} misses")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
