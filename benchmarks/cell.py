"""Cell speed per core beside Myokit's CVODES, and the accuracy at that speed. Needs SUNDIALS.

python benchmarks/cell.py [--runs 512] [--beats 50] [MODEL FILE ...]

Without files it takes the built-in models. Up to ten conductances are log-uniform over 0.67 to 1.5 times.
cardiuq has its default settings and measures its standard biomarkers; Myokit has its default tolerances and
logs nothing. Compilation is left out of both times. The error is against CVODES at a tolerance of 1e-9.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from cardiuq.cell.library import built_in_models, load_model
from cardiuq.cell.settings import CellSettings, Target
from cardiuq.cell.simulator import CellSimulator

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from cvodes import DEFAULT, Cvodes

PEER_RUNS = 8


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def compare(path, n_runs, beats):
    """Return each side's microseconds per beat and largest error in APD90, over runs that are normal."""
    peer = Cvodes(path, load_model(str(path)).voltage.variable)
    published = peer.conductances()
    settings = CellSettings(model=str(path), protocols={"paced": {"cycle_length": 1000, "beats": beats}})
    simulator = CellSimulator(settings, {name: Target("scales", (name,)) for name in published})
    points = 1.5 ** np.random.default_rng(2027).uniform(-1, 1, (n_runs, len(published)))
    simulator.run(points[:1])
    seconds, runs = timed(lambda: simulator.run(points))

    rows = np.flatnonzero(runs.ok)[:PEER_RUNS]
    cases = [dict(zip(published, points[row] * list(published.values()), strict=True)) for row in rows]
    peer_seconds, _ = timed(lambda: [peer.lead_in(case, beats + 1, DEFAULT) for case in cases])
    exact = np.array([peer.last_beat(case, beats)["apd90"] for case in cases])
    theirs = np.array([peer.last_beat(case, beats, DEFAULT)["apd90"] for case in cases])
    speeds = 1e6 / beats * np.array([seconds / n_runs, peer_seconds / len(cases)])
    return *speeds, np.abs(runs["apd90"][rows] - exact).max(), np.abs(theirs - exact).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--runs", type=int, default=512)
    parser.add_argument("--beats", type=int, default=50)
    args = parser.parse_args()
    print("| Model | cardiuq, µs/beat | Myokit, µs/beat | Ratio | APD90 error, ms | Myokit's, ms |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = []
    for path in args.models or sorted({path for path, _ in built_in_models().values()}):
        ours, theirs, error, their_error = compare(path, args.runs, args.beats)
        ratios.append(theirs / ours)
        row = f"{ours:.1f} | {theirs:,.0f} | {ratios[-1]:.0f} | {error:.3f} | {their_error:.3f}"
        print(f"| {path.stem} | {row} |", flush=True)
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.0f}x; lowest {min(ratios):.0f}x.")


if __name__ == "__main__":
    main()
