"""Drug block from the FDA's CiPA samples (Chang and Li, 2017), against CVODES on the public CellML file."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from ruamel.yaml import YAML

import cardiuq

sys.path.append(str(Path(__file__).parents[2] / "scripts"))
from cvodes import Cvodes

TOLERANCE = {"abs_tol": 1e-9, "rel_tol": 1e-7}
# Each channel's constant in the built-in model, and in the public file.
CHANNELS = {
    "hERG": ("ikr.gKr", "IKr.GKr_b"),
    "ICaL": ("ical.PCa", "ICaL.PCa_b"),
    "INa": ("ina.gNa", "INa.GNa"),
    "INaL": ("inal.gNaL", "INaL.GNaL_b"),
    "Ito": ("ito.gto", "Ito.Gto_b"),
    "IKs": ("iks.gKs", "IKs.GKs_b"),
    "IK1": ("ik1.gK1", "IK1.GK1_b"),
}


@pytest.fixture(scope="module")
def apd90(shared):
    """Return CVODES's APD90 at one sample of a drug, at a concentration."""
    peer = Cvodes(shared / "data/models/cellml/ohara_rudy_2011_endo.cellml", "membrane.v")

    def measure(sample, channels, dose, beats):
        constants = {name: peer.model.get(name).eval() for _, name in CHANNELS.values()}
        for channel in channels:
            constants[CHANNELS[channel][1]] /= (
                1 + (dose / sample[f"{channel}_IC50"]) ** sample[f"{channel}_h"]
            )
        return peer.last_beat(constants, beats, TOLERANCE)["apd90"]

    return measure


def samples_of(shared, drug):
    return shared / "data/biomarkers/cipa" / drug / "IC50_samples.csv"


def test_the_shipped_study_takes_a_drugs_samples_as_they_stand(shared, apd90):
    found = cardiuq.load_study("drug_block").propagate(
        inputs={"table": samples_of(shared, "verapamil")}, samples=16, traces=False, cores=1
    )
    one = found.dataset.to_dataframe().iloc[0]
    control, dosed = (apd90(one, ("hERG", "ICaL"), dose, 100) for dose in (0, 300))
    assert_allclose([one["control.apd90"], one["nM300.apd90_change"]], [control, dosed - control], atol=0.3)


def test_every_fitted_channel_acts_and_high_risk_drugs_prolong_most(shared, apd90, tmp_path):
    cipa = pd.read_csv(shared / "data/biomarkers/cipa/CiPA_training_drugs.csv", index_col="drug")
    medians = {}
    for drug in ("dofetilide", "bepridil", "diltiazem"):
        table, dose = pd.read_csv(samples_of(shared, drug)), float(cipa["therapeutic"][drug])
        channels = [name for name in CHANNELS if table[f"{name}_IC50"].notna().all()]
        blocks = {CHANNELS[name][0]: {"ic50": f"{name}_IC50", "hill": f"{name}_h"} for name in channels}
        paced = {"cycle_length": 1000, "beats": 10}
        protocols = {"control": paced, "dosed": paced | {"drug": {"concentration": dose, "blocks": blocks}}}
        study = {
            "simulator": {"model": "ohara2011", "protocols": protocols},
            "parameters": {name: {} for curve in blocks.values() for name in curve.values()},
            "outputs": ["control.apd90", "dosed.apd90"],
            "propagation": {"inputs": {"table": str(samples_of(shared, drug))}, "relative_to": "control"},
        }
        YAML().dump(study, tmp_path / "study.yaml")
        found = cardiuq.load_study(tmp_path / "study.yaml").propagate(samples=100, traces=False, cores=1)
        draws = found.dataset.to_dataframe().sort_values("dosed.apd90")
        assert (draws["status"] == "ok").all()
        for _, one in draws.iloc[[0, -1]].iterrows():
            assert one["dosed.apd90"] == pytest.approx(apd90(one, channels, dose, 10), abs=0.3)
        medians[drug] = np.median(draws["dosed.apd90_change"])
    # CiPA classes the first two as of high risk, and diltiazem, which mainly blocks calcium, as of low risk.
    assert min(medians["dofetilide"], medians["bepridil"]) > 30
    assert medians["diltiazem"] < 0
