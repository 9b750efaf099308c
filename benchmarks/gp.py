"""Time the Gaussian process beside scikit-learn's, on one core. Exits with status 1 on any miss.

python benchmarks/gp.py [--candidates N]

Both fit the same model to 300 runs of 12 inputs: Matérn 5/2, a length scale for each input, a nugget, and a
zero mean on standardised values. The bounds are the same, and scikit-learn scores both likelihoods. The
default model, with its linear mean, is timed too. Screening decides which candidates are within 3 standard
deviations on six outputs; scikit-learn predicts their means and standard deviations, and the decisions are
checked against exact scores.
"""

import argparse
import sys
import time
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from threadpoolctl import threadpool_info, threadpool_limits

from cardiuq.calibrate.implausibility import Comparison, Constraint, Measure
from cardiuq.design.cube import latin_hypercube
from cardiuq.emulate.process import fit_emulator
from cardiuq.gp.estimator import GaussianProcess
from cardiuq.gp.likelihood import LENGTH_BOUNDS, nugget_bounds

RUNS, INPUTS = 300, 12
LEAST_FIT_RATIO, LEAST_SCREEN_RATIO = 5, 10
DECAY = 0.75 ** np.arange(INPUTS)


def borehole(u):
    low, high = (
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 5e4, 115600, 1110, 116, 820, 1680, 12045],
    )
    rw, r, tu, hu, tl, hl, length, kw = (low + u[:, :8] * np.subtract(high, low)).T
    return 2 * np.pi * tu * (hu - hl) / (np.log(r / rw) * (1 + tu / tl) + 2 * length * tu / (rw**2 * kw))


FUNCTIONS = {
    "borehole": borehole,
    "friedman": lambda u: (
        10 * np.sin(np.pi * u[:, 0] * u[:, 1]) + 20 * (u[:, 2] - 0.5) ** 2 + u[:, 3:5] @ [10, 5]
    ),
    "exponential": lambda u: np.exp(u @ DECAY),
    "oscillating": lambda u: np.cos(2.5 * u @ DECAY[::-1]),
    "peak": lambda u: np.exp(-((u - 0.4) ** 2).sum(axis=1) / 2),
    "rough": lambda u: np.abs(u - 0.45) @ DECAY + 0.05 * np.sin(1e5 * u.sum(axis=1)),
}


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def compare_fits(name, x, y):
    """Print one line. Return scikit-learn's model, the ratio of times and the gain in log likelihood."""
    correlation = Matern(np.ones(INPUTS), LENGTH_BOUNDS, nu=2.5) + WhiteKernel(1e-3, nugget_bounds(RUNS))
    peer = GaussianProcessRegressor(ConstantKernel(1.0, (1e-5, 1e12)) * correlation, alpha=0)
    peer, theirs = timed(peer.fit, x, y)
    same, ours = timed(GaussianProcess(mean="zero").fit, x, y)
    _, linear = timed(GaussianProcess().fit, x, y)
    theta = np.log([same.variance_, *same.length_scales_, same.nugget_])
    gain = peer.log_marginal_likelihood(theta) - peer.log_marginal_likelihood_value_
    print(
        f"{name:12} {theirs:9.3f} {ours:9.3f} {theirs / ours:6.1f} {gain:+11.2f} "
        f"{linear:9.3f} {theirs / linear:6.1f}"
    )
    return peer, theirs / ours, gain


def compare_screening(x, values, peers, candidates):
    """Return the least ratio of times over tight and loose observations, or 0 if any decision differs."""
    rng = np.random.default_rng(2)
    emulators = [fit_emulator(x, y, rng) for y in values]
    blocks = np.array_split(candidates, max(len(candidates) // 2000, 1))
    _, theirs = timed(
        lambda: [peer.predict(block, return_std=True)[0][0] for peer in peers for block in blocks]
    )
    print(f"\nscikit-learn predicts {len(candidates):,} candidates on {len(peers)} outputs in {theirs:.1f} s")
    ratios = []
    for sd in (0.05, 0.3, 0.7):
        comparisons = [Comparison(emulator, emulator.y[0] / 2, sd**2, 3.0) for emulator in emulators]
        inside, ours = timed(Constraint(comparisons, Measure()).within, candidates, 3.0)
        exact = np.max([compare.exact(candidates[:50_000]) for compare in comparisons], axis=0) <= 3
        differ = int((exact != inside[:50_000]).sum())
        print(
            f"observation sd {sd}: {inside.mean():7.2%} pass, {ours:.2f} s, "
            f"ratio {theirs / ours:.1f}, {differ} differ"
        )
        ratios.append(0 if differ else theirs / ours)
    return min(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--candidates", type=int, default=1_000_000)
    rng = np.random.default_rng(1)
    candidates = rng.random((parser.parse_args().candidates, INPUTS))
    x = latin_hypercube(RUNS, INPUTS, rng)
    values = [(y - y.mean()) / y.std() for y in (function(x) for function in FUNCTIONS.values())]
    GaussianProcess().fit(x[:30], values[0][:30]).predict(x, return_std=True)  # loads the machine code
    warnings.simplefilter("ignore", ConvergenceWarning)

    print("BLAS kernels:", *{pool["architecture"] for pool in threadpool_info() if "architecture" in pool})
    print(f"{'function':12} sklearn s cardiuq s  ratio  likelihood  linear s  ratio")
    peers, ratios, gains = zip(
        *map(compare_fits, FUNCTIONS, [x] * len(values), values, strict=True), strict=True
    )
    fit_ratio = np.exp(np.mean(np.log(ratios)))
    print(f"geometric mean of the ratios: {fit_ratio:.1f}")
    screen_ratio = compare_screening(x, values, peers, candidates)
    # Half a unit of log likelihood is what one standard error in one hyperparameter costs.
    return int(fit_ratio < LEAST_FIT_RATIO or min(gains) < -0.5 or screen_ratio < LEAST_SCREEN_RATIO)


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
