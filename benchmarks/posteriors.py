"""mcmc under its default settings, on problems whose answers are known.

python benchmarks/posteriors.py [--seeds 3] [WORD ...]

Words choose the problems whose names hold them. Errors are the worst over the parameters and the seeds that
converged; runs and seconds are means.
"""

import argparse
import time

import numpy as np
from posterior_problems import PROBLEMS

from cardiuq.calibrate.bayes.calibration import calibrate


def measure(problem, seed):
    start = time.process_time()
    result = calibrate(problem.model, problem.space, problem.observations, seed=seed)
    cost, draws = (result.summary["runs"], time.process_time() - start), result.draws()
    if not result.summary["converged"]:
        return *cost, 0, 0, 0, 0, 0
    share = 0 if problem.share is None else abs(np.mean(draws[:, 0] > 0) - problem.share)
    return *cost, 1, *problem.errors(draws), share, abs(result.summary["log_evidence"] - problem.log_evidence)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    print("| Problem, parameters | Runs | Seconds | Converged | Mean, in sd | Sd | Weight | Log evidence |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, make in PROBLEMS.items():
        if not args.words or any(word in name for word in args.words):
            problem = make()
            rows = np.array([measure(problem, seed) for seed in range(1, args.seeds + 1)])
            (runs, seconds, passed), (mean, sd, share, evidence) = rows[:, :3].mean(0), rows[:, 3:].max(0)
            cost = f"{runs:,.0f} | {seconds:.1f} | {passed:.0%}"
            print(f"| {name} | {cost} | {mean:.2f} | {sd:.1%} | {share:.3f} | {evidence:.2f} |", flush=True)


if __name__ == "__main__":
    main()
