import os

import numpy as np
import pytest

from cardiuq import InputError
from cardiuq.core.parallel import shared_map, sharing
from cardiuq.emulate.process import fit_emulator

# The test runner has threads of its own, which a job does not.
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def test_emulators_are_the_same_to_the_bit_on_any_cores():
    x = np.random.default_rng(1).random((60, 3))
    values = np.sin(x @ np.arange(12).reshape(3, 4) / 3)

    def fit(column):
        return os.getpid(), fit_emulator(x[:40], values[:40, column], np.random.default_rng(column))

    with sharing(3):
        shared = shared_map(fit, range(4))
    assert len({process for process, _ in shared}) > 1
    for (_, one), (_, other) in zip(shared_map(fit, range(4)), shared, strict=True):
        assert np.array_equal(one.predict(x), other.predict(x))


def test_a_workers_refusal_keeps_its_place():
    def refuse(item):
        if item == 2:
            raise InputError("No.", key=("outputs", item))

    with sharing(2), pytest.raises(InputError) as caught:
        shared_map(refuse, range(3))
    assert caught.value.key == ("outputs", 2)
