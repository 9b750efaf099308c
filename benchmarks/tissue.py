"""Tissue speed per core beside Finitewave, on a real atrium, and at ten million nodes.

python benchmarks/tissue.py peer PYTHON [--only WORD]   PYTHON is an interpreter with finitewave==0.9.3
python benchmarks/tissue.py atrium MESH                 a surface mesh with fibres
python benchmarks/tissue.py memory [MODEL]

Times are CPU times on one core. They leave out compiling for both sides, and setting up for Finitewave alone.
Finitewave does the same work in every step, so its time is scaled up from a stretch of the run; it records
nothing, while cardiuq records every activation and repolarisation. cardiuq chooses its own step. Finitewave
has the longest round step that is stable and draws no warning from it.

Errors are the largest over a cable with the case's spacing, against the same code at a finer step. For
re-entry they are those of the third beat at about the spiral's period. Finitewave's errors fall in proportion
to its step, which gives the ratio at equal accuracy.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from tissue_cases import sheet, slab

from cardiuq.cell.library import load_model
from cardiuq.geometry.build import build_geometry
from cardiuq.geometry.settings import GeometrySettings
from cardiuq.tissue.domain import Diffusivity, Surface
from cardiuq.tissue.solver import Recording, Stimulus, Tissue

MS, BO = "mitchell_schaeffer2003", "bueno_orovio2008"
# Each pair makes the two codes solve the same equations.
SAME_MS, SAME_BO = ({"membrane.h": 1.0}, {}), ({"isi.theta_close": 0.13}, {})
SHORT_MS = {"membrane.h": 1.0, "membrane.tau_close": 80.0}, {"tau_close": 80.0}
SHORT_BO = {"isi.theta_close": 0.13, "isi.tau_w_plus": 60.0}, {"tau_w_p": 60.0}
# Each case, Finitewave's step, and the period of its spiral.
CASES = {
    "Slab, ten Tusscher, dx 0.2": (slab(0.2), 0.05, None),
    "Sheet, Mitchell-Schaeffer, one beat": (sheet(MS, 600, None, *SAME_MS), 0.1, None),
    "Sheet, Mitchell-Schaeffer, re-entry": (sheet(MS, 2000, 270, *SHORT_MS), 0.1, 190),
    "Sheet, Bueno-Orovio, one beat": (sheet(BO, 450, None, *SAME_BO), 0.1, None),
    "Sheet, Bueno-Orovio, re-entry": (sheet(BO, 2000, 190, *SHORT_BO), 0.1, 170),
}
PEER_NODE_STEPS = {"tentusscher2006": 1e6, MS: 2e7, BO: 6e6}


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def solve(case, **options):
    tissue = case.start(**options)
    assert tissue.run(case.duration) == "ok"
    return tissue


def last_beat(tissue):
    beats = tissue.beats()
    return np.array([beats.activation_ms[:, -1], beats.repolarisation_ms[:, -1]])


def errors(times, exact):
    """Return the largest errors of activation time and of APD."""
    activation, repolarisation = times - exact
    return np.array([np.abs(activation).max(), np.abs(repolarisation - activation).max()])


def accuracy(case, dt, period, ask):
    """Return each side's errors, and how far apart the two converge."""
    start, duration, amplitude, corner = case.stimuli[0]
    starts = [start] if period is None else [start, 1.2 * period, 2.2 * period]
    stimuli = [(round(at), duration, amplitude, corner[:1]) for at in starts]
    cable = replace(case, shape=(101,), across=None, stimuli=stimuli, duration=starts[-1] + 400)
    ours, exact = (last_beat(solve(cable, refine=refine)) for refine in (1, 8))
    theirs, fine, finer = (np.array(ask(cable, dt=dt / refine)) for refine in (1, 4, 8))
    return errors(ours, exact), errors(theirs, 2 * finer - fine), errors(2 * finer - fine, exact)


def compare(case, dt, period, ask):
    case.start().run(1)
    timed_ms = dt * PEER_NODE_STEPS[case.model] / np.prod(case.shape)
    before = ask(case, dt=dt, timed_ms=timed_ms)
    seconds, tissue = timed(lambda: solve(case))
    theirs = min(before, ask(case, dt=dt, timed_ms=timed_ms)) * case.duration
    if period:
        assert np.nanmax(tissue.beats().activation_ms) > case.duration - 1, "The spiral ended."
    own, other, apart = accuracy(case, dt, period, ask)
    assert (own <= other).all(), f"Errors of {own} ms are above Finitewave's {other}."
    pairs = " | ".join(f"{each[0]:.2f}, {each[1]:.2f}" for each in (own, other, apart))
    ratios = f"{theirs / seconds:.0f} | {theirs / seconds * (other / own).max():,.0f}"
    return f"{case.duration} | {seconds:.2f} | {theirs:.0f} | {ratios} | {tissue.dt_ms:.3f}, {dt} | {pairs}"


def peer(args):
    script, threads = Path(__file__).with_name("finitewave_peer.py"), {"NUMBA_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([args.python, script], env=os.environ | threads, **pipes) as process:

        def ask(case, **job):
            print(json.dumps(asdict(case) | job), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        print(
            "| Case | ms | cardiuq, s | Finitewave, s | Ratio | At equal accuracy | Steps, ms "
            "| Errors of LAT and APD, ms | Finitewave's | Between the limits |\n|---|" + "--:|" * 9
        )
        for name, (case, dt, period) in CASES.items():
            if args.only in name:
                print(f"| {name} | {compare(case, dt, period, ask)} |", flush=True)


def atrium(args):
    mesh = build_geometry(GeometrySettings(mesh=str(args.mesh)), Path())
    site = np.flatnonzero(np.linalg.norm(mesh.points - mesh.points[0], axis=1) < 3)
    print(f"{mesh.n_nodes:,} nodes; 0.3 and 0.075 mm^2/ms; a beat of 600 ms.\n")
    print("| Model | Set-up, s | Run, s | Step, ms | Last activation, ms |\n|---|--:|--:|--:|--:|")
    for name in ("corrado2016", "courtemanche1998"):
        model = load_model(name)

        def start(model=model):
            surface, diffusivity = Surface(mesh.points, mesh.triangles), Diffusivity(0.3, 0.075, mesh.fibres)
            return Tissue(
                model, surface, diffusivity, recording=Recording(model.range.excited, model.range.resting)
            )

        start().run(1)
        set_up, tissue = timed(start)
        tissue.stimulate(Stimulus(site, 0, 2, 0.4 * model.range.span))
        seconds, status = timed(lambda tissue=tissue: tissue.run(600))
        assert status == "ok"
        last = tissue.beats().activation_ms[:, 0].max()
        print(f"| {name} | {set_up:.2f} | {seconds:.2f} | {tissue.dt_ms:.4f} | {last:.1f} |", flush=True)


def memory(args):
    span = load_model(args.model).range.span
    small = replace(slab(0.2), model=args.model, stimuli=[(0, 2, 0.357 * span, [8] * 3)], duration=5)
    solve(small)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    large = replace(small, shape=(250, 200, 200))
    set_up, tissue = timed(large.start)
    seconds, _ = timed(lambda: tissue.run(large.duration))
    n_nodes, unit = np.prod(large.shape), 1 if os.uname().sysname == "Darwin" else 1024
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * unit / n_nodes
    each_ms = 1e9 * seconds / tissue.time_ms / n_nodes
    print(
        f"{args.model}, {n_nodes:,} nodes: {peak:.0f} bytes a node at the peak; set-up {set_up:.1f} s;",
        end=" ",
    )
    print(f"{each_ms:.0f} ns a node for each ms.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers()
    each = {work: commands.add_parser(work.__name__) for work in (peer, atrium, memory)}
    each[peer].add_argument("python")
    each[peer].add_argument("--only", default="")
    each[atrium].add_argument("mesh", type=Path)
    each[memory].add_argument("model", nargs="?", default="tentusscher2006")
    for work, command in each.items():
        command.set_defaults(work=work)
    args = parser.parse_args(sys.argv[1:] or ["memory"])
    args.work(args)


if __name__ == "__main__":
    main()
