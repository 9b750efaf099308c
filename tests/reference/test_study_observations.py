"""The shipped studies' observations against the data that they come from."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.io import loadmat
from typer.testing import CliRunner

from cardiuq.cli import app

STUDIES = Path(__file__).parents[2] / "config/studies"
SZEGED = "data/biomarkers/szeged_ventricle/oliTraces.mat"


def biomarkers(*arguments):
    result = CliRunner().invoke(app, ["biomarkers", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_the_ventricular_observations_are_what_the_command_gives(shared, tmp_path):
    shipped = pd.read_csv(STUDIES / "ventricular_observations.csv", comment="#")
    options = [
        word
        for row in shipped.itertuples()
        for word in ("-b", row.output, "-d", f"{row.output}={row.discrepancy_sd}")
    ]

    biomarkers(shared / SZEGED, "-o", tmp_path / "fresh.csv", *options)

    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "fresh.csv"), shipped, rtol=1e-5)


def test_the_szeged_durations_agree_with_counting_samples(shared, tmp_path):
    traces = loadmat(shared / SZEGED)["tracesRealigned"]
    level = traces[0] + 0.1 * (traces.max(axis=0) - traces[0])
    counted = (traces[300:] > level).sum(axis=0) / 30  # Every upstroke is at sample 300; there are 30 per ms.

    biomarkers(shared / SZEGED, "-o", tmp_path / "mean.csv", "--each", tmp_path / "each.csv")

    each = pd.read_csv(tmp_path / "each.csv")
    normal = each.status == "ok"
    assert (normal == (counted < 500)).all()
    # Noise moves one slow crossing by a few ms, but not the mean.
    assert_allclose(each.apd90[normal], counted[normal], atol=3)
    assert abs(np.mean(each.apd90[normal] - counted[normal])) < 0.5


def test_the_atrial_observations_are_the_digitised_figures(shared):
    shipped = pd.read_csv(STUDIES / "atrial_observations.csv", comment="#")
    folder = shared / "data/biomarkers/van_wagoner_atrial"
    points = pd.concat([pd.read_csv(folder / f"van-wagoner-figure-5c-APD{n}Ctrl.csv") for n in (50, 90)])

    assert_allclose(shipped.value, points.y, atol=0.5)
    assert_allclose(shipped.output.str.extract(r"cl(\d+)")[0].astype(float), points.x, rtol=0.01)
