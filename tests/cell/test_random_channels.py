"""Cells whose channels open at random, and the scatter that their replicates carry into history matching."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cardiuq.calibrate.bayes.forward import FunctionSimulator
from cardiuq.calibrate.history_match import history_match
from cardiuq.calibrate.settings import HistoryMatchingSettings
from cardiuq.cell.settings import CellSettings, Target
from cardiuq.cell.simulator import CellSimulator
from cardiuq.core.observations import Observations
from cardiuq.core.priors import Uniform
from cardiuq.core.space import ParameterSpace

PACED = {"cycle_length": 1000, "beats": 25}


def noisy(outputs, seed=1):
    protocol = PACED | {"channels": {"ik.IK": "n"}, "window": 10, "replicates": 16}
    settings = CellSettings(model="luo_rudy1991", protocols={"p": protocol})
    return CellSimulator(settings, {"n": Target("sets", ())}, outputs, seed=seed)


def test_variability_falls_as_the_root_of_the_channels_towards_the_deterministic_cell():
    plain = CellSimulator(CellSettings(model="luo_rudy1991", protocols={"p": PACED}), {}, ["apd90"])
    runs = noisy(["apd90", "apd90_sd", "stv"]).run(np.array([[1e3], [1e5], [1e12]]))

    assert runs["apd90"][2] == pytest.approx(plain.run(np.empty((1, 0)))["apd90"][0], abs=0.2)
    assert runs["apd90_sd"][0] > 1
    assert runs["apd90_sd"][0] / runs["apd90_sd"][1] == pytest.approx(10, rel=0.25)
    assert runs["stv"][2] < 0.02


def test_a_random_run_depends_on_the_seed_and_not_on_its_batch():
    points = np.array([[500.0], [2000.0]])
    both = noisy(["apd90"]).run(points)

    assert both.outputs == ("apd90", "apd90_scatter")
    assert_array_equal(both.values[1:], noisy(["apd90"]).run(points[1:]).values)
    assert (both.values != noisy(["apd90"], seed=2).run(points).values).all()


@pytest.mark.parametrize(("offset", "slope"), [(0.04, 0), (0, 0.12)])
def test_scatter_widens_the_region_as_an_observations_own_error_would(offset, slope):
    grid = np.linspace(0, 1, 10_001)
    volume = np.mean(np.abs(grid - 0.5) <= 3 * np.hypot(0.03, offset + slope * grid))
    simulator = FunctionSimulator(
        lambda x: np.column_stack([x[:, 0], offset + slope * x[:, 0]]), ("a",), ("y", "y_scatter")
    )
    match = history_match(
        simulator,
        ParameterSpace({"a": Uniform(0, 1)}),
        Observations(["y"], [0.5], [0.03]),
        HistoryMatchingSettings(runs_per_wave=20),
        seed=1,
    )
    assert match.summary["stopped"] == "converged"
    assert match.summary["waves"][-1]["volume"] == pytest.approx(volume, rel=0.06)
    assert match.audit["yield"] > 0.95
