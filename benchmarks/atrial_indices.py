"""The indices of the `atrial_sensitivity` study from 400 runs, against a direct estimate from 491,520.

python benchmarks/atrial_indices.py [--seeds 3] [--rounds N]

Each figure is the largest difference over all first-order and total indices, and over the seeds.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

import cardiuq


def indices(study, **settings):
    return study.sensitivity(traces=False, **settings).dataset[["first_order", "total"]].to_dataarray()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int)
    args = parser.parse_args()
    study = cardiuq.load_study("atrial_sensitivity")
    direct = indices(study, emulator="none", runs=491_520, rounds=1)
    rounds = {"rounds": args.rounds} if args.rounds else {}
    table = {}
    for emulator in ("pce", "gp"):
        seeded = (
            replace(study, settings=study.settings.model_copy(update={"seed": 1 + k}))
            for k in range(args.seeds)
        )
        errors = [abs(indices(each, emulator=emulator, **rounds) - direct) for each in seeded]
        table[emulator] = np.max(errors, axis=(0, 1, 3))
    print(pd.DataFrame(table, direct.output).round(3))


if __name__ == "__main__":
    main()
