import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from cardiuq.core.errors import InputError
from cardiuq.core.runs import Runs, Trace
from cardiuq.store.datasets import runs_from_dataset, runs_to_dataset
from cardiuq.store.netcdf import read_dataset, write_blocks, write_dataset


def some_runs(slow_times=4):
    rng = np.random.default_rng(0)
    values = np.array([[1.5], [2.5], [np.nan]])
    status = np.array(["ok", "ok", "a much longer status"], dtype=object)
    traces = {
        "voltage": Trace(np.arange(4.0), rng.random((3, 4))),
        "slow.voltage": Trace(np.arange(slow_times) * 1.0, rng.random((3, slow_times))),
    }
    units = {"paced.apd90": "ms", "voltage": "mV", "τ <b>": "seconds"}
    return Runs(("z", "τ <b>"), rng.random((3, 2)), ("paced.apd90",), values, status, units, traces)


@pytest.mark.parametrize("slow_times", [4, 7])
def test_runs_written_in_blocks_come_back_whole(tmp_path, slow_times):
    runs = some_runs(slow_times)
    blocks = [runs_to_dataset(runs.take(rows)) for rows in (slice(0, 1), slice(1, 3))]
    write_blocks(tmp_path / "runs.nc", blocks, "run")
    back = runs_from_dataset(read_dataset(tmp_path / "runs.nc"))
    assert (back.parameters, back.outputs, back.units) == (runs.parameters, runs.outputs, runs.units)
    for field in ("points", "values", "status"):
        assert_array_equal(getattr(back, field), getattr(runs, field))
    for name, trace in runs.traces.items():
        assert_array_equal(back.traces[name].time_ms, trace.time_ms)
        assert_array_equal(back.traces[name].values, trace.values)


def test_plain_xarray_sees_units_a_version_and_a_time_dimension(tmp_path):
    write_dataset(tmp_path / "runs.nc", runs_to_dataset(some_runs()))
    dataset = xr.load_dataset(tmp_path / "runs.nc")
    assert dataset.attrs["format_version"] == 1
    assert dataset["voltage"].dims == ("run", "time_ms")
    assert [dataset[name].units for name in ("paced.apd90", "time_ms", "z")] == ["ms", "ms", "unknown"]
    assert list(dataset["status"].values == "ok") == [True, True, False]


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    def blocks():
        yield runs_to_dataset(some_runs().take(slice(0, 1)))
        raise KeyboardInterrupt

    write_dataset(tmp_path / "runs.nc", runs_to_dataset(some_runs()))
    with pytest.raises(KeyboardInterrupt):
        write_blocks(tmp_path / "runs.nc", blocks(), "run")
    assert read_dataset(tmp_path / "runs.nc").sizes["run"] == 3
    assert [path.name for path in tmp_path.iterdir()] == ["runs.nc"]


def test_a_file_of_another_format_version_is_refused(tmp_path):
    xr.Dataset(attrs={"format_version": 99}).to_netcdf(tmp_path / "runs.nc")
    with pytest.raises(InputError, match="version"):
        read_dataset(tmp_path / "runs.nc")
