"""Drug block, and parameters that protocols name, on a model whose action potential has a closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cardiuq

# A pulse lifts V, which then decays at the rate g / 50.
MODEL = """[[model]]\nc.V = -80\n[c]\nt = 0 bind time\npace = 0 bind pace\ng = 1
dot(V) = 200 * pace - g * (V + 80) / 50\n[[protocol]]\n1 0 0.5 1000 0\n"""
STUDY = """\
simulator:
  model: leak.mmt
  protocols:
    dosed: {cycle_length: 2000, beats: 1, drug: {concentration: 30, blocks: {c.g: {ic50: half, hill: slope}}}}
    scaled: {cycle_length: 2000, beats: 1, scales: {c.g: factor}}
parameters:
  g: {scales: c.g, prior: uniform, low: 0.5, high: 2}
  half: {prior: loguniform, low: 10, high: 90}
  slope: {prior: uniform, low: 0.5, high: 1.5}
  factor: {prior: uniform, low: 1, high: 3}
outputs: [dosed.width90, scaled.width90]
"""


def load(folder, old="", new=""):
    (folder / "leak.mmt").write_text(MODEL)
    (folder / "study.yaml").write_text(STUDY.replace(old, new))
    return cardiuq.load_study(folder / "study.yaml")


def width90(g):
    """The decay to a tenth, and the last nine tenths of the pulse."""
    return 50 * np.log(10) / g + 0.45


def test_a_hill_curve_and_a_named_parameter_act_in_their_own_protocol(tmp_path):
    study = load(tmp_path)
    g, half, slope, factor = points = np.array([[1, 2, 0.7], [30, 10, 1e12], [1, 1.5, 9], [1, 2, 3]])
    runs = study.simulate(dict(zip(study.space.names, points, strict=True)))
    assert_allclose(runs["dosed.width90"], width90(g * half**slope / (half**slope + 30**slope)), atol=0.05)
    assert_allclose(runs["scaled.width90"], width90(g * factor), atol=0.05)
    assert_allclose(study.simulator.baseline, [1, 30, 1, 2])
    assert study.simulate({"g": 1, "half": -60, "slope": 1, "factor": 1}).status != "ok"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ic50: half", "ic50: hlaf", r"line 4, .*c\.g\.ic50: There is no parameter 'hlaf'. Did you mean"),
        ("blocks: {c.g:", "blocks: {c.gg:", r"drug\.blocks\.c\.gg: .* has no constant"),
        ("concentration: 30", "concentration: -1", r"line 4, .*drug\.concentration: .*greater than"),
        ("uniform, low: 0.5, high: 1.5", "normal, mean: 1, sd: 0.1", "line 9, .*hill cannot be negative"),
        ("{c.g: factor}", "{c.g: 2}", "line 10, parameters.factor: Give exactly one of"),
    ],
)
def test_mistakes_are_located(tmp_path, old, new, message):
    with pytest.raises(cardiuq.InputError, match=message):
        load(tmp_path, old, new)
