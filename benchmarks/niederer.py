"""Activation times in the benchmark of Niederer et al. (2011), doi:10.1098/rsta.2011.0139.

python benchmarks/niederer.py [DX ...] [--refine N]

The spacings default to 0.5, 0.2 and 0.1 mm. `--refine` divides the step that cardiuq chooses.
"""

import argparse
import itertools
import time

import numpy as np
from tissue_cases import SLAB_MM, slab

# P1 to P8 are the corners, with y changing fastest and z slowest. P9 is the centre.
CORNERS = [(x, y, z) for z, x, y in itertools.product((0, 1), repeat=3)]
POINTS_MM = np.multiply([*CORNERS, (0.5, 0.5, 0.5)], SLAB_MM)


def activation_times(dx, refine):
    """Return the step, and the time at each point: between nodes, the mean of those around it."""
    case = slab(dx)
    tissue, at = case.start(refine=refine), np.round(POINTS_MM / dx, 6)
    sides = [np.floor(at).astype(int), np.ceil(at).astype(int)]
    around = [[sides[side][:, axis] for axis, side in enumerate(corner)] for corner in CORNERS]
    nodes = np.array([np.ravel_multi_index(index, case.shape) for index in around])
    status = tissue.run(case.duration, stop_when_activated=nodes.ravel())
    assert status == "ok", status
    return tissue.dt_ms, tissue.beats(nodes).activation_ms[:, 0].reshape(nodes.shape).mean(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spacings", nargs="*", type=float, default=[0.5, 0.2, 0.1])
    parser.add_argument("--refine", type=float, default=1)
    args = parser.parse_args()
    slab(0.5).start().run(1)
    print(
        "| dx, mm | Step, ms | " + " | ".join(f"P{i}" for i in range(1, 10)) + " | CPU, s |\n|" + "--:|" * 12
    )
    for dx in args.spacings:
        start = time.process_time()
        dt, times = activation_times(dx, args.refine)
        row = " | ".join(f"{each:.2f}" for each in times)
        print(f"| {dx} | {dt:.4f} | {row} | {time.process_time() - start:.1f} |", flush=True)


if __name__ == "__main__":
    main()
