from pathlib import Path

import pytest

from cardiuq import load_study
from cardiuq.study.bundle import copy_profile, find_profile


def test_a_folder_of_logs_called_slurm_does_not_hide_the_shipped_profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm" / "job.out").touch()
    assert (Path(find_profile("slurm")) / "config.yaml").is_file()

    copy_profile("slurm")
    assert find_profile("slurm") == "slurm"


@pytest.mark.parametrize(
    "name", ["ventricular_posterior", "external", "discrepancy", "identifiability", "population"]
)
def test_a_copied_study_has_all_that_it_needs(tmp_path, command, name):
    command("example", name, "-o", tmp_path)
    assert load_study(tmp_path / f"{name}.yaml").settings == load_study(name).settings


def test_an_edited_copy_is_not_overwritten(tmp_path, command):
    (tmp_path / "ventricular_observations.csv").write_text("mine")
    assert "already exists" in command("example", "ventricular", "-o", tmp_path, status=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert "Did you mean 'herg'" in command("example", "hERG", status=2)
