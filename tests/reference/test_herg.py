"""Fits to the real hERG recordings of Beattie et al. (2018), and the protocols and curves of the review."""

import json

import myokit
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat

import cardiuq
from cardiuq.clamp.command import commands
from cardiuq.clamp.settings import ClampProtocol
from cardiuq.study.hill import write_curves


@pytest.mark.parametrize(
    ("cell", "number", "reversal", "error", "predicted"),
    [(1, 16713003, -88.327, 0.007527, 0.026265), (5, 16713110, -88.357, 0.007302, 0.016171)],
)
def test_random_starts_reach_the_published_fit(shared, tmp_path, cell, number, reversal, error, predicted):
    folder = shared / "data/herg/beattie2018"

    def file(name):
        return {"file": str(next(folder.glob(f"{name}*.mat"))), "dt": 0.1}

    protocols = {
        "sine": {"preset": "sine_wave", "recording": file(f"sine_wave_{number}")},
        "ap": {
            "segments": [{"waveform": file("ap_protocol")}],
            "recording": file(f"ap_{number}") | {"fit": False},
        },
    }
    content = {
        "simulator": {
            "kind": "clamp",
            "model": "beattie2018",
            "sets": {"ikr.EK": reversal},
            "protocols": protocols,
        },
        "parameters": {f"p{k}": {"sets": f"ikr.p{k}"} for k in range(1, 10)},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(content))
    study = cardiuq.load_study(tmp_path / "study.yaml")
    found = study.calibrate(method="optimise", optimise={"starts": 10, "objective": "likelihood"})
    points, published = (
        found.groups["optima"]["point"].values,
        np.loadtxt(folder / f"cell-{cell}-fit-4-run-001.txt", skiprows=4),
    )
    errors = study.simulator.run(points)["sine.error"]

    assert (
        np.mean((np.abs(errors / error - 1) < 1e-3) & (np.abs(points / published - 1).max(axis=1) < 0.01))
        >= 0.8
    )
    # `predicted` is for the authors' own mask, and from a solver that holds each sample of the waveform.
    tracer, seen = study.simulator.tracers["ap"], loadmat(file(f"ap_{number}")["file"])["T"].ravel()
    starts = np.array(
        [round(10 * each.start()) for each in myokit.load_protocol(folder / "pr6-ap-steps.mmt")][1:]
    )
    kept = np.delete(np.arange(len(seen)), (starts[:, None] + np.arange(50)).ravel())
    residuals = (tracer.signals(points[:1])[0] - seen)[kept]
    assert np.sqrt(np.mean(residuals**2)) / np.ptp(seen[kept]) == pytest.approx(predicted, rel=0.02)
    assert tracer.masked[starts + 25].all()
    assert found.summary["traces"]["ap"]["fitted"] is False


def test_the_staircase_is_the_instruments(shared):
    table = pd.read_csv(shared / "data/herg/wires/staircase_segments.csv")
    [command] = commands(ClampProtocol(preset="staircase"), shared)
    quarter = table.start_ms + table.duration_ms / 4

    assert command.length_ms == table.duration_ms.sum()
    assert_allclose(command.at(quarter.to_numpy()), (3 * table.v_start_mV + table.v_end_mV) / 4)


def test_hill_curves_agree_with_cipas_own_samples(shared, tmp_path):
    folder = shared / "data/biomarkers/cipa"
    write_curves(folder / "drug_block.csv", tmp_path / "samples.csv", "Dofetilide", None, 1)
    ours, theirs = pd.read_csv(tmp_path / "samples.csv"), pd.read_csv(folder / "dofetilide/IC50_samples.csv")

    for name in ("hERG_IC50", "hERG_h"):
        assert_allclose(
            ours[name].quantile([0.1, 0.5, 0.9]), theirs[name].quantile([0.1, 0.5, 0.9]), rtol=0.05
        )
