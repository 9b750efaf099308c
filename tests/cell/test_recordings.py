"""Reading files of recordings, and summarising them as observations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

from cardiuq.cell.observe import summarise
from cardiuq.cell.recordings import Recording, read_recordings
from cardiuq.core.errors import InputError
from cardiuq.core.tables import write_table

TIME = np.arange(0, 400, 0.25)


def triangle(rest=-80.0, length=100.0, time=TIME):
    """A beat whose steepest step is centred on 11.125 ms, so that apd90 is 0.875 + 0.9 * length."""
    return np.interp(time, [10, 11, 11.25, 12, 12 + length], [rest, -50, -20, 20, rest])


@pytest.fixture
def read(tmp_path):
    def write_and_read(columns, suffix=".csv", **options):
        path = tmp_path / f"cells{suffix}"
        (savemat if suffix == ".mat" else write_table)(path, columns)
        return read_recordings(path, **options)

    return write_and_read


@pytest.mark.parametrize(
    ("time", "ms", "voltage", "mv"),
    [
        ("Time (ms)", 1, "cell 1 (mV)", 1),
        ("t [s]", 1000, "Vm [V]", 1000),
        ("time_us", 0.001, "a_mV", 1),
        ("time", 1000, "V", 1),
        ("t", 1, "T1", 1000),
    ],
)
def test_units_come_from_the_header_or_are_the_only_ones_that_fit(read, time, ms, voltage, mv):
    (recording,) = read({voltage: triangle() / mv, time: TIME / ms})

    assert_allclose(recording.time_ms, TIME)
    assert_allclose(recording.voltage_mv, triangle())


def test_times_that_could_be_in_either_unit_need_the_option(read):
    columns = {"time": np.arange(0, 40, 0.005), "a": np.full(8000, -80)}

    with pytest.raises(InputError, match=r"ms or in s.*--time-unit"):
        read(columns)
    assert read(columns, time_unit="s")[0].time_ms[1] == 5


def test_each_time_column_serves_the_recordings_on_its_right(read):
    short = np.where(TIME < 200, 1, np.nan)

    a, b = read({"time a": TIME, "a": triangle(), "time b": 2 * TIME * short, "b": triangle() * short})

    assert (a.time_ms[-1], b.time_ms[-1], len(b.voltage_mv)) == (399.75, 399.5, 800)


def test_currents_and_remarks_are_passed_over_and_recordings_can_be_chosen(read):
    columns = {"x": TIME, "stimulus (pA)": 0 * TIME, "a": triangle(), "b": triangle()}
    columns["note"] = np.where(TIME == 0, "checked", "")

    assert [recording.name for recording in read(columns, time="x")] == ["a", "b"]
    assert [recording.name for recording in read(columns, time="x", names=["b"])] == ["b"]


@pytest.mark.parametrize("transposed", [False, True])
def test_a_matlab_matrix_is_read_either_way_up_and_its_summaries_are_not(read, transposed):
    traces = np.array([triangle(-80), triangle(-90)])
    arrays = {
        "refTime": TIME,
        "traces": traces.T if transposed else traces,
        "mean": traces.mean(0),
        "note": "x",
    }

    recordings = read(arrays, ".mat")

    assert {each.name: each.voltage_mv[0] for each in recordings} == {"traces(1)": -80, "traces(2)": -90}


@pytest.mark.parametrize(
    ("columns", "suffix", "message"),
    [
        ({"sample": TIME, "a": triangle()}, ".csv", "--time"),
        ({"time": TIME}, ".csv", "no voltage"),
        ({"time": TIME % 200, "a": triangle()}, ".csv", "line 802, column 'time'.*does not increase"),
        ({"time": np.where(TIME == 1, np.nan, TIME), "a": triangle()}, ".csv", "line 6.*no time"),
        ({"time (s)": TIME, "a": triangle()}, ".csv", "--time-unit"),
        ({"time (ms)": TIME / 1000, "a": triangle()}, ".csv", "--time-unit"),
        ({"time": TIME, "a (V)": triangle()}, ".csv", "--voltage-unit"),
        (
            {"time": TIME, "a": np.ones((2, len(TIME))), "b": np.ones((3, len(TIME)))},
            ".mat",
            "a, b.*--recording",
        ),
    ],
)
def test_a_doubtful_file_is_refused_with_the_fix(read, columns, suffix, message):
    with pytest.raises(InputError, match=message):
        read(columns, suffix)


@pytest.mark.parametrize("kept", [0, 50, 200, 5000])
def test_a_truncated_matlab_file_is_refused(tmp_path, kept):
    path = tmp_path / "cells.mat"
    savemat(path, {"time": TIME, "a": triangle()})
    path.write_bytes(path.read_bytes()[:kept])

    with pytest.raises(InputError, match=r"cells\.mat"):
        read_recordings(path)


def cells(time=TIME):
    shapes = {"a": (-80, 100), "b": (-85, 200), "c": (-90, 300)}
    return [Recording(name, time, triangle(*shape, time)) for name, shape in shapes.items()]


def test_observations_are_the_mean_and_standard_error_of_the_normal_recordings():
    recordings = [*cells(), Recording("dead", TIME, np.full(len(TIME), -60.0))]

    summary = summarise(recordings, ["v_rest", "apd90"], {"apd90": 5}, protocol="paced")

    assert summary.observations == {
        "output": ["paced.v_rest", "paced.apd90"],
        "value": pytest.approx([-85, 180.875]),
        "sd": pytest.approx([5 / np.sqrt(3), 90 / np.sqrt(3)], rel=1e-5),
        "discrepancy_sd": [0, 5],
    }
    assert summary.each["status"] == ["ok", "ok", "ok", "no_action_potential"]
    assert summary.notes == ["Averaged 3 of 4 recordings.", "Left out for no_action_potential: 'dead'."]


def test_an_upstroke_that_falls_between_samples_gives_no_dvdt_max():
    coarse = cells(np.arange(0, 400, 2.0))

    assert "dvdt_max" not in summarise(coarse).observations["output"]
    with pytest.raises(InputError, match="too far apart"):
        summarise(coarse, ["dvdt_max"])


def test_one_recording_has_no_standard_error():
    summary = summarise(cells()[:1], ["apd90"])

    assert np.isnan(summary.observations["sd"]).all()
    assert "Fill it in" in summary.notes[-1]


@pytest.mark.parametrize(
    ("recordings", "arguments", "message"),
    [
        ([Recording("dead", TIME, 0 * TIME - 80)], (), "no_action_potential: 'dead'"),
        (cells(), (["adp90"],), "Did you mean 'apd90'"),
        (cells(), (["apd90"], {"v_peak": 1}), "not measured"),
        (cells(), (["apd90"], {"apd90": -1}), "0 or more"),
    ],
)
def test_what_cannot_be_summarised_is_refused(recordings, arguments, message):
    with pytest.raises(InputError, match=message):
        summarise(recordings, *arguments)
