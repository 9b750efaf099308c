"""Fitting the hERG model to a real sine-wave recording, beside PINTS's CMA-ES on Myokit.

python benchmarks/herg.py FOLDER [--starts 20] [--peer-starts 1]

FOLDER holds the recordings of Beattie et al. (2018). Needs `pip install pints` and SUNDIALS. Both start from
random points that keep the rates within bounds, search in the same transformed coordinates, and time a
whole start on one core. PINTS and Myokit are set up as by Clerx et al. (2019): a tolerance of 1e-8, and an
end after 200 generations without a gain of 1e-11. The second ratio stops PINTS's clock as soon as it is
within 0.01% of its final error, which it could not know by itself.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import myokit
import numpy as np
import pints

import cardiuq
from cardiuq.clamp.current import BUILT_IN

CELLS = {1: (16713003, -88.327, 0.007527), 5: (16713110, -88.357, 0.007302)}


def load(folder, cell):
    number, reversal, _ = CELLS[cell]
    recording = {"file": str(next(folder.resolve().glob(f"sine_wave_{number}*.mat"))), "dt": 0.1}
    protocols = {"sine": {"preset": "sine_wave", "recording": recording}}
    content = {
        "simulator": {
            "kind": "clamp",
            "model": "beattie2018",
            "sets": {"ikr.EK": reversal},
            "protocols": protocols,
        },
        "parameters": {f"p{k}": {"sets": f"ikr.p{k}"} for k in range(1, 10)},
    }
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "study.yaml")).write_text(json.dumps(content))
        return cardiuq.load_study(path)


class PeerError(pints.ErrorMeasure):
    def __init__(self, study):
        self.space, self.tracer, self.history = study.space, study.simulator.tracers["sine"], []
        model, protocol = myokit.load_model(BUILT_IN["beattie2018"]), myokit.Protocol()
        for piece in self.tracer.commands[0].pieces:
            protocol.add_step(piece.corners[1, 0], piece.end_ms - piece.start_ms)
        pace = model.get("engine").add_variable("pace")
        pace.set_rhs(0)
        pace.set_binding("pace")
        waves = " + ".join(
            f"{size} * sin({omega} * (engine.time - 2500.1))"
            for size, omega in ((54, 0.007), (26, 0.037), (10, 0.19))
        )
        model.get("membrane.V").set_rhs(f"if(engine.pace == -30, -30 + {waves}, engine.pace)")
        self.simulation = myokit.Simulation(model, protocol)
        self.simulation.set_tolerance(1e-8, 1e-8)

    def n_parameters(self):
        return 9

    def allows(self, x):
        points = self.space.from_scaled(np.array([x]))
        return self.space.contains(points)[0] and self.tracer.rig.allows(points)[0]

    def __call__(self, x):
        if not self.allows(x):
            return np.inf
        p, recorded = self.space.from_scaled(np.array([x]))[0], self.tracer.recorded
        k = p[:8:2] * np.exp(-80 * p[1:8:2] * [1, -1, 1, -1])
        self.simulation.reset()
        self.simulation.set_state([k[0] / (k[0] + k[1]), k[3] / (k[2] + k[3])])
        for index, value in enumerate(p, start=1):
            self.simulation.set_constant(f"ikr.p{index}", value)
        try:
            log = self.simulation.run(8000, log=["ikr.IKr"], log_times=self.tracer.time_ms)
        except myokit.SimulationError:
            return np.inf
        seen = recorded.values[recorded.kept]
        error = np.sqrt(np.mean((np.asarray(log["ikr.IKr"])[recorded.kept] - seen) ** 2)) / np.ptp(seen)
        self.history.append((time.process_time(), error))
        return error


def peer_start(study, seed):
    """Return the error, the seconds, and the seconds until it was nearly reached."""
    np.random.seed(seed)  # noqa: NPY002  (PINTS draws from the global generator)
    error, rng = PeerError(study), np.random.default_rng(seed)
    start = next(x for x in study.space.to_scaled(study.space.sample(10_000, rng)) if error.allows(x))
    search = pints.OptimisationController(error, start, 0.15, method=pints.CMAES)
    search.set_log_to_screen(False)
    began = time.process_time()
    best = search.run()[1]
    return (
        best,
        time.process_time() - began,
        next(at for at, each in error.history if each < 1.0001 * best) - began,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--starts", type=int, default=20)
    parser.add_argument("--peer-starts", type=int, default=1)
    args = parser.parse_args()
    if args.folder is None:
        return print("This needs the folder of recordings.")
    for cell, (_, _, published) in CELLS.items():
        study = load(args.folder, cell)
        study.simulate()
        began = time.process_time()
        found = study.calibrate(
            method="optimise", optimise={"starts": args.starts, "objective": "likelihood"}, cores=1
        )
        seconds = (time.process_time() - began) / args.starts
        errors = study.simulator.run(found.groups["optima"]["point"].values)["error"]
        reached = np.mean(np.abs(errors / published - 1) < 1e-3)
        print(
            f"Cell {cell}: error {errors.min():.6f} in {reached:.0%} of starts, {seconds:.2f} s each.",
            flush=True,
        )
    for seed in range(args.peer_starts):
        best, whole, nearly = peer_start(study, seed + 1)
        print(
            f"PINTS on cell {cell}: error {best:.6f} in {whole:.0f} s. Ratios {whole / seconds:.0f} and "
            f"{nearly / seconds:.0f}."
        )


if __name__ == "__main__":
    main()
