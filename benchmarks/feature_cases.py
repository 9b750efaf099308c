"""The inputs of features.py. Each function writes them, for a size, and returns what each interface runs."""

import json
from pathlib import Path

import numpy as np

from cardiuq.core.tables import write_table
from cardiuq.geometry.atrium import generated_atrium

FEATURES = {}
RNG = np.random.default_rng(2027)
WIDE = {"prior": "loguniform", "low": 0.7, "high": 1.4}
CONDUCTANCES = {"gNa": "ina.gNa", "gsi": "isi.gsi", "gK": "ik.gK", "gK1": "ik1.gK1"}
CELL = {
    "simulator": {"model": "luo_rudy1991", "protocols": {"p": {"cycle_length": 800, "beats": 3}}},
    "parameters": {name: {"scales": constant, **WIDE} for name, constant in CONDUCTANCES.items()},
    "observations": {"apd50": {"value": 270, "sd": 5}, "apd90": {"value": 345, "sd": 5}},
}
RATES = {f"p{number}": {"scales": f"ikr.p{number}", **WIDE} for number in (1, 3, 5, 9)}
FUNCTION = {
    "simulator": {"kind": "python", "function": "model.py:simulate"},
    "parameters": {"a": WIDE, "b": WIDE},
}


def feature(unit, small, large):
    def register(function):
        FEATURES[function.__name__] = function, unit, (small, large)
        return function

    return register


def study(call, base=CELL, **sections):
    Path("model.py").write_text(
        "def simulate(x):\n    return {'y': x['a'] * x['b'] ** 2, 'z': x['a'] - x['b']}\n"
    )
    Path("study.yaml").write_text(json.dumps(base | sections))
    python = f"import cardiuq, pandas; study = cardiuq.load_study('study.yaml'); study.{call}"
    return {"Workflow": "run study.yaml --cores 1", "Python": python}


def runs(n, base):
    write_table("points.csv", {name: RNG.uniform(0.7, 1.4, n) for name in base["parameters"]})
    found = study("simulate(pandas.read_csv('points.csv'), cores=1)", base, propagation={"samples": n})
    return found | {"CLI": "simulate study.yaml points.csv -o runs.nc --cores 1"}


def clamp(ms, **keys):
    steps = [{"voltage": voltage, "duration": ms / 4} for voltage in (-80, 30, -110, -30)]
    protocols = {"p": {"segments": steps, "dt": 0.5, **keys}}
    return {
        "simulator": {"kind": "clamp", "model": "beattie2018", "protocols": protocols},
        "parameters": RATES,
    }


def measured(n):
    return {"y": RNG.normal(1.05, 0.1, n).tolist(), "z": RNG.normal(0, 0.08, n).tolist()}


@feature("runs", 100, 100_000)
def cells(n):
    return runs(n, CELL)


@feature("runs", 100, 100_000)
def voltage_clamp(n):
    return runs(n, clamp(1000))


@feature("runs", 10, 400)
def program(n):
    command = ["awk", "-v", "a={{a}}", 'BEGIN { printf "{\\"y\\": %g}", a }']
    simulator = {"kind": "command", "command": command, "results": "stdout"}
    return runs(n, {"simulator": simulator, "parameters": {"a": WIDE}, "outputs": ["y"]})


@feature("nodes", 2_500, 600_000)
def tissue(n):
    geometry = {"box": [0.25 * n**0.5] * 2, "dx": 0.25}
    simulator = {"kind": "tissue", "model": "corrado2016", "geometry": geometry, "diffusivity": 0.2}
    found = study("simulate()", {"simulator": simulator, "outputs": ["activation_time"]})
    return found | {"CLI": "simulate study.yaml -o runs.nc"}


@feature("runs a wave", 30, 1500)
def history_matching(n):
    return study("history_match(cores=1)", history_matching={"runs_per_wave": n, "max_waves": 2})


@feature("runs", 40, 4000)
def sensitivity(n):
    return study("sensitivity(cores=1)", sensitivity={"runs": n})


@feature("samples", 1000, 100_000)
def emulated_propagation(n):
    return study("propagate(cores=1)", propagation={"samples": n, "emulator": "auto", "runs": 200})


@feature("effective draws", 200, 20_000)
def mcmc(n):
    return study("calibrate(cores=1)", calibration={"mcmc": {"ess": n}})


@feature("draws", 100, 10_000)
def kalman_and_prediction(n):
    calibration = {"method": "eki", "eki": {"members": n}, "predictive_draws": n}
    prediction = {"protocols": {"fast": {"cycle_length": 600, "beats": 3}}, "outputs": ["apd90"]}
    return study("predict(study.calibrate(cores=1), cores=1)", calibration=calibration, prediction=prediction)


@feature("members", 20, 2000)
def population(n):
    return study("population(cores=1)", FUNCTION, population={"cells": measured(40), "size": n})


@feature("cells", 5, 300)
def hierarchical(n):
    section = {"cells": measured(n), "sd": {"y": 0.05, "z": 0.05}}
    return study("hierarchical(cores=1)", FUNCTION, hierarchical=section)


@feature("beats", 5, 500)
def assimilation(n):
    section = {"beats": measured(n), "sd": {"y": 0.1, "z": 0.1}, "drift": {"a": 0.1}}
    return study("assimilation(cores=1)", FUNCTION, assimilation=section)


@feature("ms", 800, 80_000)
def identifiability(n):
    section = {"starts": 4, "truths": 0}
    return study("identifiability(cores=1)", clamp(n, recording={"sd": 0.02}), identifiability=section)


@feature("draws", 2, 160)
def protocol_design(n):
    section = {"sd": 0.02, "draws": n, "optimise": {"like": "p", "steps": 4, "trials": 100}}
    return study("protocol_design()", clamp(1000), protocol_design=section)


@feature("nodes", 2_000, 600_000)
def activation_map(n):
    mesh = generated_atrium(7, min(n, 37_500))
    mesh = mesh.refined().refined() if n > mesh.n_nodes * 2 else mesh
    np.savez("mesh.npz", points=mesh.points, triangles=mesh.triangles)
    sites = RNG.choice(mesh.points, 100, replace=False)
    write_table(
        "sites.csv", dict(zip("xyz", sites.T, strict=True)) | {"lat": np.linalg.norm(sites - 30, axis=1)}
    )
    python = (
        "import numpy; from cardiuq.fields.activation import fit_activation; "
        "from cardiuq.geometry.mesh_files import read_mesh; "
        "t = numpy.loadtxt('sites.csv', delimiter=',', skiprows=1); "
        "found = fit_activation(read_mesh('mesh.npz'), t[:, :3], t[:, 3]); found.mean(), found.sd()"
    )
    return {"CLI": "activation mesh.npz sites.csv -o map.nc", "Python": python}


@feature("recordings", 3, 600)
def biomarkers(n):
    times = np.arange(0, 600, 0.1)
    beats = (
        np.interp(times, [20, 21, end - 60, end], [-85, 35, -5, -85]) for end in RNG.uniform(250, 350, n)
    )
    write_table("cells.csv", {"time (ms)": times} | {f"c{i}": each.round(2) for i, each in enumerate(beats)})
    python = (
        "from pathlib import Path; from cardiuq.cell.observe import summarise; "
        "from cardiuq.cell.recordings import read_recordings; "
        "summarise(read_recordings(Path('cells.csv')), ['apd90'])"
    )
    return {"CLI": "biomarkers cells.csv -o observations.csv", "Python": python}


@feature("doses", 8, 200)
def hill_curve(n):
    doses = np.geomspace(1, 1000, n)
    write_table("doses.csv", {"dose": doses, "block": doses / (doses + 40) + RNG.normal(0, 0.04, n)})
    return {"CLI": "hill doses.csv -o samples.csv"}


@feature("points", 100, 1_000_000)
def scoring(n):
    """The folder above holds a finished history match."""
    write_table("points.csv", {name: RNG.uniform(0.7, 1.4, n) for name in CONDUCTANCES})
    python = "import cardiuq, pandas; results = cardiuq.open_results('../matched'); "
    python += "results.implausibility(pandas.read_csv('points.csv'))"
    return {"CLI": "implausibility ../matched points.csv -o scores.csv", "Python": python}
