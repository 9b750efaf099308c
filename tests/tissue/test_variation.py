"""Uncertain fields and shapes in a run, and what is made of its re-entries."""

import numpy as np
import pytest

from cardiuq import tissue_study
from cardiuq.tissue.plans import change, probability

NAGUMO, SPEED = {"model": "corrado2016", "sets": {"membrane.tau_close": 1e9}}, np.sqrt(2 / 0.3) * 0.37


def test_a_coefficient_scales_the_diffusivity_by_its_cosine():
    runs = tissue_study(
        **NAGUMO,
        geometry={"box": [40, 0.4], "dx": 0.1},
        diffusivity=0.2,
        fields={"D": {"scales": "tissue.diffusivity", "sd": 0.2, "length": 20, "modes": 1}},
        probes={"a": [10, 0], "b": [30, 0]},
        outputs=["*.cv"],
    ).simulate({"D_1": [0, 1]})
    flat, varied = np.array([runs["a.cv"], runs["b.cv"]]).T
    assert flat == pytest.approx(SPEED * 0.2**0.5, rel=0.015)
    # The mode is sqrt(2) cos(pi x / 40), which is 1 and -1 at the probes. Speed goes as the root of D.
    assert sorted(varied / flat) == pytest.approx(np.exp([-0.1, 0.1]), rel=0.005)


def test_a_sampled_shape_moves_the_times_in_proportion_to_its_coefficient():
    runs = tissue_study(
        model="corrado2016",
        geometry={"atrium": 1, "dx": 1.5},
        diffusivity=1.5,
        shape={"population": 4, "sd": 1, "length": 15, "modes": 1},
        protocols={"p": {"site": {"sphere": {"centre": {"uac": [0.6, 0.05]}, "radius": 6}}}},
        probes={"far": {"uac": [0.4, 0.7]}},
        outputs=["far.lat"],
    ).simulate({"shape_1": [-2, 0, 2]})
    earlier, later = np.diff(runs["far.lat"])
    assert abs(earlier) > 0.1
    assert later == pytest.approx(earlier, rel=0.3)


def test_wilsons_interval_widens_for_runs_without_an_outcome():
    outcome = np.repeat([1.0, 0.0], [81, 182])
    known, doubtful = probability(outcome), probability(np.append(outcome, [np.nan] * 20))
    z2, p = 1.959964**2, 81 / 263
    half = np.sqrt(z2 * (4 * 263 * p * (1 - p) + z2))
    assert [known["low"], known["high"]] == pytest.approx(
        (162 + z2 + np.array([-half, half])) / (526 + 2 * z2)
    )
    assert doubtful["low"] < known["low"] < doubtful["probability"] == p < known["high"] < doubtful["high"]


def test_plans_are_compared_draw_by_draw():
    found = change(np.array([0, 0, 0, 0, 0, 0, 1, np.nan]), np.ones(8))
    assert (found["prevented"], found["caused"], found["p_value"]) == (6, 0, pytest.approx(2 / 2**6))
