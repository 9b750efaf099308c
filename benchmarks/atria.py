"""Activation maps and shape posteriors on public atria, and the time that a map takes.

python benchmarks/atria.py --shared FOLDER [maps] [shapes] [speed]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from atria_cases import ERRORS, MAPS, METHODS, held_out, left_out_shape, real_atria
from scipy.sparse.csgraph import dijkstra
from threadpoolctl import threadpool_limits

from cardiuq.fields.activation import fit_activation
from cardiuq.geometry.atrium import generated_atrium
from cardiuq.geometry.mesh_files import read_mesh


def maps(folder, seeds=range(10)):
    print(f"| Map | Sites | {' | '.join(METHODS)} |\n|---|--:|{'--:|' * len(METHODS)}")
    for name, (file, key) in MAPS.items():
        mesh = read_mesh(folder / file)
        for n_sites in (30, 100, 300):
            scores = held_out(mesh, mesh.point_data[key], n_sites, seeds).values()
            cells = [f"{error:.2f}" + f" ({covered:.0%})" * bool(covered) for error, covered in scores]
            print(f"| {name} | {n_sites} | {' | '.join(cells)} |", flush=True)


def shapes(folder):
    print("| Population | Error's sd, length (mm) | Noisy | Posterior | Its own estimate | Nearer in |")
    print("|---|---|--:|--:|--:|--:|")
    for name, meshes in (
        ("5 real", real_atria(folder)),
        ("21 generated", list(map(generated_atrium, range(21)))),
    ):
        for sd, length in ERRORS:
            rows = np.array([left_out_shape(meshes, index, sd, length) for index in range(5)])
            figures = " | ".join(f"{value:.2f}" for value in rows.mean(axis=0))
            print(
                f"| {name} | {sd:g}, {length:g} | {figures} | {(rows[:, 1] < rows[:, 0]).sum()} of 5 |",
                flush=True,
            )


def speed(folder):
    """From 100 sites to the mean and standard deviation at every node, with nothing cached."""
    real = read_mesh(folder / "roney_atlas" / "la_endo_1.pts")
    print("| Nodes | Seconds |\n|--:|--:|")
    for index, mesh in enumerate(
        (generated_atrium(0, 500), generated_atrium(1, 7000), real, real.refined(), real.refined().refined())
    ):
        sites = np.random.default_rng(1).choice(mesh.n_nodes, 100, replace=False)
        times, start = dijkstra(mesh.graph, False, 0)[sites] / 0.6, time.process_time()
        found = fit_activation(mesh, mesh.points[sites], times)
        found.mean(), found.sd()
        if index:  # The first compiles.
            print(f"| {mesh.n_nodes:,} | {time.process_time() - start:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("parts", nargs="*")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["CARDIUQ_CACHE"], threadpool_limits(1):
        for part in (speed, shapes, maps):
            if not args.parts or part.__name__ in args.parts:
                part(args.shared / "data" / "atria")


if __name__ == "__main__":
    main()
