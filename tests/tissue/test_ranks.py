"""One, two and three MPI ranks give the same numbers. Each rank runs this file as a script."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal
from scipy.spatial import Delaunay

from cardiuq.cell.library import load_model
from cardiuq.tissue.domain import Diffusivity, Grid, Surface
from cardiuq.tissue.ranks import world
from cardiuq.tissue.solver import Recording, Stimulus, Tissue


def solve(comm):
    """Ranks that share a core lose a time slice at each step, so these take few."""
    rng, found = np.random.default_rng(1), {}
    mask = rng.random((400, 4, 3)) < 0.9
    points = np.indices((40, 20)).reshape(2, -1).T * 0.4 + rng.uniform(-0.05, 0.05, (800, 2))
    mesh = Surface(np.column_stack([points, np.zeros(800)]), Delaunay(points).simplices)
    for name, domain in (("luo_rudy1991", Grid(mask.shape, 0.3, mask)), ("corrado2016", mesh)):
        model, n = load_model(name), domain.n_nodes
        recording = Recording(
            model.range.excited, model.range.resting, [3, n - 3], sums_every_ms=0.5, sum_weights=rng.random(n)
        )
        diffusivity = Diffusivity(0.1, 0.05, rng.normal(size=(n, 3)))
        tissue = Tissue(model, domain, diffusivity, recording=recording, comm=comm)
        tissue.stimulate(
            Stimulus(np.flatnonzero(np.arange(n) % (n // 3) < n // 6), 0, 1, 0.6 * model.range.span)
        )
        assert tissue.run(3) == "ok"
        results = tissue.voltage(), tissue.beats().activation_ms, tissue.probes().values, tissue.sums().values
        found |= {f"{name}{index}": values for index, values in enumerate(results)}
    return found


def launch(ranks, path):
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), sys.executable, __file__]
    return subprocess.run(
        [*command, str(ranks), path], capture_output=True, text=True, timeout=200, check=False
    )


def test_two_and_three_ranks_give_exactly_what_one_does(tmp_path):
    alone = solve(None)
    assert 0.4 < np.isfinite(alone["luo_rudy19911"]).mean() < 1, "Fronts are under way."
    for ranks in (2, 3):
        ended = launch(ranks, tmp_path / f"{ranks}.npz")
        assert ended.returncode == 0, ended.stderr
        for name, values in np.load(tmp_path / f"{ranks}.npz").items():
            assert_array_equal(values, alone[name], err_msg=name)


def test_an_error_on_one_rank_ends_them_all(tmp_path):
    ended = launch(2, tmp_path / "missing" / "2.npz")
    assert ended.returncode != 0 and "Rank 0" in ended.stderr and "missing" in ended.stderr


if __name__ == "__main__":
    with world(int(sys.argv[1])) as comm:
        found = solve(comm)
        if comm.rank == 0:
            np.savez(sys.argv[2], **found)
        comm.Barrier()
