"""Which files an edit makes stale."""

import shutil
from pathlib import Path

import pytest

import cardiuq.cell
from cardiuq.core.errors import InputError
from cardiuq.study.plan import load_plan

SCOPES = ("first_wave", "waves", "ending", "report")
STUDY = """\
seed: 1
simulator: {kind: cell, model: cell.mmt, protocols: {paced: {cycle_length: 1000, beats: 2}}}
parameters:
  g: {scales: ik.gK, prior: uniform, low: 0.5, high: 2}
observations:
  apd90: {value: 300, sd: 5}
history_matching: {max_waves: 3, threshold: 3}
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "first_stale", "same_simulator"),
    [
        ("study.yaml", "seed: 1", "seed: 1  # A remark", None, True),
        ("study.yaml", "beats: 2", "beats: 3", "first_wave", False),
        ("cell.mmt", "0.282", "0.283", "first_wave", False),
        ("study.yaml", "seed: 1", "seed: 2", "first_wave", True),
        ("study.yaml", "high: 2", "high: 3", "first_wave", True),
        ("study.yaml", "value: 300", "value: 310", "waves", True),
        ("study.yaml", "threshold: 3", "threshold: 4", "waves", True),
        ("study.yaml", "max_waves: 3", "max_waves: 4", "ending", True),
    ],
)
def test_an_edit_makes_stale_what_it_affects(tmp_path, file, old, new, first_stale, same_simulator):
    shutil.copy(Path(cardiuq.cell.__file__).parent / "models/luo_rudy1991.mmt", tmp_path / "cell.mmt")
    (tmp_path / "study.yaml").write_text(STUDY)
    before = load_plan(tmp_path / "study.yaml", tmp_path / "out").spec
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    after = load_plan(tmp_path / "study.yaml", tmp_path / "out").spec
    stale = tuple(scope for scope in SCOPES if after.keys[scope] != before.keys[scope])
    assert stale == (SCOPES[SCOPES.index(first_stale) :] if first_stale else ())
    assert (after.fingerprint == before.fingerprint) == same_simulator


def test_a_folder_of_the_users_own_figures_is_not_taken_over(project):
    (project.folder / "figures").mkdir()
    with pytest.raises(InputError, match="holds figures, which a study would replace"):
        load_plan(project.folder / "study.yaml", project.folder)
