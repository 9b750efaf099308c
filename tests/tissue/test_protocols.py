"""Pacing protocols and their outputs, against a cable that is solved here, and against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cardiuq import tissue_study
from cardiuq.tissue import waves

DX, D, DT = 0.2, 0.1, 0.05
X = DX * np.arange(101)
CABLE = {
    "model": "corrado2016",
    "geometry": {"box": [20], "dx": DX},
    "diffusivity": D,
    "probes": {"near": [5], "far": [15]},
}
FAR, SCAN = 75, range(299, 305)
TRAINS = [(0,), (0, 500), (0, 350), (0, 340, 680), *((0, interval) for interval in SCAN)]


def run(outputs, protocol=None, **keys):
    study = tissue_study(**CABLE | keys, protocols={"p": protocol or {}}, outputs=outputs)
    runs = study.simulate()
    return {name: runs[name].item() for name in [*study.simulator.outputs, "status"]}


@pytest.fixture(scope="module")
def solved():
    """The voltage under each train of stimuli, (n_times, n_nodes), by Heun's method."""

    def rates(v, h, pace):
        padded = np.concatenate([v[:, 1:2], v, v[:, -2:-1]], axis=1)
        current = h * v * (v - 0.13) * (1 - v) / 0.3 - (1 - h) * v / 6
        return D * np.diff(padded, 2) / DX**2 + current + pace, np.where(v <= 0.13, (1 - h) / 120, -h / 150)

    middles = DT * (np.arange(round(1050 / DT)) + 0.5)
    on = np.array([sum((at < middles) & (middles < at + 2) for at in train) for train in TRAINS])
    v, h, kept = np.zeros((len(TRAINS), len(X))), np.ones((len(TRAINS), len(X))), []
    for now in on.T:
        kept.append(v.astype(np.float32))
        pace = 0.35 * now[:, None] * (X <= 1.5)
        dv, dh = rates(v, h, pace)
        dv2, dh2 = rates(v + DT * dv, h + DT * dh, pace)
        v, h = v + DT * (dv + dv2) / 2, h + DT * (dh + dh2) / 2
    return dict(zip(TRAINS, np.stack(kept, axis=1), strict=True))


def crossings(trace, level, rising=True):
    [steps] = np.nonzero(np.diff((trace >= level).astype(int)) == (1 if rising else -1))
    return DT * (steps + (level - trace[steps]) / (trace[steps + 1] - trace[steps]))


def beat(trace, number=-1):
    """Return the times of the steepest rise, and of 90% repolarisation."""
    at = int(crossings(trace, 0.5)[number] / DT)
    before, after = trace[max(at - 400, 0) : at], trace[at : at + 400]
    level = after.max() - 0.9 * (after.max() - before.min())
    return DT * (at - 40 + 0.5 + np.diff(trace[at - 40 : at + 40]).argmax()), DT * at + crossings(
        trace[at:], level, rising=False
    )[0]


def test_one_beat_has_the_times_of_an_independent_cable(solved):
    voltage = solved[0,]
    lat = np.array([crossings(trace, 0.5)[0] for trace in voltage.T])
    rt = np.array([crossings(trace, 0.2, rising=False)[0] for trace in voltage.T])
    upstroke, recovered = beat(voltage[:, FAR])
    expected = {
        "far.lat": lat[FAR],
        "far.apd90": recovered - upstroke,
        "far.rt": recovered,
        "far.v_peak": voltage[:, FAR].max(),
        "far.cv": 2 / (lat[80] - lat[70]),
        "cv": 10 / (lat[FAR] - lat[25]),
        "activation_time": lat.max(),
        "repolarisation_time": rt.max(),
        "apd_mean": np.trapezoid(rt - lat) / 100,
        "activated": 1,
        "block": 0,
        "sustained": 0,
    }
    found = run([*expected, "apd_dispersion"])
    # The automatic step is nearly three times this one's.
    assert found.pop("apd_dispersion") == pytest.approx(np.ptp(rt - lat), abs=0.3)
    assert found.pop("status") == "ok" and found == pytest.approx(expected, rel=0.005)


def test_premature_beats_give_restitution_and_the_refractory_period(solved):
    expected, points = {}, []
    for interval in (500, 350):
        trace = solved[0, interval][:, FAR]
        upstroke, recovered = beat(trace)
        before, after = (crossings(solved[0, interval][:, node], 0.5)[1] for node in (70, 80))
        expected[f"far.lat_at_{interval}"] = crossings(trace, 0.5)[1] - interval
        expected[f"far.apd90_at_{interval}"] = recovered - upstroke
        expected[f"far.cv_at_{interval}"] = 2 / (after - before)
        points.append((upstroke - beat(trace, 0)[1], recovered - upstroke))
    others = ["far.restitution_slope", "refractory_period", "far.block_at_250", "block_at_350"]
    found = run([*expected, *others], {"s2": [500, 350, 250]})
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.006)
    (di, apd) = np.subtract(*points)
    assert found["far.restitution_slope"] == pytest.approx(apd / di, rel=0.02)
    conducted = [each for each in SCAN if len(crossings(solved[0, each][:, FAR], 0.5)) == 2]
    assert SCAN[0] < conducted[0]
    assert found["refractory_period"] == pytest.approx(conducted[0] - 0.5, abs=1)
    assert (found["far.block_at_250"], found["block_at_350"], found["status"]) == (1, 0, "ok")


@pytest.mark.parametrize(
    ("protocol", "suffix"),
    [
        ({"cycle_length": 340, "beats": 3}, ""),
        ({"times": [0, 340, 680]}, ""),
        ({"cycle_lengths": [340, 330], "beats": 3}, "_at_340"),
    ],
)
def test_pacing_is_timed_from_its_last_stimulus(solved, protocol, suffix):
    lat = crossings(solved[0, 340, 680][:, FAR], 0.5)[2] - 680
    assert run([f"far.lat{suffix}"], protocol)[f"far.lat{suffix}"] == pytest.approx(lat, rel=0.006)


def test_alternating_beats_have_a_size_and_no_single_duration(solved):
    second, third = (np.diff(beat(solved[0, 340, 680][:, FAR], number))[0] for number in (1, 2))
    found = run(["far.alternans", "far.apd90"], {"cycle_length": 340, "beats": 3})
    assert found["far.alternans"] == pytest.approx(third - second, abs=0.5)
    assert found["status"] == "alternans" and np.isnan(found["far.apd90"])


def test_traces_and_the_pseudo_ecg_are_those_of_the_cable(solved):
    protocols = {"p": {"duration": 400, "traces": {"dt": 2}}}
    runs = tissue_study(
        **CABLE, electrodes={"ahead": [25, 3]}, protocols=protocols, outputs=["ahead.ecg_max"]
    ).simulate()
    voltage = solved[0,][np.round(runs.time_ms.values / DT).astype(int)]
    ecg = -D * np.diff(voltage) @ np.diff(1 / np.hypot(25 - X, 3)) / DX
    # The upstroke moves the voltage by 0.03 in 0.1 ms.
    assert_allclose(runs["far.voltage"][0], voltage[:, FAR], atol=0.05)
    assert_allclose(runs["ahead.ecg"][0], ecg, atol=0.05 * ecg.max())
    assert runs["ahead.ecg_max"].item() == pytest.approx(ecg.max(), rel=0.05)


@pytest.mark.parametrize(
    ("output", "protocol", "keys", "status"),
    [
        ("far.lat", {"cycle_length": 200, "beats": 7}, {}, "block"),
        ("far.lat", {"cycle_length": 200, "beats": 8}, {}, "block"),
        ("far.lat_at_250", {"s2": [250]}, {}, "no_capture"),
        ("cv", {"stimulus": {"amplitude": 0.01, "duration": 1}}, {}, "no_capture"),
        ("far.lat", {"duration": 20}, {}, "duration_too_short"),
        ("far.block", {"duration": 20}, {}, "duration_too_short"),
        ("far.apd90", {"duration": 100}, {}, "duration_too_short"),
        ("far.lat", {}, {"scar": {"box": [[9], [10]]}}, "block"),
        ("dominant_frequency", {}, {}, "no_reentry"),
    ],
)
def test_what_cannot_be_measured_has_a_reason_and_no_number(output, protocol, keys, status):
    found = run([output], protocol, **keys)
    assert found["status"] == status and np.isnan(found[output])


def test_paced_tissue_has_the_frequency_of_its_pacing():
    found = run(["dominant_frequency", "far.dominant_frequency"], {"cycle_length": 400, "beats": 12})
    assert [found["dominant_frequency"], found["far.dominant_frequency"]] == pytest.approx(
        [2.5] * 2, abs=0.02
    )


def test_prepacing_starts_from_the_paced_cell():
    # Stimulated all at once, tissue is one cell.
    everywhere = {"site": {"box": [[0], [20]]}, "stimulus": {"amplitude": 0.4, "duration": 1}}
    paced = run(["far.apd90"], everywhere | {"cycle_length": 380, "beats": 7})["far.apd90"]
    prepaced = run(["far.apd90"], everywhere, prepace={"cycle_length": 380, "beats": 6})["far.apd90"]
    assert prepaced == pytest.approx(paced, abs=0.5)
    assert prepaced < run(["far.apd90"], everywhere)["far.apd90"] - 30


def test_noise_is_uniform_and_follows_the_seed():
    def start(seed, **protocol):
        protocols = {"p": {"times": [5], "duration": 10, **protocol}}
        return tissue_study(**CABLE, seed=seed, protocols=protocols).maps(every_ms=5)

    first, again, other = (start(seed, perturb={"amplitude": 0.05}).voltage[0] for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert 0.045 < abs(first).max() <= 0.05 and first.std() == pytest.approx(0.05 / 3**0.5, rel=0.15)


def test_a_stimulus_that_outruns_the_automatic_step_gets_a_shorter_one():
    protocol = {"stimulus": {"amplitude": 35.7, "duration": 2}}
    fine = run(["far.lat"], protocol, dt=0.002)["far.lat"]
    assert run(["far.lat"], protocol)["far.lat"] == pytest.approx(fine, rel=0.005)


def test_the_numerical_error_is_the_distance_from_the_closed_form_speed():
    # With its gate held open, the model is Nagumo's equation.
    keys = {"sets": {"membrane.tau_close": 1e9}, "geometry": {"box": [20], "dx": 0.25}}
    found = tissue_study(**CABLE | keys, outputs=["cv"]).numerical_error()
    true_error = found.value.item() - np.sqrt(2 * D / 0.3) * (0.5 - 0.13)
    assert found.dx_error.item() == pytest.approx(true_error, rel=0.3)
    assert 0.9 * abs(true_error) < found.error.item() < 2 * abs(true_error)


@given(st.floats(1, 900), st.floats(50, 500), st.integers(1, 8))
def test_the_last_wave_is_found_however_many_are_on_their_way(delay, cycle_length, beats):
    stimuli = cycle_length * np.arange(beats)
    whole = (stimuli + delay)[None]
    lacking = np.where(np.arange(beats) == beats - 1, np.nan, whole)
    assert waves.paced_wave(whole, stimuli, steady=True) == [beats - 1]
    if delay < 4 * cycle_length:
        assert waves.paced_wave(lacking, stimuli, steady=True) == [-1]
