"""Posteriors under the `herg_design` study's optimised protocol and its conventional one, at fresh truths.

python benchmarks/protocols.py [--truths 4]

Each truth is a draw from the prior that the design never saw. Its made-up recording is calibrated by mcmc.
A width is the geometric mean of the posterior's sds along its principal axes, in log parameters.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

import cardiuq


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--truths", type=int, default=4)
    study = cardiuq.load_study("herg_design")
    content = study.settings.model_dump(mode="json", include={"simulator", "parameters"}, exclude_none=True)
    protocols = [
        content["simulator"]["protocols"]["conventional"],
        study.protocol_design().summary["optimised"],
    ]
    print("| Conventional width | Optimised | Ratio | Converged |\n|--:|--:|--:|---|")
    for point in study.space.sample(parser.parse_args().truths, np.random.default_rng(99)):
        recording, fits = {"sd": 0.025, "truth": dict(zip(study.space.names, point, strict=True))}, []
        for protocol in protocols:
            content["simulator"]["protocols"] = {"p": protocol | {"recording": recording}}
            with tempfile.TemporaryDirectory() as scratch:
                (path := Path(scratch, "study.yaml")).write_text(json.dumps(content))
                fits.append(cardiuq.load_study(path).calibrate())
        plain, designed = (np.linalg.det(np.cov(np.log(fit.draws()).T)) ** (0.5 / len(point)) for fit in fits)
        converged = all(fit.summary["converged"] for fit in fits)
        print(f"| {plain:.2g} | {designed:.2g} | {designed / plain:.2f} | {converged} |", flush=True)


if __name__ == "__main__":
    main()
