"""Tissue whose two ranks are on the two nodes of a real Slurm."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import cardiuq
from cardiuq.core.cache import cache_folder

ROOT = Path(__file__).parents[2]
STUDY = """\
simulator:
  kind: tissue
  model: corrado2016
  geometry: {box: [8, 4], dx: 0.5}
  diffusivity: 0.2
  ranks: 2
  min_nodes_per_rank: 1
  srun_mpi: %s
  probes: {far: [8, 4]}
  protocols: {p: {duration: 30}}
outputs: [far.lat, cv]
"""
# Each task notes its node, and then starts the rank.
SRUN = """\
#!/bin/sh
exec %s --task-prolog=%s "$@"
"""
PROLOG = """\
#!/bin/sh
echo "$SLURM_JOB_ID $SLURMD_NODENAME" >> %s
"""


@pytest.fixture
def study(project):
    study = project("study")
    study.set_profile()
    study.environment["CARDIUQ_CACHE"] = str(cache_folder())
    return study


def test_a_two_rank_job_runs_across_two_nodes_and_equals_one_process(study):
    (study.folder / "study.yaml").write_text(STUDY % "pmi2")
    expected = cardiuq.load_study(study.folder / "study.yaml").simulate(cores=1)
    srun, prolog, tasks = (study.folder / name for name in ("srun", "prolog", "tasks.txt"))
    srun.write_text(SRUN % (shutil.which("srun"), prolog))
    prolog.write_text(PROLOG % tasks)
    for script in (srun, prolog):
        script.chmod(0o755)
    study.environment["PATH"] = f"{study.folder}:{study.environment['PATH']}"

    # The pilot does the one run. Left to itself, Slurm would put both ranks on one node.
    options = ["--profile", "slurm", "--set-resources", "pilot:nodes=2", "--config", "study=study.yaml"]
    target = "results/study/baseline/runs.nc"
    study.finish(study.start("snakemake", target, "-s", ROOT / "Snakefile", *options))
    [(job, state, _, _, cpus)] = study.jobs("pilot")
    assert (state, cpus) == ("COMPLETED", "2")
    assert sorted(tasks.read_text().splitlines()) == [f"{job} n1", f"{job} n2"]
    found = study.load("baseline/runs.nc")
    assert found.status.item() == "ok"
    xr.testing.assert_equal(found[["far.lat", "cv"]], expected[["far.lat", "cv"]])


def test_ranks_that_slurm_starts_as_separate_worlds_are_refused(study):
    (study.folder / "study.yaml").write_text(STUDY % "none")
    command = shlex.join([sys.executable, "-m", "cardiuq", "simulate", "study.yaml", "-o", "runs.csv"])
    job = ["sbatch", "--wait", "--nodes=2", "--ntasks=2", "--output=job.txt", "--wrap", command]
    ended = subprocess.run(job, cwd=study.folder, env=study.environment, timeout=400, check=False)
    assert "simulator.ranks: This job should be 2 ranks" in (study.folder / "job.txt").read_text()
    assert ended.returncode == 2 and not (study.folder / "runs.csv").exists()
