import netCDF4
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from cardiuq.core.runs import Runs, Trace
from cardiuq.store.run_store import RunStore


class Powers:
    """Gives the square, and the root, which fails below zero. It records the points that it is given."""

    def __init__(self, root, wanted=("square",), fingerprint="f"):
        self.store, self.seen = RunStore(root, fingerprint, wanted, {}), []

    def simulate(self, points):
        a = points[:, 0]
        self.seen += a.tolist()
        values = np.column_stack([a**2, np.sqrt(np.where(a < 0, np.nan, a))])
        status = np.where((a < 0) & ("root" in self.store.outputs), "negative", "ok").astype(object)
        traces = {"line": Trace(np.arange(3.0), np.outer(a, np.arange(3.0)))}
        return Runs(("a",), points, ("square", "root"), values, status, {}, traces)

    def fetch(self, values):
        return self.store.fetch(np.array(values, dtype=float)[:, None], self.simulate)[0]


@given(st.lists(st.lists(st.integers(-5, 5), min_size=1, max_size=6), min_size=1, max_size=3))
def test_any_sequence_of_batches_gives_aligned_rows_and_repeats_no_stored_run(tmp_path_factory, batches):
    root, done = tmp_path_factory.mktemp("store"), set()
    for batch in batches:
        model = Powers(root, ("root", "square"))
        runs = model.fetch(batch)
        assert model.seen == [a for a in batch if a not in done]
        assert_array_equal(runs["square"], np.square(batch))
        assert_array_equal(runs.ok, np.array(batch) >= 0)
        assert_array_equal(runs.traces["line"].values[:, 1], batch)
        done |= set(batch)


def test_spare_outputs_serve_a_later_study_where_they_are_finite(tmp_path):
    Powers(tmp_path).fetch([4, -1, 9])
    later = Powers(tmp_path, ("root",))
    runs = later.fetch([9, -1, 4])
    assert later.seen == [-1]
    assert_array_equal(runs.values, [[3], [np.nan], [2]])
    assert list(runs.status) == ["ok", "negative", "ok"]


def test_a_failure_of_an_output_no_longer_wanted_is_no_failure(tmp_path):
    Powers(tmp_path, ("square", "root")).fetch([-3])
    later = Powers(tmp_path)
    runs = later.fetch([-3])
    assert (later.seen, list(runs.status), runs["square"][0]) == ([], ["ok"], 9)


def test_another_simulator_or_the_next_float_is_not_reused(tmp_path):
    Powers(tmp_path).fetch([1])
    other, same = Powers(tmp_path, fingerprint="g"), Powers(tmp_path)
    other.fetch([1])
    same.fetch([1, np.nextafter(1, 2)])
    assert (other.seen, same.seen) == ([1], [np.nextafter(1, 2)])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1],
        lambda data: data.replace(np.float64(49).tobytes(), np.float64(50).tobytes()),
    ],
)
def test_a_damaged_file_loses_only_its_own_runs(tmp_path, caplog, damage):
    Powers(tmp_path).fetch([7, 2])
    [victim] = tmp_path.rglob("*.nc")
    Powers(tmp_path).fetch([3, 4])
    victim.write_bytes(damage(victim.read_bytes()))
    later = Powers(tmp_path)
    assert_array_equal(later.fetch([7, 2, 3, 4])["square"], [49, 4, 9, 16])
    assert later.seen == [7, 2]
    assert f"{victim} is damaged" in caplog.text


def test_with_an_index_only_the_file_that_holds_a_point_is_opened(tmp_path, monkeypatch):
    model = Powers(tmp_path)
    for a in range(20):
        model.fetch([a])
    model.store.save_index()
    opened, dataset = [], netCDF4.Dataset
    monkeypatch.setattr(netCDF4, "Dataset", lambda path: opened.append(path) or dataset(path))
    assert list(Powers(tmp_path).store.missing(np.array([[7.0], [7.5]]))) == [False, True]
    assert len(opened) == 1


@pytest.mark.parametrize("kept", [0, 0.5, 1])
def test_a_damaged_or_outdated_index_costs_no_run(tmp_path, kept):
    model = Powers(tmp_path)
    model.fetch([1])
    [deleted] = tmp_path.rglob("*.nc")
    model.fetch([2])
    model.store.save_index()
    model.fetch([3])
    deleted.unlink()
    [index] = tmp_path.rglob("*.npz")
    index.write_bytes(index.read_bytes()[: int(kept * index.stat().st_size)])
    later = Powers(tmp_path)
    assert_array_equal(later.fetch([1, 2, 3])["square"], [1, 4, 9])
    assert later.seen == [1]
