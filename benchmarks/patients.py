"""Virtual patients, each with its own atrium and truth: how well is activation from an unseen site predicted?

python benchmarks/patients.py [--patients 10] [--cores 1]

Each is the shipped `atrium` study, calibrated from the prior by the ensemble Kalman method on emulators.
Errors are root mean squares over the 16 electrodes, against the truth without noise.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

import cardiuq
from cardiuq.config.document import read_study
from cardiuq.study.bundle import find_study

DRAWS = 40


def patient(number, folder):
    content = read_study(path := find_study("atrium"))
    content["simulator"]["geometry"]["atrium"] = content["synthetic"]["seed"] = content["seed"] = number
    content["simulator"]["probes"] = str(path.parent / content["simulator"]["probes"])
    for name in ("activation_map", "history_matching", "ablation"):
        del content[name]
    (folder / "patient.yaml").write_text(json.dumps(content))
    return cardiuq.load_study(folder / "patient.yaml")


def measure(study, cores):
    """Return the prior's error, the posterior's, and the share of the truth inside its 90% intervals."""
    unseen, names = study.of_section("prediction"), list(study.settings.prediction.validation)

    def simulated(points):
        runs = unseen.simulate(dict(zip(study.space.names, points.T, strict=True)), cores=cores)
        return runs[names].to_dataarray().values.T

    [truth] = simulated(np.array([[study.settings.synthetic.truth[name] for name in study.space.names]]))
    prior = simulated(study.space.sample(DRAWS, np.random.default_rng(0))).mean(axis=0)
    found = study.predict(study.calibrate(cores=cores), cores=cores).groups["draws"]
    draws = found[names].to_dataarray().values.reshape(len(names), -1)
    low, high = np.quantile(draws, [0.05, 0.95], axis=1)
    errors = [np.sqrt(np.mean((each - truth) ** 2)) for each in (prior, draws.mean(axis=1))]
    return *errors, np.mean((low <= truth) & (truth <= high))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--patients", type=int, default=10)
    parser.add_argument("--cores", type=int)
    args, rows = parser.parse_args(), []
    print("| Patient | Prior's error, ms | Calibrated | Ratio | 90% intervals cover |\n|--:|--:|--:|--:|--:|")
    for number in range(101, 101 + args.patients):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(row := measure(patient(number, Path(folder)), args.cores))
        print(
            f"| {number} | {row[0]:.1f} | {row[1]:.1f} | {row[1] / row[0]:.2f} | {row[2]:.0%} |", flush=True
        )
    prior, posterior, covered = np.mean(rows, axis=0)
    print(f"| Mean | {prior:.1f} | {posterior:.1f} | {posterior / prior:.2f} | {covered:.0%} |")


if __name__ == "__main__":
    main()
