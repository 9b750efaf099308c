"""Sobol indices from emulators, on functions whose indices are known: errors, and how often intervals hold.

python benchmarks/indices.py [--seeds 50] [--runs 500] [--emulator pce] [WORD ...]

With no words, the problems are Ishigami's, the borehole and Sobol's g-function. Words choose among those and
the others in sobol_problems.py. An error is the largest over all first-order and total indices. Intervals are
counted for indices above 0.01, and allowed the error of an estimated truth.
"""

import argparse
import time

import numpy as np
from sobol_problems import OTHERS, STANDARD

from cardiuq.sensitivity import sensitivity
from cardiuq.sensitivity.settings import SensitivitySettings


def measure(problem, settings, seed):
    found = sensitivity.run(problem.function, problem.space, settings, seed=seed).dataset.isel(output=0)
    value, low, high = (
        np.array([found[name + end] for name in ("first_order", "total")]) for end in ("", "_low", "_high")
    )
    truth, slack, large = problem.indices, 0 if problem.exact is not None else 1e-4, problem.indices > 0.01
    held = (low - slack <= truth) & (truth <= high + slack)
    return np.abs(value - truth).max(), held[large].mean(), (high - low)[large].mean() / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--emulator", default="pce")
    args = parser.parse_args()
    settings = SensitivitySettings(runs=args.runs, emulator=args.emulator)
    named = {name: each for name, each in (STANDARD | OTHERS).items() if any(w in name for w in args.words)}
    print("| Function | Median error | Worst error | 95% intervals that hold | Their half-width | Seconds |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, problem in (named or STANDARD).items():
        start = time.process_time()
        error, held, reach = np.array([measure(problem, settings, seed) for seed in range(args.seeds)]).T
        intervals = (
            f"{held.mean():.1%} | {reach.mean():.2g} | {(time.process_time() - start) / args.seeds:.1f}"
        )
        print(f"| {name} | {np.median(error):.2g} | {error.max():.2g} | {intervals} |", flush=True)


if __name__ == "__main__":
    main()
