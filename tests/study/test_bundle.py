from pathlib import Path

from cardiuq.study.bundle import copy_profile, find_profile


def test_a_folder_of_logs_called_slurm_does_not_hide_the_shipped_profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm" / "job.out").touch()
    assert (Path(find_profile("slurm")) / "config.yaml").is_file()

    copy_profile("slurm")
    assert find_profile("slurm") == "slurm"
