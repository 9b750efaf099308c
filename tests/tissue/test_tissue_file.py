"""A tissue's study file: what `check` says, what is refused, and what makes runs stale."""

import json
import re

import numpy as np
import pytest

import cardiuq
from cardiuq.study.check import check_study

SIMULATOR = {
    "kind": "tissue",
    "model": "corrado2016",
    "geometry": {"box": [10], "dx": 0.25},
    "diffusivity": 0.1,
    "probes": {"far": [9]},
}


def write(folder, outputs=None, **simulator):
    content = {"simulator": SIMULATOR | simulator, "outputs": outputs}
    (path := folder / "study.yaml").write_text(json.dumps(content, indent=1))
    return path


def test_check_shows_the_steps_and_each_outputs_error(tmp_path):
    path = write(tmp_path, ["far.lat"], probes={"far": [8.9]})
    text, found = check_study(path, refine=True), cardiuq.load_study(path).numerical_error()
    assert "41 nodes 0.25 mm apart" in text and "The probe far is 0.1 mm from its node" in text
    value, _, _, error = map(float, re.search(r"far\.lat(.*) ms", text)[1].split())
    assert (value, error) == pytest.approx((found.value.item(), found.error.item()), rel=0.05)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"probes": {"far": [90]}}, "probes.far: This point is 80 mm from"),
        ({"scar": {"box": [[8], [10]]}}, "probes.far: This point lies in scar"),
        ({"scar": "scra", "regions": {"scar": {"box": [[3], [4]]}}}, "scar: .* Did you mean 'scar'"),
        ({"outputs": ["far.lta"]}, r"outputs\[0\]: .* Did you mean 'far.lat'"),
        ({"outputs": ["phase_singularities"]}, "There is no output"),
        ({"outputs": ["far.cv"], "probes": {"far": [0]}}, "in the stimulus site"),
        ({"electrodes": {"lead": [5]}}, "electrodes.lead: An electrode must be"),
        ({"activation_threshold": -20}, "activation_threshold: .* does not cross -20"),
        ({"sets": {"tissue.alnog": 1}}, "Did you mean 'tissue.along'"),
        ({"protocols": {"p": {"site": {"box": [[20], [30]]}}}}, "p.site: No node lies here"),
        ({"protocols": {"p": {"beats": 3}}}, "need a cycle_length"),
        ({"protocols": {"p": {"cycle_length": 0.5, "beats": 3}}}, "Give every time in ms"),
        ({"protocols": {"p": {"cycle_length": 500, "beats": 3, "duration": 900}}}, "p.duration: "),
        ({"protocols": {"p": {"cross_field": True}}}, "no width in y"),
        ({"protocols": {"p": {"s2": [300], "cross_field": True}}}, "no meaning with s2"),
        ({"geometry": {"box": [100, 100, 100], "dx": 0.01}}, "geometry.dx: This needs 1e.12 nodes"),
        ({"dt": 5}, "simulator.dt: A step of 5 ms is not stable"),
    ],
)
def test_a_mistake_is_located(tmp_path, keys, words):
    with pytest.raises(cardiuq.InputError, match=rf"study\.yaml, line \d+, .*{words}"):
        check_study(write(tmp_path, **keys))


def test_a_mistake_in_arrays_names_its_key():
    with pytest.raises(cardiuq.InputError, match=r"simulator\.geometry\.data\.wall: .* has shape \(3,\)"):
        cardiuq.tissue_study(**SIMULATOR | {"geometry": {"box": [10], "dx": 1, "data": {"wall": np.ones(3)}}})


def test_runs_go_stale_with_a_masks_voxels_and_not_with_the_ranks(tmp_path):
    def fingerprint(voxels, **keys):
        np.save(tmp_path / "mask.npy", voxels)
        path = write(tmp_path, geometry={"mask": "mask.npy", "dx": 1}, **keys)
        return cardiuq.load_study(path).simulator.fingerprint

    assert fingerprint(np.ones(10)) == fingerprint(np.ones(10), ranks=4) != fingerprint(np.ones(11))
