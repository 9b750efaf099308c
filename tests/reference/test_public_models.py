"""Every public model against Myokit's CVODES, and first beats against Chaste's published table."""

import csv
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cardiuq.cell.library import built_in_models, load_model
from cardiuq.cell.settings import CellSettings, Target
from cardiuq.cell.simulator import CellSimulator

sys.path.append(str(Path(__file__).parents[2] / "scripts"))
from cvodes import TIGHT, Cvodes, crossing

pytestmark = pytest.mark.filterwarnings("ignore:CVODES")
NO_STIMULUS = {"amplitude": 0, "duration": 1}
# This file divides a current density by the capacitance again, which makes its stimulus 5.6e10 mV/ms.
BROKEN_STIMULUS = {
    "paci_hyttinen_aaltosetala_severi_ventricularVersion.cellml": {"stim_mode.stim_flag": 9.87109e-11}
}
# CVODES stalls at 1e-9 on these files' calcium release, which switches on a threshold.
LOOSER = {
    f"{name}.cellml": {"abs_tol": 1e-8, "rel_tol": 1e-6} for name in ("clancy_rudy_2002", "faber_rudy_2000")
}
# This one drives its calcium to 1e-213 in the second beat, where CVODES stops.
ONE_BEAT_ONLY = "clancy_rudy_2002.cellml"
# This one has a stimulus, but oscillates by itself in between.
OSCILLATOR = "fitzhugh_1961.cellml"


def pytest_generate_tests(metafunc):
    if "path" in metafunc.fixturenames:
        folder = metafunc.config.getoption("--shared") / "data" / "models"
        paths = sorted([*folder.glob("*/*.cellml"), *folder.glob("*/*.mmt")])
        metafunc.parametrize(
            "path", [path.resolve() for path in paths], ids=lambda path: path.name, scope="module"
        )


@pytest.fixture(autouse=True)
def _quick_compiler(monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O1 -g0")


@lru_cache(maxsize=1)
def compiled(path, voltage):
    """Compiling takes most of the time, and a model's tests follow one another."""
    return Cvodes(path, voltage)


def simulate(path, protocol, scaled=(), points=((),)):
    protocol = protocol | {"sets": BROKEN_STIMULUS.get(path.name, {})}
    targets = {name: Target("scales", (name,)) for name in scaled}
    return CellSimulator(CellSettings(model=str(path), protocols={"p": protocol}), targets).run(
        np.array(points)
    )


def test_the_voltage_is_found_and_its_third_beat_matches_myokit(shared, path):
    with (shared / "data/models/myokit_load_report.csv").open() as file:
        listed = {Path(row["file"]).name: row["voltage"] for row in csv.DictReader(file)}
    model = load_model(str(path))
    voltage = model.voltage.variable
    assert listed[path.name] in (voltage, "")
    beats, traces = 1 if path.name == ONE_BEAT_ONLY else 3, {"variables": [voltage], "dt": 0.5}
    protocol = {"times": [0, 1000, 2000][:beats], "traces": traces} | (
        {} if model.stimulus_rate() else {"stimulus": NO_STIMULUS}
    )

    trace = simulate(path, protocol).traces[voltage]

    peer = compiled(path, voltage)
    peer.pace()
    peer.lead_in(BROKEN_STIMULUS.get(path.name, {}), beats, LOOSER.get(path.name, TIGHT))
    expected = peer.trace(trace.time_ms[:-1])
    # Within 0.2% of the range, or else within the distance that the trace moves in a small shift of time:
    # 0.1 ms after a stimulus, or one part in 2,000 of the time since the start for a pacemaker.
    shift = 0.1 if model.stimulus_rate() and path.name != OSCILLATOR else 1.5
    slope = np.abs(np.gradient(expected, 0.5))
    allowed = 0.002 * np.ptp(expected) + shift * np.max([np.roll(slope, i) for i in range(-2, 3)], axis=0)
    assert (np.abs(trace.values[0, :-1] - expected) <= allowed).all()


def chaste_biomarkers(time, v):
    """Return the first action potential's APD90 and peak, measured from the lowest voltage before it."""
    middle = v.max() - 0.4 * np.ptp(v)
    up = crossing(time, v, middle)
    peak = v[: np.searchsorted(time, crossing(time[time > up], -v[time > up], -middle))].argmax()
    level = v[peak] - 0.9 * np.ptp(v[: peak + 1])
    trough = v[: peak + 1].argmin()
    start = crossing(time[trough:], v[trough:], level)
    return np.array([crossing(time[peak:], -v[peak:], -level) - start, v[peak]])


def test_the_first_beat_agrees_with_chaste_where_myokits_does(shared, path):
    with (shared / "data/models/reference/chaste_ap_summary.csv").open() as file:
        row = next((row for row in csv.DictReader(file) if row["model"] == path.stem), None)
    if row is None:
        pytest.skip("not in Chaste's table")
    published = np.array([float(row["APD90"]), float(row["V_max"])])
    model = load_model(str(path))
    voltage, paced = model.voltage.variable, model.stimulus_rate() != 0
    starts = [
        model.values[name] for name in model.stimulus.timing if name.lower().endswith(("start", "offset"))
    ]
    offset = round(starts[0] * model.time_unit_ms, 6) if starts and paced else 0.0
    length = min(model.stimulus.pulse.period, 1000) if paced else 1000
    protocol = {"times": [offset], "duration": offset + length, "traces": {"variables": [voltage], "dt": 0.1}}

    trace = simulate(path, protocol | ({} if paced else {"stimulus": NO_STIMULUS})).traces[voltage]

    time, ours = trace.time_ms[:-1], trace.values[0, :-1]
    peer = compiled(path, voltage)
    peer.pace(offset + 2 * length, offset)
    peer.lead_in(BROKEN_STIMULUS.get(path.name, {}), 1, LOOSER.get(path.name, TIGHT))
    theirs = peer.trace(offset + time)
    if not np.allclose(chaste_biomarkers(time, theirs), published, rtol=0, atol=0.05):
        pytest.skip("Myokit's first beat, measured so, is not the table's")
    assert_allclose(chaste_biomarkers(time, ours), published, rtol=0, atol=0.1)


@pytest.mark.parametrize(("beats", "n_runs"), [(20, 12), (1000, 1)])
@pytest.mark.parametrize("name", [name for name, (_, variant) in built_in_models().items() if not variant])
def test_biomarkers_match_cvodes_over_random_conductances(name, beats, n_runs):
    file, _ = built_in_models()[name]
    peer = compiled(file, "membrane.V")
    published = peer.conductances()
    points = 2 ** np.random.default_rng(beats).uniform(-1, 1, (4 * n_runs, len(published)))

    runs = simulate(file, {"cycle_length": 1000, "beats": beats}, published, points)

    assert runs.ok.sum() >= n_runs
    for row in np.flatnonzero(runs.ok)[:n_runs]:
        exact = peer.last_beat(
            dict(zip(published, points[row] * list(published.values()), strict=True)), beats
        )
        assert runs["apd90"][row] == pytest.approx(exact["apd90"], abs=0.1)
        assert runs["apd50"][row] == pytest.approx(exact["apd50"], abs=0.1)
        height = exact["v_peak"] - exact["v_rest"]
        assert runs["v_peak"][row] == pytest.approx(exact["v_peak"], abs=1e-3 * height)
        assert runs["v_rest"][row] == pytest.approx(exact["v_rest"], abs=1e-3 * height)
        # The reference is a difference over 0.002 ms, which cuts the corner where a stimulus ends.
        assert runs["dvdt_max"][row] == pytest.approx(exact["dvdt_max"], rel=0.015)
