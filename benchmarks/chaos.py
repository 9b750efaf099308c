"""Fitting a polynomial chaos and reading its Sobol indices, beside chaospy and OpenTURNS on the same runs.

python benchmarks/chaos.py [--no-chaospy]

Needs `pip install openturns`. Times are CPU times on one core. cardiuq has its default settings: it chooses
the degree, refits ten times to validate itself, and gives intervals. OpenTURNS does one LARS fit with
corrected leave-one-out error at the total degree where that is least, and finding the degree is not timed.
chaospy fits degree 2 by least squares and calls Sens_m and Sens_t. The errors are the largest of any
first-order or total index, and the share of the variance missed on fresh points.
"""

import argparse
import resource
import time

import numpy as np
import openturns as ot
from sobol_problems import OTHERS, STANDARD, Problem

from cardiuq.core.priors import Uniform
from cardiuq.design.cube import latin_hypercube
from cardiuq.emulate.chaos import fit_chaos
from cardiuq.emulate.polynomials import Polynomials, count_terms
from cardiuq.sensitivity.emulated import emulated_indices

RUNS, SEEDS = 400, 3


def ratio_of_sums(d):
    weights = 0.8 ** np.arange(d)
    return Problem(
        lambda x: (1 + x[:, ::2] @ weights[::2]) / (1 + x[:, 1::2] @ weights[1::2]), [Uniform(0, 1)] * d
    )


PROBLEMS = {
    "wave, 12": OTHERS["wave"],
    "ratio, 12": ratio_of_sums(12),
    "friedman, 10": OTHERS["friedman"],
    "borehole, 8": STANDARD["borehole"],
    "g-function, 8": STANDARD["g_function"],
    "piston, 7": OTHERS["piston"],
    "ishigami, 3": STANDARD["ishigami"],
}


def ours(space, x, y, degree=None):
    rng = np.random.default_rng(1)
    emulator = fit_chaos(x, y, rng, polynomials=Polynomials.of(space), degree=degree)
    found, _ = emulated_indices(emulator, space, rng)
    return [found.first.value, found.total.value], emulator.median


def lars(x, y, degree):
    d = x.shape[1]
    basis = ot.OrthogonalProductPolynomialFactory([ot.LegendreFactory()] * d)
    selection = ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut())
    inputs, terms = (
        ot.JointDistribution([ot.Uniform(0, 1)] * d),
        ot.FixedStrategy(basis, count_terms(d, degree)),
    )
    fit = ot.FunctionalChaosAlgorithm(x, y[:, None], inputs, terms, ot.LeastSquaresStrategy(selection))
    fit.run()
    return fit.getResult()


def best_degree(problem):
    (x, y), errors = runs_of(problem, 0), {}
    for degree in range(1, 15):
        if count_terms(x.shape[1], degree) > 4000:
            break
        errors[degree] = min(lars(x, y, degree).getErrorHistory())
    return min(errors, key=errors.get)


def with_openturns(space, x, y, degree):
    fit = lars(x, y, degree)
    found = ot.FunctionalChaosSobolIndices(fit)
    indices = [list(map(read, range(len(space)))) for read in (found.getSobolIndex, found.getSobolTotalIndex)]
    return indices, lambda at: np.ravel(fit.getMetaModel()(at))


def runs_of(problem, seed, n=RUNS):
    """With uniform priors, scaled coordinates lie in the unit cube."""
    x = latin_hypercube(n, len(problem.space), np.random.default_rng(seed))
    return x, problem.function(problem.space.from_scaled(x))


def with_chaospy(space, x, y):
    import chaospy

    inputs = chaospy.Iid(chaospy.Uniform(0, 1), len(space))
    fit = chaospy.fit_regression(chaospy.generate_expansion(2, inputs), x.T, y)
    return [chaospy.Sens_m(fit, inputs), chaospy.Sens_t(fit, inputs)], lambda at: fit(*at.T)


def measure(route, problem, seed, runs=RUNS, **options):
    """Return the seconds and the two errors."""
    space, (x, y) = problem.space, runs_of(problem, seed, runs)
    fresh = np.random.default_rng([seed, 1]).random((5000, len(space)))
    truth = problem.function(space.from_scaled(fresh))
    start = time.process_time()
    indices, predict = route(space, x, y, **options)
    seconds = time.process_time() - start
    return (
        seconds,
        np.abs(indices - problem.indices).max(),
        np.mean((predict(fresh) - truth) ** 2) / truth.var(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--no-chaospy", action="store_true")
    args = parser.parse_args()
    ot.TBB.Disable()
    measure(ours, PROBLEMS["ishigami, 3"], 0)
    seconds, error, _ = measure(ours, ratio_of_sums(30), 0, 1000, degree=4)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"30 inputs, degree 4, 1,000 runs: {seconds:.1f} s, index error {error:.1g}, peak {peak:.0f} MB.\n")
    print("| Function, inputs | cardiuq, s | OpenTURNS, s | Ratio | Index errors | Variance missed |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, problem in PROBLEMS.items():
        own, other = (
            np.mean([measure(route, problem, seed, degree=degree) for seed in range(SEEDS)], axis=0)
            for route, degree in ((ours, None), (with_openturns, best_degree(problem)))
        )
        errors = f"{own[1]:.1e}, {other[1]:.1e} | {own[2]:.1e}, {other[2]:.1e}"
        print(f"| {name} | {own[0]:.2f} | {other[0]:.1f} | {other[0] / own[0]:.0f} | {errors} |", flush=True)
    if not args.no_chaospy:
        own, other = (measure(route, PROBLEMS["ratio, 12"], 0) for route in (ours, with_chaospy))
        print(
            f"\nchaospy, on the ratio in 12 inputs: {other[0]:.0f} s, or {other[0] / own[0]:.0f} times as "
            "long."
        )
        print(f"Its index error is {other[1]:.1e}, against {own[1]:.1e}.")


if __name__ == "__main__":
    main()
