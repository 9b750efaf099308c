import numpy as np
import pytest
from numpy.random import default_rng

from cardiuq.emulate.failure import fit_failure_model

X, NEW = np.split(default_rng(1).random((5300, 4)), [300])
SEVENTH = np.arange(len(X)) % 7 == 0


def corner(x):
    return (x[:, 0] > 0.6) & (x[:, 1] < 0.5)


def slant(x):
    return x @ [1, 1, -1, 0.5] > 1.2


@pytest.mark.parametrize(("fails", "sporadic"), [(corner, False), (slant, False), (corner, SEVENTH)])
def test_a_failing_region_is_ruled_out_and_little_else(fails, sporadic):
    ruled_out = fit_failure_model(X, fails(X) | sporadic, default_rng(1)).rules_out(NEW)
    assert ruled_out[fails(NEW)].mean() > 0.7
    assert ruled_out[~fails(NEW)].mean() < 0.01


@pytest.mark.parametrize("failed", [SEVENTH, default_rng(2).random(300) < 0.6, np.zeros(300, bool)])
def test_failures_without_a_pattern_rule_out_nothing(failed):
    assert fit_failure_model(X, failed, default_rng(1)) is None
