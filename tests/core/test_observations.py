import numpy as np
import pytest

from cardiuq.core.errors import InputError
from cardiuq.core.observations import Observations
from cardiuq.core.runs import Runs

RUNS = Runs(
    ("a",), np.zeros((1, 1)), ("apd90", "v_peak", "v_rest"), np.array([[1.0, 2, 3]]), np.array(["ok"])
)


def test_fewer_observations_in_another_order_are_matched_by_name():
    assert Observations(["v_rest", "apd90"], [0, 0], 1).simulated(RUNS).tolist() == [[3, 1]]


def test_an_unknown_output_is_refused_with_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'apd90'"):
        Observations(["APD_90"], [0], 1).simulated(RUNS)


def test_measurement_and_discrepancy_add_as_variances():
    assert Observations(["a"], [0], [3], [4]).variance == [25]


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        ((["a"], 1, 0), ("a", "sd")),
        ((["a"], 1, -1), ("a", "sd")),
        ((["a"], np.nan, 1), ("a", "value")),
        ((["a"], 1, 1, -1), ("a", "discrepancy_sd")),
        ((["a", "a"], 1, 1), ("a",)),
    ],
)
def test_an_impossible_observation_is_refused_with_its_place(arguments, key):
    with pytest.raises(InputError) as refusal:
        Observations(*arguments)
    assert refusal.value.key == key
