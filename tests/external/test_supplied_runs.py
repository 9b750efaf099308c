import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from cardiuq.core.errors import InputError
from cardiuq.core.priors import LogUniform, Uniform
from cardiuq.core.space import ParameterSpace
from cardiuq.external.exchange import Exchange
from cardiuq.external.imported import import_runs, uncovered

SPACE = ParameterSpace({"a": Uniform(0, 1), "b": LogUniform(1e-6, 1e-2)})
POINTS = SPACE.sample(30, np.random.default_rng(1))


def table():
    return pd.DataFrame({"y": np.arange(30.0), "b": POINTS[:, 1], "note": "x", "a": POINTS[:, 0]})


@pytest.mark.parametrize("name", ["runs.csv", "runs.nc"])
def test_an_import_keeps_failures_and_leaves_out_what_would_mislead(tmp_path, name):
    frame = table().assign(status="OK")
    frame.loc[[1, 2, 3], "y"] = np.nan, np.inf, np.nan
    frame.loc[3, "status"] = "2:1 block"
    frame.loc[4, "status"] = "alternans"
    frame.loc[[28, 29], "b"] = -1, 5
    frame = pd.concat([frame, frame[:2]], ignore_index=True)
    frame.to_csv(tmp_path / name) if name.endswith("csv") else frame.to_xarray().to_netcdf(tmp_path / name)
    imported = import_runs(tmp_path / name, SPACE, ["y"])
    assert (imported.outside, imported.repeated) == (2, 2)
    assert_array_equal(imported.runs.points, POINTS[:28])
    assert list(imported.runs.status[:5]) == [
        "ok",
        "not_finite",
        "not_finite",
        "status_2_1_block",
        "alternans",
    ]
    assert_array_equal(imported.runs["y"][5:], np.arange(5, 28))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": 100 * POINTS[:, 0] + 2}, "'a' runs from .* check its unit"),
        ({"a": [np.nan, *POINTS[1:, 0]]}, "line 2, column 'a'"),
        ({"status": [0, 1] * 15}, "does '1' mean that the run failed"),
        ({"status": ["fine", "bad"] * 15, "y": [1, np.nan] * 15}, "does 'fine' mean"),
    ],
)
def test_a_doubtful_import_is_refused(tmp_path, change, message):
    table().assign(**change).to_csv(tmp_path / "runs.csv", index=False)
    with pytest.raises(InputError, match=message):
        import_runs(tmp_path / "runs.csv", SPACE, ["y"])


def test_only_bare_parts_of_the_prior_get_new_runs():
    rng = np.random.default_rng(2)
    design, unit = SPACE.sample(100, rng), rng.random((60, 2))
    assert not len(uncovered(design, SPACE.from_unit(unit), SPACE, rng))
    added = uncovered(design, SPACE.from_unit(unit * [0.5, 1]), SPACE, rng)
    assert_array_equal(added[added[:, 0] > 0.5], design[design[:, 0] > 0.5])
    assert added[:, 0].min() > 0.45
    diagonal = SPACE.to_unit(uncovered(design, SPACE.from_unit(unit[:, [0, 0]]), SPACE, rng))
    assert len(diagonal) > 5
    assert np.abs(diagonal[:, 0] - diagonal[:, 1]).min() > 0.2


def sent(folder, points=POINTS):
    exchange = Exchange(folder, "wave-01", "f", SPACE, ["y"], points)
    exchange.export()
    frame = pd.read_csv(exchange.design)
    return exchange, frame.assign(y=np.arange(len(frame), dtype=float))


@given(st.integers(3, 17), st.sampled_from([[], ["run"], ["a", "b"]]), st.integers(0, 100))
def test_results_may_come_back_sorted_rounded_or_without_some_columns(
    tmp_path_factory, digits, dropped, seed
):
    exchange, frame = sent(tmp_path_factory.mktemp("exchange"), POINTS[[*range(30), 4]])
    frame = frame.drop(columns=dropped).sample(frac=1, random_state=seed)
    frame.to_csv(exchange.folder / "results.csv", index=False, float_format=f"%.{digits}g")
    runs = exchange.returned()
    assert_array_equal(runs.points, POINTS[[*range(30), 4]])
    assert_array_equal(runs["y"], [*range(30), 4])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(index=[2, 7]), r"lacks 2 of the 30 runs .*_003, .*_008\."),
        (lambda frame: frame.assign(a=np.sort(frame["a"])), "line 2, column 'a'.*whole rows sorted"),
        (lambda frame: frame.assign(a=frame["a"] + 1e-3).drop(columns="run"), "is not the"),
        (lambda frame: frame.round(3), "column 'b'.*enough digits"),
        (lambda frame: frame[["y"]].assign(run=range(30)), "'0' is not a run"),
        (lambda frame: pd.concat([frame, frame[:1].assign(y=9)]), "line 32.*second, different result"),
    ],
)
def test_results_that_do_not_fit_the_design_are_refused(tmp_path, change, message):
    exchange, frame = sent(tmp_path)
    assert exchange.returned() is None
    change(frame).to_csv(exchange.folder / "results.csv", index=False)
    with pytest.raises(InputError, match=message):
        exchange.returned()


def test_rounding_that_confuses_two_runs_is_refused(tmp_path):
    exchange, frame = sent(tmp_path, np.vstack([POINTS, POINTS[0] * (1 + 1e-6)]))
    frame.drop(columns="run").to_csv(exchange.folder / "results.csv", float_format="%.4g")
    with pytest.raises(InputError, match="fits several runs"):
        exchange.returned()
